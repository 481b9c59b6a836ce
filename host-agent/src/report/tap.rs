//! The TAP report: version 13, with findings and logs as comments.

use std::io::{self, Read, Write};

use super::text::{headline, inline, located, quote};
use crate::outcome::{Outcome, Status};
use crate::plain_text::GUTTER;

pub(super) fn write_test(out: &mut impl Write, number: u64, outcome: &Outcome) -> io::Result<()> {
    let (result, directive) = match outcome.status {
        Status::Skipped => ("ok", " # SKIP "),
        Status::Pending => ("not ok", " # TODO "),
        status if status.is_red() => ("not ok", ""),
        _ => ("ok", ""),
    };
    let mut text = format!("{result} {number} - {}", escaped(&outcome.name));
    if !directive.is_empty() {
        text.extend([directive, &escaped(&headline(outcome))]);
        text.truncate(text.trim_end().len());
    }
    text.push('\n');
    let went_wrong = outcome.status.is_red() || outcome.status == Status::Flaky;
    if went_wrong {
        text.extend(["# status: ", outcome.status.word(), "\n"]);
    }
    let comment = ["#", GUTTER].concat();
    if directive.is_empty() {
        for finding in &outcome.findings {
            quote(&mut text, &comment, &located(finding));
        }
    }
    if went_wrong && !outcome.log.is_empty() {
        text.push_str("# log:\n");
        quote(&mut text, &comment, &outcome.log);
    }
    if let Some(rerun) = &outcome.rerun {
        text.extend(["# rerun: ", &inline(rerun), "\n"]);
    }
    out.write_all(text.as_bytes())
}

/// A bare `#` would begin a directive, and `# TODO` excuses a failure.
fn escaped(text: &str) -> String {
    inline(text).replace('\\', r"\\").replace('#', r"\#")
}

pub(super) fn write_report(
    out: &mut dyn Write,
    tests: &mut impl Read,
    count: u64,
) -> io::Result<()> {
    let directive = if count == 0 {
        " # SKIP no test was selected"
    } else {
        ""
    };
    writeln!(out, "TAP version 13\n1..{count}{directive}")?;
    io::copy(tests, out).map(drop)
}
