//! Keeps a kernel's text mere text: it cannot steer a terminal, break XML or pose as our output.

use std::borrow::Cow;

use crate::outcome::{Finding, FindingKind, Outcome, Status};
use crate::plain_text::plain;

/// Each line of `text`, [`plain`]. An escape sequence that never ends hides one line at most.
pub fn plain_lines(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    text.lines().map(plain)
}

/// A [`plain`] line without the commands that CI services obey even in the middle of a line.
pub fn inert(line: &str) -> Cow<'_, str> {
    let line = plain(line);
    if line.contains("##") {
        line.replace("##[", "## [")
            .replace("##vso[", "## vso[")
            .into()
    } else {
        line
    }
}

/// Whether `line` could be taken for a summary line.
pub fn resembles_summary(line: &str) -> bool {
    line.contains("===") && line.contains(" passed")
}

/// A name or reason that is fit to stand inside a line of ours, outside the [`crate::plain_text::GUTTER`].
pub fn inline(text: &str) -> Cow<'_, str> {
    let text = inert(text);
    if resembles_summary(&text) {
        text.replace("==", "= = ").into()
    } else {
        text
    }
}

/// Appends each line of `text` to `out`, [`inert`] and behind `prefix`.
pub fn quote(out: &mut String, prefix: &str, text: &str) {
    for line in text.lines() {
        out.extend([prefix, &inert(line), "\n"]);
    }
}

/// A finding in full, with its place in front.
pub fn located(finding: &Finding) -> Cow<'_, str> {
    match &finding.place {
        Some(place) => format!("{place}: {}", finding.message).into(),
        None => finding.message.as_str().into(),
    }
}

/// The finding that explains an outcome's status.
pub fn cause(outcome: &Outcome) -> Option<&Finding> {
    let first = |kind| outcome.findings.iter().find(|finding| finding.kind == kind);
    if outcome.status.is_red() || outcome.status == Status::Flaky {
        first(FindingKind::Problem)
    } else {
        first(FindingKind::Reason)
    }
}

/// The start of the first line of an outcome's [`cause`], or nothing. Not yet [`plain`].
pub fn headline(outcome: &Outcome) -> Cow<'_, str> {
    const LONGEST: usize = 300;
    let line = cause(outcome).and_then(|finding| finding.message.lines().next());
    match line.unwrap_or_default() {
        line if line.len() <= LONGEST => line.into(),
        line => format!("{}...", &line[..line.floor_char_boundary(LONGEST)]).into(),
    }
}

/// Cuts the middle out of `text` if it is longer than `limit`, and marks the cut.
pub fn shorten(text: &mut String, limit: usize) {
    const MARK: usize = 32;
    if text.len() > limit + MARK {
        let start = text.floor_char_boundary(limit / 2);
        let end = text.ceil_char_boundary(text.len() - limit / 2);
        let (head, tail, cut) = (&text[..start], &text[end..], end - start);
        let line_end = if head.is_empty() { "" } else { "\n" };
        *text = format!("{head}{line_end}[... {cut} bytes cut ...]\n{tail}");
    }
}
