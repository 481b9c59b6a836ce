//! Recognises the lines with which a kernel or a program reports a fault: a panic, an oops, a CPU
//! exception or a sanitizer's finding.
//!
//! The exact wording of a known system counts wherever it stands in a line. A general word such as
//! "panic" may also be a test's name or part of a sentence, so the text around it decides.

use regex::bytes::Match;

use super::keywords::{Hint, Hints};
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

/// For each list of patterns below, the keywords of which each of its lines holds one.
pub(super) const KEYWORDS: [(Hint, &str); 4] = [
    (
        Hint::ExactWording,
        concat!(
            "kernel panic|bug: |bug at|bug [|(not tainted|(tainted|oops:|oops -|oops[| [#|unable to handle",
            "|unhandled fault|ubsan:|hard lockup|cfi failure|corrupt|usercopy: |overwritten|fatal error",
            "|assert|fatal fault|**** hardware|**** cpu|**** kernel|**** stack|guru med|abort()|stack smash",
            "|stack overflow in|brownout|undefined behav|esp_error_check|watchpoint trig|panicked at",
            "|panicinfo|unwinding panic|processing panic|has overflowed|runtime error|memory allocation of",
            "|sanitizer: |sanitizer:d|sanitizer failed|data race|overflow detected|longjmp causes|free(): |double free",
            "|alloc(): |chunk(): |terminate called|virtual method|terminating due|terminating with|== invalid ",
            "|exception type|synchronous |sbi_trap_error|fatal: lockup|fault handler|handler reached",
            "|check exception|handler called|handler entered|handler invoked",
        ),
    ),
    (
        Hint::GeneralWord,
        concat!(
            "panic|fatal|bug:|sigsegv|abort|core dumped|kernel oops|assert|stack overflow|fault|exception",
            "|trap|general prot|invalid op|invalid tss|segment not|divide error|memmanage|mem manage|illegal",
            "|undefined|serror|bus error|misaligned",
        ),
    ),
    (
        Hint::LinuxWarning,
        "warning: |info: |vfs: busy|vfs: close|new suspected|task watchdog",
    ),
    (
        Hint::Lifetime,
        "linux version |halting system|reboot|restart|reset|shut|power|exit",
    ),
];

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
    r"CFI failure at |list_(add|del) corruption|usercopy: Kernel memory \w+ attempt",
    r"\[[A-Za-z ]+ overwritten\] 0x",
    r"Hardware Error\]: CPU \d+: Machine Check Exception",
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
    r"assert failed: .* \S+:\d+ \(|ASSERT_(PARAM|ERR)\(.*\), in \S+ at line \d",
    r"Stack canary watchpoint triggered",
    r"ESP_ERROR_CHECK failed: ",
    // Rust
    r"[Pp]anicked at ('|.*\S:\d+:\d|\S+:\d)|PanicInfo \{ (payload|message): ",
    r"thread (caused non-unwinding|panicked while processing) panic",
    r"' (\(\d+\) )?has overflowed its stack",
    r"fatal runtime error: ",
    r"memory allocation of \d+ bytes failed",
    // The sanitizers, and the C libraries
    r"(ERROR|WARNING|SUMMARY|FATAL): [A-Za-z]+Sanitizer: ",
    r"UBSan: Undefined Behavior in |WARNING: DATA RACE",
    r"Sanitizer:(DEADLYSIGNAL| CHECK failed)",
    r"ERROR: [A-Za-z]+Sanitizer failed to ",
    r"(:\d+|<unknown>|\+0x[0-9a-f]+\)): runtime error: |ubsan: [a-z]+-[a-z-]+( by 0x|$)",
    r"==\d+== Invalid (read of size|write of size|free\(\))",
    r"\* (stack smashing detected|buffer overflow detected|longjmp causes uninitialized)",
    r"(free|malloc|realloc|munmap_chunk)\(\): (invalid|corrupted|unaligned|memory corruption)",
    r"corrupted (size vs\. prev_size|double-linked list)",
    r"terminate called (after throwing|without an active)|pure virtual method called",
    r"terminating (due to|with) uncaught exception",
    r"double free (or corruption|detected in)",
    r#"[Aa]ssertion [`'"].*['"] failed[.:]"#,
    r"ASSERT(ION)? FAILED.* \S+\.\w+:\d|Assertion failed .*: at file: ",
    // Firmware, emulators and other kernels
    r"!!!! (X64|IA32) Exception Type - |Synchronous Exception at 0x",
    r#""Synchronous Abort" handler, esr"#,
    r"sbi_trap_error: |qemu: fatal: Lockup|\+\+ MbedOS Fault Handler",
    r"(?i:(panic|(hard|double) ?fault)[ _]handler (reached|called|entered|invoked))",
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
    // ESP-IDF runs on after this too.
    r"Task watchdog got triggered",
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
    // These names are also everyday words, or very short.
    r"(?i:exception\W+(\w*\d\w*\W+)?(divi(de|sion) (by zero|error)|(\w+ )?alignment (check|fault)))",
    r"(?i:exception\W+(\w*\d\w*\W+)?(machine check|bound range exceeded|device not available))",
    r"(?i:exception\W+(\w*\d\w*\W+)?(simd|x87) floating.point)|(?i:exception):? #(DE|UD|DF|SS|GP|PF|AC|MC)(\(0\))?",
    r"(?i:exception)\((Load|Store|Instruction)Fault",
];

