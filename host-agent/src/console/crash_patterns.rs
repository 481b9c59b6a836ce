//! Recognises the lines with which a kernel or a program reports a fault: a panic, an oops, a CPU
//! exception or a sanitizer's finding.
//!
//! The exact wording of a known system counts wherever it stands in a line. A general word such as
//! "panic" may also be a test's name or part of a sentence, so the text around it decides.

use regex::bytes::Match;

use super::lines::{is_quoted, patterns, without_timestamp};

/// How sure it is that a line reports a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    /// Linux found a bug and runs on. Tests provoke these, so they count only after the results.
    Warning,
    /// The line names a fault, as a test's own output also may. It counts only after the results.
    Mention,
    /// The line is a fault's report, and counts wherever it stands.
    Report,
}

const LINUX_PANIC: &str = "Kernel panic - not syncing";

/// A pattern that every line with a fault matches, in any letter case. It is quick to compile, so a
/// passing run seldom pays for the patterns below.
pub(super) const KEYWORDS: &str = concat!(
    r"panic|fault|bug|oops|\[#|fatal|assert|exception|trap|abort|sanitizer|ubsan|lockup|warning:|info:",
    r"|unable to handle|vfs:|kmemleak|stack|guru|corrupt|brownout|undefined|_check|overflow",
    r"|runtime error|memory alloc|double free|sigsegv|core dumped|protection|invalid |not present",
    r"|divide|manage|illegal|serror|bus error|misaligned|halting|linux version",
);

const EXACT_WORDINGS: &[&str] = &[
    // Linux
    LINUX_PANIC,
    r"BUG: (K[A-Z]+SAN|KFENCE|[Kk]ernel NULL|[Uu]nable to handle|soft lockup|spinlock|Bad )",
    r"BUG: (sleeping function|scheduling while|workqueue|memory leak|using \S+ in preemptible)",
    r"BUG \S+ \((Not tainted|Tainted)",
    r"[Kk]ernel BUG (at|\[)",
    r"Oops(: | - |\[#| \[#)",
    r": [0-9a-f]{4,16} \[#\d+\]",
    r"Unable to handle kernel",
    r"Unhandled fault: ",
    r"UBSAN: (Undefined behaviour|[a-z-]+) in ",
    r"Watchdog detected hard LOCKUP",
    // Zephyr
    r"ZEPHYR FATAL ERROR",
    r"ASSERTION FAIL( |$)",
    r"Fatal fault in (thread|ISR|essential)",
    r"\*{4} (Hardware exception|CPU exception|Kernel (OOPS|Panic)|Stack Check Fail)",
    // ESP-IDF
    r"Guru Meditation Error",
    r"abort\(\) was called at PC",
    r"CORRUPT HEAP: ",
    r"Stack smashing protect failure",
    r"A stack overflow in task ",
    r"Brownout detector was triggered",
    r"Undefined behavior of type ",
    r"assert failed: \S+ \S+:\d",
    r"ESP_ERROR_CHECK failed: ",
    // Rust
    r"[Pp]anicked at ('|\S+:\d)",
    r"' (\(\d+\) )?has overflowed its stack",
    r"fatal runtime error: ",
    r"memory allocation of \d+ bytes failed",
    // The sanitizers, and the C libraries
    r"(ERROR|WARNING|SUMMARY|FATAL): [A-Za-z]+Sanitizer: ",
    r"UBSan: Undefined Behavior in |WARNING: DATA RACE",
    r"Sanitizer:(DEADLYSIGNAL| CHECK failed)",
    r"(:\d+|<unknown>): runtime error: ",
    r"\*{3} (stack smashing|buffer overflow) detected",
    r"double free (or corruption|detected in)",
    r#"[Aa]ssertion [`'"].*['"] failed[.:]"#,
];

