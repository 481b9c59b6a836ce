//! Which lines are faults, and where each kind counts.

use super::*;
use crate::console::crash_patterns::{Fault, fault_in};

const REPORTS: &str = r#"Kernel panic - not syncing: killing interrupt handler!
probing...BUG: KASAN: slab-out-of-bounds in ring_push+0x1c/0x40
BUG: KFENCE: use-after-free read in ring_pop+0x9/0x20
watchdog: BUG: soft lockup - CPU#1 stuck for 22s!
BUG: a lock is held
BUG kmalloc-64 (Not tainted): Redzone overwritten
kernel BUG at mm/slub.c:123!
Internal error: Oops - BUG: 00000000f2000800 [#1] SMP
Oops [#1]
divide error: 0000 [#2] PREEMPT
UBSAN: shift-out-of-bounds in lib/ring.c:8:4
<err> os: >>> ZEPHYR FATAL ERROR 2: Stack overflow on CPU 0
ASSERTION FAIL [x] @ a.c:3
E: ***** BUS FAULT *****
Fatal fault in ISR! Spinning...
Guru Meditation Error: Core  1 panic'ed (LoadProhibited). Exception was unhandled.
abort() was called at PC 0x400d0001 on core 0
***ERROR*** A stack overflow in task idle has been detected.
assert failed: ring_pop ring.c:40 (len > 0)
thread 'main' (12) panicked at src/ring.rs:4:9:
[ERROR] panicked at 'empty', src/ring.rs:4:9
memory allocation of 64 bytes failed
==9==ERROR: AddressSanitizer: heap-use-after-free on address 0x60
# WARNING: ThreadSanitizer: data race (pid=9)
ring.c:7:2: runtime error: load of null pointer
*** stack smashing detected ***: terminated
ring: ring.c:7: pop: Assertion `len > 0' failed.
Assertion failed: len > 0 (ring.c: pop: 7)
[PANIC] no stack
panic: # of frames is 0
[cpu1] Panic: expected 1 frame
panic: irq 4 was not handled
!!! KERNEL PANIC !!!
EXCEPTION: DOUBLE FAULT
Exception 14: Page Fault
unhandled page fault
Unhandled exception in kernel mode
HardFault at 0x08000400
Load access fault @ 0x80200000
General Protection Fault (error code 0x10)
EXCEPTION: DIVIDE BY ZERO
Exception 17: Alignment Check
Exception: #GP(0)
E:  mcause: 2, Illegal instruction
!!!! X64 Exception Type - 0E(#PF - Page-Fault)  CPU Apic ID - 00000001 !!!!
"Synchronous Abort" handler, esr 0x96000010
free(): invalid next size (fast)
corrupted size vs. prev_size
* buffer overflow detected *
terminate called after throwing an instance of 'Full'
thread 'w' panicked at C:\my kernel\ring.rs:4:9:
thread caused non-unwinding panic. aborting.
assert failed: int pop(ring*, bool) ring.cpp:40 (len)
ubsan: sub-overflow by 0x00401000
list_add corruption. next->prev should be prev (0), but was 8
modeBUG: KASAN: double-free in ring_drop+0x1/0x9"#;

const LATE_ONLY: &str = "WARNING: CPU: 1 PID: 7 at mm/slub.c:99 kfree+0x1/0x9
WARNING: mm/slub.c:99 at kfree+0x1/0x9, CPU#1: init/1
WARNING: possible circular locking dependency detected
INFO: task init:1 blocked for more than 120 seconds.
E (90) task_wdt: Task watchdog got triggered.
Page Fault at 0x0
stack overflow check failed in task idle
Installing a driver Segmentation fault
Enabling the timer PANIC: no vector
Segmentation fault
Aborted (core dumped)
Illegal instruction
FATAL: out of memory
Assertion failed at src/a.c:4: x";

const HARMLESS: &str = "a non-fatal error
no fatal errors
scsi0: FATAL errors: 0
insmod: FATAL: no such module
CONFIG_PANIC_ON_OOPS=y
PANIC handler set
DEBUG: double fault handler installed
page faults: 0
hard fault count: 3
command line: panic=-1 oops=panic
will reboot on panic
 panic+0x1a/0x40
running mm::panic: step 2
[PASS] double fault
Test 4: PAGE FAULT
panic: ok
stack overflow ... ok
page fault at 0x4000 handled
# no double fault
# panic: the message is kept
expecting BUG: KASAN: use-after-free
traps: probe[71] general protection fault ip:401000
[Firmware Bug]: TSC_DEADLINE disabled
WARNING: no random seed
EXCEPTION: BREAKPOINT
built with AddressSanitizer
Speculative Return Stack Overflow: Mitigation: Safe RET
log: enable:1, panic:1, dump:2
the default policy
Installing a handler for exception 8: Double Fault
Enabled BusFault and UsageFault
DOUBLE FAULT IST ready
stack overflow protection is on
pcieport 0000:00:02.0: PCIe Bus Error: severity=Corrected
loglevel=FATAL
ubsan: enabled
eth0: device not available
Feb 3 04:05:06 box kernel: # ring: a Segmentation fault is next
é panic é";

/// `line` before, inside and after a passing test of each format.
fn placements(line: &str) -> impl Iterator<Item = (bool, String)> {
    let insides = [
        (ZTEST, "FAIL count"),
        (KTAP, "noise"),
        (OWN, "test tests::ob::b ... ok"),
        (SUITES, "[ OK ] TEST: heap :: frees"),
    ];
    insides.into_iter().flat_map(move |(log, next)| {
        let inside = log.replace(next, &format!("{line}\n{next}"));
        [
            (false, format!("{line}\n{log}")),
            (false, inside),
            (true, format!("{log}{line}\n")),
        ]
    })
}

#[test]
fn a_report_fails_a_run_wherever_it_stands_unless_faults_are_ignored() {
    let ignoring = Options {
        ignore_faults: true,
        ..Options::default()
    };
    for line in REPORTS.lines() {
        assert_eq!(fault_in(line), Some(Fault::Report), "{line}");
        for (_, log) in placements(&format!("[  1.5] {line}")) {
            assert!(is_red(&log), "{log}");
            assert!(!is_red_with(&log, &ignoring), "{log}");
        }
    }
}

#[test]
fn a_warning_or_a_mention_fails_a_run_only_after_its_results() {
    for (is_late, log) in LATE_ONLY.lines().flat_map(placements) {
        assert_eq!(is_red(&log), is_late, "{log}");
    }
}

#[test]
fn names_settings_and_counts_are_no_faults() {
    for line in HARMLESS.lines() {
        assert_eq!(fault_in(line), None, "{line}");
    }
    assert_ne!(
        fault_in("unexpected exception count 4"),
        Some(Fault::Report)
    );
    assert!(!is_red(
        "KTAP version 1\n1..1\nok 1 Kernel panic - not syncing\n"
    ));
}

#[test]
fn the_test_that_faulted_goes_red_and_its_neighbour_does_not() {
    let oops = "Oops: 0002 [#1]";
    let ktap = |body: String| list(&format!("KTAP version 1\n1..2\n{body}\n"));
    assert_eq!(
        ktap(format!("{oops}\nok 1 a\nok 2 b")),
        "a crashed, b passed"
    );
    assert_eq!(
        ktap(format!("ok 1 a\n{oops}\nok 2 b # SKIP")),
        "a passed, b crashed"
    );
    assert_eq!(
        list(&suite(&format!(
            "START - a\n PASS - a\n{oops}\nSTART - b\n PASS - b"
        ))),
        "s.a passed, s.b passed, (run) failed"
    );
}

#[test]
fn a_second_boot_hides_no_panic_and_its_early_warnings_are_not_late() {
    let (boot, again) = ("KTAP version 1\nok 1 a\n", "Linux version 6.1\n");
    let between = |text: &str| is_red(&format!("{boot}{text}\n{boot}"));
    let no_init = "Kernel panic - not syncing: No working init found.\nAborted (core dumped)\n";
    assert!(between(
        "Kernel panic - not syncing: Attempted to kill the idle task!"
    ));
    assert!(!between(&format!(
        "{no_init}{again}WARNING: CPU: 0 PID: 0 at a.c:1 f"
    )));
    assert!(between(&format!("{no_init}{again}Oops: 0002 [#1]")));
}

#[test]
fn an_assertion_that_a_ztest_test_expects_is_no_fault() {
    let test = |said| {
        suite(&format!(
            "START - a\nASSERTION FAIL [p] @ a.c:1\n{said}\n PASS - a"
        ))
    };
    assert_eq!(
        list(&test("Assert error expected as part of test case.")),
        "s.a passed"
    );
    assert_eq!(list(&test("")), "s.a crashed");
    let and_another = "a.c:2:3: runtime error: shift\nAssert error expected as part of test case.";
    assert_eq!(list(&test(and_another)), "s.a crashed");
}

#[test]
fn a_report_counts_in_a_line_that_a_format_takes() {
    for (text, is_fault) in [
        ("a.c:2:3: runtime error: shift", true),
        ("Segmentation fault", false),
    ] {
        for log in [
            suite(&format!("START - a\n{text} PASS - a in 0.1 seconds")),
            suite(&format!("{text} START - a\n PASS - a in 0.1 seconds")),
            format!("TAP version 13\n1..1\nok 1 a\n  ---\n  {text}\n  ...\n"),
            format!("{SUMMARY}[WARN] UTEST: {text}\n[ OK ] UTEST: === 1 passed, 0 failed ===\n"),
        ] {
            assert_eq!(is_red(&log), is_fault, "{log}");
        }
    }
}

#[test]
fn a_failure_counts_though_no_result_shows_it() {
    let tap = |rest| format!("TAP version 13\n1..1\nok 1 a\n{rest}\n");
    let launcher =
        |line| format!("{SUMMARY}[WARN] UTEST: {line}\n[ OK ] UTEST: === 1 passed, 0 failed ===\n");
    let prefixed = |line| format!("k: KTAP version 1\nk: 1..1\nk: ok 1 a\nk: {line}\n");
    for (red, green) in [
        [
            "# Totals: pass:1 fail:1 error:0",
            "# Totals: pass:1 fail:0 xfail:1",
        ]
        .map(tap),
        ["  ---\n  not ok 1 b", "  ---\n  not ok 1 b\n  ..."].map(tap),
        ["not ok 1 - a.exe", "ok 1 - a.exe"].map(launcher),
        ["Bail out! no disk", "found a disk"].map(launcher),
        ["a.exe: TIMEOUT", "a.exe: PASS"].map(launcher),
        ["not ok - b", "not ok - b # SKIP"].map(prefixed),
    ]
    .map(<(_, _)>::from)
    {
        assert!(is_red(&red), "{red}");
        assert!(!is_red(&green), "{green}");
    }
}

#[test]
fn a_failing_result_of_any_format_counts_in_the_middle_of_any_other() {
    for failure in [
        "not ok 7 far",
        "not ok - far",
        "Bail out! far",
        "waiting...not ok 7 far",
        " FAIL - far in 0.1 seconds",
        " - FLAKY - [far.away] (Failed 1 of 2 attempts) - duration = 0.1 seconds",
        "SUITE FAIL -   0.00% [far]: pass = 0, fail = 1",
        "PROJECT EXECUTION FAILED",
        "test far::away ... FAILED",
        "=== 2 passed, 1 failed ===",
        "[FAIL] UTEST: far.exe: FAIL (exit=2)",
    ] {
        placements(failure).for_each(|(_, log)| assert!(is_red(&log), "{log}"));
    }
    for noise in [
        "eth0: link not ok",
        "# not ok 7 a comment",
        "FAIL - will retry",
        "not okay",
        "the link is not ok 2 seconds after the reset",
    ] {
        placements(noise).for_each(|(_, log)| assert!(!is_red(&log), "{log}"));
    }
}

#[test]
fn a_signature_that_is_only_quoted_proves_nothing() {
    let success = "PROJECT EXECUTION SUCCESSFUL";
    for (before, after, passes) in [
        ("gave up waiting for ", "", false),
        ("expected: '", "'", false),
        ("the log lacks ", "", false),
        ("", " not found", false),
        ("uart0 ", "", true),
        ("DEBUG - OUTPUT: ", "", true),
    ] {
        assert_eq!(
            is_red(&format!("{before}{success}{after}\n")),
            !passes,
            "{before}"
        );
    }
    let options = Options {
        success_signature: Some("done".into()),
        ..Options::default()
    };
    assert!(is_red_with("still waiting for \"done\"\n", &options));
    assert!(!is_red_with("no errors, all done\n", &options));
}

#[test]
fn a_report_that_breaks_into_a_result_line_counts() {
    let result = |tail| format!("TAP version 13\n1..1\nok 1 a[   3.141592] {tail}\n");
    assert!(is_red(&result("BUG: KASAN: use-after-free in f")));
    assert!(!is_red(&result("random: crng init done")));
}
