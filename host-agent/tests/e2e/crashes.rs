//! Every crash and hang is pinned on its test, and the run goes on.

use crate::support::{Run, exit_words, image, run, trial, trials};

const CRASHES: &str = "kernel-example/trials/src/crashes.rs";
const HANGS: &str = "kernel-example/trials/src/hangs.rs";

fn check_crashes(run: &Run) {
    run.exits(1);
    let panic = run.test("panics");
    panic
        .is("panicked")
        .says("gave up with code 7")
        .says("in trials::crashes::give_up at");
    panic
        .points_at(CRASHES, "at: the panic")
        .points_at(CRASHES, "at: the call that panics");
    assert_eq!(panic.log(), "last words\n");
    run.test("page_fault")
        .points_at(CRASHES, "at: the page fault");
    run.test("protection_fault")
        .points_at(CRASHES, "at: the protection fault");
    run.test("triple_fault")
        .points_at(CRASHES, "at: the first exception");
    let null = run.test("calls_a_null_pointer").is("crashed").findings();
    assert!(null.contains("at address 0x0\n  in 0x0"), "{null}");
    run.test("panics_inside_the_panic_handler")
        .points_at(CRASHES, "at: the outer panic");

    for (test, status, text) in [
        ("gets_a_fresh_kernel", "passed", ""),
        ("page_fault", "crashed", "page fault at address 0x8"),
        ("protection_fault", "crashed", "general protection fault"),
        ("stack_overflow", "crashed", "stack overflow"),
        ("double_fault", "crashed", "double fault"),
        (
            "triple_fault",
            "crashed",
            "page fault (vector 14) at address 0x18",
        ),
        ("exits_with_the_success_code", "crashed", exit_words()),
        (
            "panics_while_cleaning_up",
            "panicked",
            "during the test's cleanup",
        ),
        (
            "panics_inside_the_panic_handler",
            "panicked",
            "cannot be printed",
        ),
        ("panics_while_logging", "panicked", "cannot be printed"),
        (
            "panics_with_the_heap_locked",
            "panicked",
            "holding the heap",
        ),
        ("panics_in_an_interrupt", "panicked", "in a handler"),
        ("panics_on_another_cpu", "panicked", "on CPU 1"),
        ("panics_on_both_cpus", "panicked", "code 2"),
        ("panics_as_expected", "passed", ""),
        (
            "panics_with_another_message",
            "panicked",
            "should have contained \"code 7\"",
        ),
        ("should_have_panicked", "failed", "did not"),
        ("fails_before_it_panics", "panicked", "check failed"),
        ("faults_in_place_of_a_panic", "crashed", "page fault"),
        ("panics_only_on_another_thread", "panicked", "code 1"),
        ("panics_before_its_fault_fires", "panicked", "never fired"),
        ("overwrites_its_own_code", "crashed", "invalid opcode"),
        ("comes_last", "passed", ""),
    ] {
        run.test(test).is(status).says(text);
    }
    assert!(run.tests().all(|test| test.name() != "(run)"), "{run}");
}

#[test]
fn each_crash_fails_its_own_test() {
    check_crashes(&trial("crashes", &[]));
}

/// The firmware's own words appear once, so every later kernel came from the snapshot.
#[test]
fn under_uefi_too_and_the_firmware_boots_once() {
    let run = trial("crashes,chipset", &["--boot", "uefi", "--nocapture"]);
    check_crashes(&run);
    run.test("powers_off").is("crashed").says("powered off");
    run.test("resets").is("crashed").says("the machine reset");
    run.test("comes_after_them").is("passed");
    assert_eq!(run.stdout.matches("BdsDxe: starting").count(), 1, "{run}");
}

#[test]
fn a_kernels_own_folder_named_harness_stays_in_backtraces() {
    let run = trial("own_folder", &[]);
    let test = run.exits(1).test("panics_in_its_own_folder");
    let findings = test
        .says("in trials::crashes::own_folder::panics_in_its_own_folder at")
        .findings();
    assert_eq!(findings.matches("\n  in ").count(), 1, "{findings}");
}

#[test]
fn a_hang_shows_where_each_cpu_was() {
    let run = trial("hangs", &["--timeout", "1.2", "--jobs", "2"]);
    run.exits(1);
    let looping = run.test("loops_with_interrupts_off");
    looping
        .is("timed-out")
        .says("CPU 0 (interrupts off)")
        .says("CPU 1");
    let findings = looping.points_at(HANGS, "at: the loop").findings();
    let first_cpu = findings.split("CPU 1").next().unwrap();
    assert_eq!(
        first_cpu.matches("\n  in ").count(),
        1,
        "only the test's frame: {findings}"
    );
    run.test("halts")
        .is("timed-out")
        .says("CPU 0 (halted")
        .points_at(HANGS, "at: the halt");
    let deadlock = run.test("deadlocks");
    deadlock
        .is("timed-out")
        .points_at(HANGS, "at: the deadlock");
    let findings = deadlock.findings();
    let (on_cpus, _) = findings.split_once("the test's own thread").unwrap();
    assert_eq!(
        on_cpus.matches("in trials::hangs::deadlocks").count(),
        2,
        "{findings}"
    );
    assert!(
        run.test("chatters")
            .is("timed-out")
            .log()
            .starts_with("still here\n")
    );
    run.test("takes_its_own_time").is("passed");
}

#[test]
fn progress_does_not_renew_a_timeout_for_ever() {
    let run = trial("endless_progress", &[]);
    let endless = run.exits(1).test("sweeps_for_ever");
    endless
        .is("timed-out")
        .says("30 times its timeout of 500ms");
    assert!(!endless.findings().contains("--replay"), "{run}");
    run.test("sweeps_once").is("passed");
}

#[test]
fn the_scale_shortens_a_tests_own_timeout_too() {
    let flags = [
        "waits_for_ever",
        "--timeout-scale",
        "0.001",
        "--boot-timeout",
        "60000",
    ];
    run(&trials(), &flags)
        .exits(1)
        .test("waits_for_ever")
        .is("timed-out")
        .says("600ms");
}

#[test]
fn among_100_000_tests_each_failure_is_pinned_exactly() {
    let run = run(&image("trials", "many"), &["--quiet"]);
    run.exits(1)
        .says("=== 99996 tests passed, 4 failed, 0 skipped");
    run.test("t1000").is("failed").says("the failure");
    run.test("t2000").is("panicked").says("the panic");
    run.test("t3000").is("crashed").says(exit_words());
    assert_eq!(run.test("t4000").is("passed").log(), "raw output\n");
    run.test("t5000").is("crashed");
}