const LINUX_WARNINGS: &[&str] = &[
    r"WARNING: (CPU: \d+ PID: \d+ )?at \S",
    r"WARNING: .*\S:\d+ at \S",
    r"(WARNING|INFO): (possible \w+ lock|inconsistent lock|suspicious RCU|\S+ -> \S+ lock order)",
    r"WARNING: (bad unlock|held lock|lock held|nested lock|.* still has locks held)",
    r"WARNING: kernel stack (regs|frame pointer) ",
    r"INFO: (task .* for more than \d+ seconds|trying to register non-static key)",
    r"VFS: (Busy inodes after unmount|Close: file count is 0)",
    r"INFO: rcu_\w+ (self-)?detected (expedited )?stall",
    r"kmemleak: \d+ new suspected memory leak",
];

/// Words for a fault that any kernel may use, and the exceptions of x86, Arm and RISC-V.
const GENERAL_WORDS: &[&str] = &[
    r"PANIC|FATAL|BUG:|SIGSEGV|Aborted$|core dumped",
    r"(?i:(kernel )?panic(ked)?|kernel oops|assert(ion)? failed|stack overflow)",
    r"(?i:(fatal|unhandled|unexpected) (cpu )?(exception|trap|fault)|fatal error)",
    r"(?i:(page|double|triple|hard|bus|usage|mpu|secure|segmentation|stack.segment)[ _]?fault)",
    r"(?i:general protection( fault)?|invalid (opcode|tss)|segment not present|divide error)",
    r"(?i:machine check exception|mem ?manage( fault)?|(illegal|undefined) ?instruction)",
    r"(?i:(data|prefetch|instruction|synchronous( external)?) abort|serror interrupt|bus error)",
    r"(?i:(load|store|store/amo|instruction) ?(access fault|page ?fault|(address )?misaligned))",
];

patterns! {
    EXACT = EXACT_WORDINGS.join("|");
    WARNING = LINUX_WARNINGS.join("|");
    GENERAL = format!(r"\b({})", GENERAL_WORDS.join("|"));
    /// Text before a word that denies it, or makes it a name or the affair of a user program.
    HARMLESS_BEFORE = concat!(
        r"(?i)(\w(::|[/.-])|\b(no|not|not a|0|without|on|expect\w*( an?)?|handled|simulat\w+( an?)?) ",
        r"|\b(tests?|testing|tested|case|suite|ok|pass|passed|run|running|start|skip)( \d+)?[\]:) -]+",
        r"|\btraps: .*|speculative return )$",
    );
    /// Text after a word that makes it a name, a setting, a count or a fault that was dealt with.
    HARMLESS_AFTER = concat!(
        r"(?i)^(\w|=|\+0x|\.\w|\s*::|:\d|[ -](handl|count|stat|test|vector|stack|support|timeout|notif)",
        r"|\W*(errors?\W*)?(0|none|ok|pass|passed|skipped|enabled|disabled|off)\W*$",
        r"|.*([^t] (handled|recovered|resolved)|as expected|\(expected|\.\.\. ?\[?ok)\W*$)",
    );
    /// Text before the start of a message: nothing, a log prefix, or output that had no line end.
    MESSAGE_START = r"(^\s*|[:\])>|*!=\d-]\s+|[\[<*!]|\.\.\.\s*|\b(E|ERR|ERROR|FATAL|CRIT|EMERG)\s+)$";
    /// Text before an exception's name that says that it has struck.
    STRUCK = r"(?i)\b(exception\W+(\w*\d\w*\W+)?|(unhandled|unexpected|fatal|unrecoverable)( kernel)? )$";
    /// The start of a message that is a report by its form. A page fault may be demand paging.
    HEADLINE = concat!(
        r"^(BUG: |(KERNEL )?PANIC\b|[A-Z _]+FAULT\b|(?i:kernel (panic|oops)\b|assertion failed: ",
        r"|panic(ked)?(:|!|\]| - | at | in | ?\(cpu| on (cpu|core|hart))",
        r"|(fatal|unhandled|unexpected) (cpu )?(exception|trap|fault)($|\W\W| \d| (at|in|on|from) |[:!.])))",
    );
    /// Text after an exception's name that says where it struck.
    LOCATION = concat!(
        r"(?i)^\s*(!|\*{3}|occurred|detected|in (thread|task|kernel|isr)|on (cpu|core|hart)",
        r"|(at|@|[:(,])\s*(\w+[ =:]+){0,2}(0x|[0-9a-f]{8}))",
    );
    /// A program's name, as it stands before that program's messages.
    PROGRAM = r"\b[a-z][\w.-]*(\[\d+\])?: $";
}

