//! Finds the failed checks in a test's log, each with its source line.

use super::lines::{after, number, without_timestamp};
use crate::outcome::{Finding, Place};

/// The checks that `log` shows as failed, in ZTest's and KUnit's words, each with its explanation.
pub(super) fn failed_checks(log: &str) -> Vec<Finding> {
    const MOST: usize = 20;
    const MOST_LINES: usize = 6;
    let mut findings = Vec::new();
    let mut lines = log
        .lines()
        .map(|line| without_timestamp(line).trim())
        .peekable();
    while findings.len() < MOST
        && let Some(line) = lines.next()
    {
        let Some((place, detail)) = failed_check(line) else {
            continue;
        };
        let explains = |line: &&str| {
            !line.is_empty() && !line.starts_with(['#', '@']) && failed_check(line).is_none()
        };
        let explanation = std::iter::from_fn(|| lines.next_if(explains)).take(MOST_LINES);
        let message: Vec<_> = [detail]
            .into_iter()
            .filter(|text| !text.is_empty())
            .chain(explanation)
            .collect();
        let message = if message.is_empty() {
            "a check failed".into()
        } else {
            message.join("\n")
        };
        findings.push(Finding {
            place: Some(place),
            ..Finding::problem(message)
        });
    }
    findings
}

fn failed_check(line: &str) -> Option<(Place, &str)> {
    let rest = after(line, "ASSERTION FAIL ").and_then(|rest| rest.rsplit_once("@ "));
    let rest = rest.map(|(_, rest)| rest);
    let rest = rest
        .or_else(|| after(line, "failed at "))
        .or_else(|| after(line, "FAILED at "))?;
    let (file, rest) = rest
        .split_once(':')
        .filter(|(file, _)| !file.contains(' '))?;
    let (line, detail) = number(rest)?;
    // Zephyr's build hides the application's folder behind this name.
    let file = file.trim_start_matches("CMAKE_SOURCE_DIR/").to_owned();
    Some((Place { file, line }, detail.trim_start_matches([':', ' '])))
}
