//! What free text on a console gives away: that the kernel died, or where a check failed.

use super::lines::{after, number, unstamped};
use crate::outcome::{Finding, Place};

/// Zephyr's words for any fatal error.
pub(super) const ZEPHYR_FATAL: &str = "ZEPHYR FATAL ERROR";
const LINUX_PANIC: &str = "Kernel panic - not syncing";

/// Whether `line` announces a kernel's death. Too loose for a running test, which may print anything.
pub(super) fn is_fatal(line: &str) -> bool {
    const SHOUTED: [&str; 9] = [
        "ASSERTION FAIL",
        "AddressSanitizer: ",
        "LeakSanitizer: ",
        "PANIC",
        "FATAL",
        "BUG: ",
        "Oops: ",
        "kernel BUG at",
        "Unable to handle kernel",
    ];
    const IN_ANY_CASE: [&str; 14] = [
        "panic: ",
        "[panic]",
        "kernel panic",
        "fatal error",
        "panicked at",
        "double fault",
        "triple fault",
        "general protection fault",
        "segmentation fault",
        "hard fault",
        "page fault at",
        "invalid opcode",
        "unhandled exception",
        "unhandled page fault",
    ];
    SHOUTED.iter().any(|word| announces(line, word)) || {
        let line = line.to_ascii_lowercase();
        IN_ANY_CASE.iter().any(|phrase| announces(&line, phrase))
    }
}

/// Whether `phrase` stands in `line` by itself: not as in "non-fatal errors" or "PANIC handler".
fn announces(line: &str, phrase: &str) -> bool {
    after(line, phrase).is_some_and(|rest| {
        let before = &line[..line.len() - rest.len() - phrase.len()];
        let goes_on = rest.starts_with(|next: char| next.is_alphabetic() || next == '_');
        let harmless = before.ends_with("non-") || rest.starts_with(" handler");
        phrase.ends_with(' ') || !goes_on && !harmless
    })
}

/// Whether `line` is how a Linux that was built only for its tests ends: it has nothing to run.
pub(super) fn is_linux_out_of_work(line: &str) -> bool {
    const REASONS: [&str; 3] = [
        "VFS: Unable to mount root",
        "No working init",
        "init! exitcode=0x00000000",
    ];
    line.contains(LINUX_PANIC) && REASONS.iter().any(|reason| line.contains(reason))
}

/// Whether `line` could be a kernel's word that it is about to reset the machine.
pub(super) fn announces_reset(line: &str) -> bool {
    const WORDS: [&str; 6] = ["reboot", "restart", "reset", "shut", "power", "exit"];
    let line = line.to_ascii_lowercase();
    WORDS.iter().any(|word| line.contains(word))
}

/// Whether nothing more will come from the kernel after `line`.
pub(super) fn is_last_gasp(line: &str) -> bool {
    line.ends_with(": Halting system") || is_linux_panic(line)
}

/// Whether `line` is Linux's own panic, which no boot noise resembles.
pub(super) fn is_linux_panic(line: &str) -> bool {
    unstamped(line).trim_ascii_start().starts_with(LINUX_PANIC)
}

/// The first line of `log` that announces the kernel's death.
pub(super) fn fatal_line(log: &str) -> Option<&str> {
    log.lines()
        .find(|line| is_fatal(line))
        .map(|line| unstamped(line).trim())
}

/// The checks that `log` shows as failed, in ZTest's and KUnit's words, each with its explanation.
pub(super) fn failed_checks(log: &str) -> Vec<Finding> {
    const MOST: usize = 20;
    const MOST_LINES: usize = 6;
    let mut findings = Vec::new();
    let mut lines = log.lines().map(|line| unstamped(line).trim()).peekable();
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