/// The fault that `line` reports, if any.
pub(super) fn fault_in(line: &str) -> Option<Fault> {
    let bytes = line.as_bytes();
    let is_meant = |found: Match| !is_quoted(line, found.range());
    if EXACT.find_iter(bytes).any(is_meant) {
        return Some(Fault::Report);
    }
    // In TAP this is a comment.
    if without_timestamp(line).trim_ascii_start().starts_with("# ") {
        return None;
    }
    // The limit keeps the time for a line that is full of such words linear.
    let words = GENERAL.find_iter(bytes).take(8);
    let general = words.filter_map(|word| judge_word(line, word)).max();
    general.or_else(|| WARNING.is_match(bytes).then_some(Fault::Warning))
}

/// What one of the [`GENERAL_WORDS`] means in its place in `line`.
fn judge_word(line: &str, found: Match) -> Option<Fault> {
    let (before, from_word) = line.as_bytes().split_at(found.start());
    let (word, after) = from_word.split_at(found.len());
    let names_kernel = before.ends_with(b"kernel: ") || before.ends_with(b"os: ");
    if HARMLESS_BEFORE.is_match(before)
        || HARMLESS_AFTER.is_match(after)
        || is_quoted(line, found.range())
        || word == b"FATAL" && PROGRAM.is_match(before) && !names_kernel
    {
        return None;
    }
    let word = word.to_ascii_lowercase();
    let is_headline = HEADLINE.is_match(from_word);
    let is_located = LOCATION.is_match(after) && !word.ends_with(b"page fault");
    if STRUCK.is_match(before) || MESSAGE_START.is_match(before) && (is_headline || is_located) {
        Some(Fault::Report)
    } else {
        (is_headline || word != b"panic").then_some(Fault::Mention)
    }
}

/// The line of `log` that best explains why a test died: its first report, else its first mention.
pub(super) fn fatal_line(log: &str) -> Option<&str> {
    let first = |fault| log.lines().find(|line| fault_in(line) == Some(fault));
    let line = first(Fault::Report).or_else(|| first(Fault::Mention))?;
    Some(without_timestamp(line).trim())
}

/// Whether `line` is the panic of a Linux that was built only for its tests, and has no program to run.
pub(super) fn is_linux_without_init(line: &str) -> bool {
    patterns! {
        REASON = r"VFS: Unable to mount root|No (working init|init found)|failed \(error -2\)|init! exitcode=0x0{8}";
    }
    line.contains(LINUX_PANIC) && REASON.is_match(line.as_bytes())
}

/// Whether `line` could be a kernel's word that it is about to reset the machine.
pub(super) fn announces_reset(line: &str) -> bool {
    patterns! {
        WORDS = r"(?i)\b(reboot|restart|reset|shut|power[a-z]*[ -]?(off|down)|exit)";
    }
    WORDS.is_match(line.as_bytes())
}

/// Whether the kernel prints nothing more of its tests after `line`.
pub(super) fn announces_halt(line: &str) -> bool {
    line.ends_with(": Halting system")
        || without_timestamp(line)
            .trim_ascii_start()
            .starts_with(LINUX_PANIC)
}

#[cfg(test)]
mod tests {
    use proptest::strategy::{Strategy, ValueTree};
    use proptest::test_runner::TestRunner;

    use super::*;

    #[test]
    fn every_wording_holds_a_keyword() {
        patterns! { KEYWORD = format!("(?i){KEYWORDS}"); }
        let mut runner = TestRunner::deterministic();
        for wording in [EXACT_WORDINGS, LINUX_WARNINGS, GENERAL_WORDS].concat() {
            let ascii = format!("(?-u){}", wording.replace('$', ""));
            let lines = proptest::string::bytes_regex(&ascii).unwrap();
            for _ in 0..100 {
                let line = lines.new_tree(&mut runner).unwrap().current();
                assert!(KEYWORD.is_match(&line), "{}", line.escape_ascii());
            }
        }
    }
}
