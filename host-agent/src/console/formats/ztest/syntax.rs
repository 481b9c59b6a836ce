//! What one line of ZTest's output says.

use std::time::Duration;

use super::SUCCESS;
use crate::console::lines::{after, is_quoted, patterns};
use crate::outcome::Status;

pub(super) enum Line<'a> {
    Suite(&'a str),
    SuiteEnd {
        failed: bool,
    },
    /// A suite's line in the closing list.
    SuiteTotal {
        failed: bool,
    },
    Start(&'a str),
    /// `suite` is there in the closing list.
    Result {
        suite: Option<&'a str>,
        test: &'a str,
        status: Status,
        time: Duration,
    },
    Verdict {
        passed: bool,
    },
    /// The test had told ZTest that an assertion of the kernel's would fail.
    ExpectedAssertion,
    /// The simulator has reached the time of its `-stop_at` flag.
    OutOfTime,
    /// The banner of Zephyr, or of a vendor's fork.
    Boot,
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.contains(' ')
}

pub(super) fn classify(line: &str) -> Option<Line<'_>> {
    if line.contains(" - ") {
        if let Some(test) = after(line, "START - ").or_else(|| after(line, "starting test - ")) {
            return is_name(test).then_some(Line::Start(test));
        } else if let Some(result) = result(line) {
            return Some(result);
        } else if let Some(total) = after(line, "SUITE ").filter(|rest| rest.contains("% [")) {
            let failed = total.starts_with("FAIL");
            return Some(Line::SuiteTotal { failed });
        }
    }
    if let Some(suite) =
        after(line, "Running TESTSUITE ").or_else(|| after(line, "Running test suite "))
    {
        is_name(suite).then_some(Line::Suite(suite))
    } else if let Some(rest) = after(line, "TESTSUITE ").or_else(|| after(line, "Test suite ")) {
        let (_, end) = rest.split_once(' ')?;
        matches!(end, "succeeded" | "failed.").then_some(Line::SuiteEnd {
            failed: end == "failed.",
        })
    } else if line.contains("PROJECT EXECUTION ") {
        verdict(line)
    } else if line.ends_with(" ***") && line.contains("*** Booting ") {
        Some(Line::Boot)
    } else if line.ends_with("Assert error expected as part of test case.") {
        Some(Line::ExpectedAssertion)
    } else {
        (line.ends_with('s') && line.contains("Stopped at ")).then_some(Line::OutOfTime)
    }
}

/// ZTest's last line, unless `line` only quotes it.
fn verdict(line: &str) -> Option<Line<'_>> {
    patterns! {
        /// The end of a sentence's first part, which no log prefix resembles.
        SENTENCE = r#"([A-Za-z]+ [a-z]+ |[a-z] ['"`])$"#;
    }
    let failure = "PROJECT EXECUTION FAILED";
    if let Some(at) = line.find(failure) {
        return (!is_quoted(line, at..at + failure.len()))
            .then_some(Line::Verdict { passed: false });
    }
    let at = line.find(SUCCESS)?;
    let in_sentence = at > 0 && SENTENCE.is_match(&line.as_bytes()[..at]);
    (!in_sentence && !is_quoted(line, at..at + SUCCESS.len()))
        .then_some(Line::Verdict { passed: true })
}

/// ` PASS - test in 0.001 seconds` or ` - PASS - [suite.test] duration = 0.001 seconds`, anywhere.
fn result(line: &str) -> Option<Line<'_>> {
    const WORDS: [(&str, Status); 4] = [
        ("PASS", Status::Passed),
        ("FAIL", Status::Failed),
        ("SKIP", Status::Skipped),
        ("FLAKY", Status::Failed),
    ];
    let (status, rest) = memchr::memrchr_iter(b'-', line.as_bytes()).find_map(|dash| {
        let (before, rest) = (
            line[..dash].strip_suffix(' ')?,
            line[dash + 1..].strip_prefix(' ')?,
        );
        let (_, status) = WORDS.iter().find(|(word, _)| before.ends_with(word))?;
        Some((*status, rest))
    })?;
    let (name, tail) = rest.split_once(' ').unwrap_or((rest, ""));
    let seconds = tail
        .strip_suffix(" seconds")
        .and_then(|tail| tail.rsplit(' ').next()?.parse().ok());
    let time = seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .unwrap_or_default();
    let listed = name
        .strip_prefix('[')
        .and_then(|name| name.strip_suffix(']')?.split_once('.'));
    let (suite, test) = match listed {
        Some((suite, test)) => (Some(suite), test),
        None if is_name(name) && (tail.is_empty() || tail.starts_with("in ")) => (None, name),
        None => return None,
    };
    Some(Line::Result {
        suite,
        test,
        status,
        time,
    })
}