patterns! {
    EXACT = EXACT_WORDINGS.join("|");
    WARNING = LINUX_WARNINGS.join("|");
    GENERAL = format!(r"\b({})", GENERAL_WORDS.join("|"));
    /// Text before a word that denies it, or makes it a name or the affair of a user program.
    HARMLESS_BEFORE = concat!(
        r"(?i)(\w(::|[/.-])|\b(no|not|not a|0|without|on|expect\w*( an?)?|handled|simulat\w+( an?)?) ",
        r"|\b(tests?|testing|tested|case|suite|ok|pass|passed|run|running|start|skip)( \d+)?[\]:) -]+",
        r"|\btraps: .*|speculative return |pcie |level=)$",
    );
    /// Text after a word that makes it a name, a setting, a count or a fault that was dealt with.
    HARMLESS_AFTER = concat!(
        r"(?i)^(\w|=|\+0x|\.\w|\s*::|:\d|[ -](handl|count|stat|test|vector|stack|support|timeout|notif)",
        r"| (protection|detection|check|guard|emulation|ist|collector)\W*(is )?(enabled|active|on|off|ready|pass|ok)?\W*$",
        r"| -> 0x|: 0 \w+: +\d",
        r"|\W*(errors?\W*)?(0|none|ok|pass|passed|skipped|enabled|disabled|off)\W*$",
        r"|.*([^t] (handled|recovered|resolved)|as expected|\(expected|\.\.\. ?\[?ok)\W*$)",
    );
    /// Text before an exception's name that says that its handler is being set up.
    SETTING_UP = r"(?i)\b((register|install|enabl)(ed|ing)|set gate) ([\w ,]*(for |and |, |\(|\d: ))?$";
    /// Text before the start of a message: nothing, a log prefix, or output that had no line end.
    MESSAGE_START = r"(^\s*|[:\])>|*!=\d-]\s+|[\[<*!]|\.\.\.\s*|\b(E|ERR|ERROR|FATAL|CRIT|EMERG)\s+)$";
    /// Text before an exception's name that says that it has struck.
    STRUCK = r"(?i)\b(exception\W+(\w*\d\w*\W+)?|mcause: \d+, |(unhandled|unexpected|fatal|unrecoverable)( kernel)? )$";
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
    let (bytes, hints) = (line.as_bytes(), Hints::of(line));
    let is_meant = |found: Match| !is_quoted(line, found.range());
    if hints.has(Hint::ExactWording) && EXACT.find_iter(bytes).any(is_meant) {
        return Some(Fault::Report);
    }
    // In TAP this is a comment, which may stand behind a log's prefix.
    let text = without_timestamp(line).trim_ascii_start();
    if text.starts_with("# ")
        || text
            .split_once(" kernel: ")
            .is_some_and(|(_, text)| text.trim_ascii_start().starts_with("# "))
    {
        return None;
    }
    // The limit keeps the time for a line that is full of such words linear.
    let words = hints
        .has(Hint::GeneralWord)
        .then(|| GENERAL.find_iter(bytes).take(8));
    let general = words.and_then(|words| words.filter_map(|word| judge_word(line, word)).max());
    let warns = || hints.has(Hint::LinuxWarning) && WARNING.is_match(bytes);
    general.or_else(|| warns().then_some(Fault::Warning))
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
    if !is_headline && !LOCATION.is_match(after) && SETTING_UP.is_match(before) {
        None
    } else if word.starts_with(b"exception")
        || STRUCK.is_match(before)
        || MESSAGE_START.is_match(before) && (is_headline || is_located)
    {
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
        let mut runner = TestRunner::deterministic();
        let lists = [
            (EXACT_WORDINGS, Hint::ExactWording),
            (GENERAL_WORDS, Hint::GeneralWord),
            (LINUX_WARNINGS, Hint::LinuxWarning),
        ];
        let wordings = lists
            .iter()
            .flat_map(|(list, hint)| list.iter().map(|it| (it, *hint)));
        for (wording, hint) in wordings {
            let ascii = format!("(?-u){}", wording.replace('$', ""));
            let lines = proptest::string::bytes_regex(&ascii).unwrap();
            for _ in 0..100 {
                let line = lines.new_tree(&mut runner).unwrap().current();
                let line = String::from_utf8_lossy(&line);
                assert!(Hints::of(&line).has(hint), "{line}");
            }
        }
    }
}
