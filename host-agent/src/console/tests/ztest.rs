use super::*;

#[test]
fn ztest_keeps_the_worst_result_of_a_test_that_repeats() {
    let log = suite(
        "START - t\n PASS - t in 0.1 seconds\nSTART - t\n\n    Assertion failed at src/a.c:5: t: (x is 0)\nno x\n FAIL - t in 0.1 seconds\nSTART - t\n PASS - t in 0.1 seconds",
    );
    let outcomes = decode(&log);
    assert_eq!(listed(&outcomes), "s.t failed");
    let finding = &outcomes[0].findings[0];
    assert_eq!(
        crate::report::text::located(finding),
        "src/a.c:5: t: (x is 0)\nno x"
    );
    let flaky = suite(
        "START - t\n PASS - t\n - FLAKY - [s.t] (Failed 1 of 3 attempts) - duration = 0.1 seconds",
    );
    assert_eq!(list(&flaky), "s.t failed");
}

#[test]
fn ztest_counts_each_test_once_however_many_there_are() {
    let tests = (0..40_000).map(|n| format!("START - t{n}\n PASS - t{n}\n"));
    let listing = (0..40_000).map(|n| format!(" - PASS - [s.t{n}] duration = 0.000 seconds\n"));
    assert_eq!(
        decode(&suite(&tests.chain(listing).collect::<String>())).len(),
        40_000
    );
}

#[test]
fn a_ztest_test_that_never_ends_has_crashed() {
    assert_eq!(
        list(&suite("START - a\nSTART - b\n PASS - b")),
        "s.a crashed, s.b passed"
    );
    assert_eq!(list(&suite("START - a\n PASS - other")), "s.a crashed");
}

#[test]
fn a_fault_in_a_ztest_test_fails_unless_it_is_allowed() {
    let log = suite("START - a\nE: >>> ZEPHYR FATAL ERROR 3: Kernel oops\n PASS - a");
    assert_eq!(list(&log), "s.a crashed");
    let options = Options {
        ignore_faults: true,
        ..Options::default()
    };
    assert_eq!(list_with(&log, &options), "s.a passed");
}

#[test]
fn a_signature_of_the_users_own_replaces_the_default_and_excuses_nothing() {
    let options = Options {
        success_signature: Some("ALL DONE".into()),
        ..Options::default()
    };
    let list = |log: &str| list_with(log, &options);
    assert_eq!(list("ALL DONE\n"), "(success signature) passed");
    assert_eq!(list("PROJECT EXECUTION SUCCESSFUL\n"), "(run) failed");
    assert_eq!(
        list("Running TESTSUITE s\nSTART - a\n PASS - a\nALL DONE\n"),
        "s.a passed"
    );
    assert_eq!(
        list("Running TESTSUITE s\nSTART - a\n FAIL - a\nALL DONE\n"),
        "s.a failed"
    );
    assert_eq!(list("ALL DONE\nZEPHYR FATAL ERROR 1\n"), "(run) failed");
    assert_eq!(
        list("ALL DONE\n FAIL - a in 0.1 seconds\n"),
        "a failed, (run) failed"
    );
    assert_eq!(list("1..1\nnot ok 1 a\nALL DONE\n"), "a failed");
    assert_eq!(list("ALL DONE\n1..1\nnot ok 1 a\n"), "a failed");
}

#[test]
fn the_closing_list_restores_a_garbled_result_but_excuses_no_crash() {
    let listed = |inside: &str, word: &str| {
        list(&suite(&format!(
            "START - a\n{inside}\nTESTSUITE s succeeded\n - {word} - [s.a] duration = 0.001 seconds"
        )))
    };
    assert_eq!(listed(" P<inf>ASS a", "PASS"), "s.a passed");
    let nested = "START - a\nTest suite x succeeded\n PASS - a";
    assert_eq!(
        list(&suite(nested).replacen(" s\n", " outer\n", 1)),
        "outer.a passed"
    );
    assert_eq!(listed(" F<inf>AIL a", "FAIL"), "s.a failed");
    assert_eq!(listed("ZEPHYR FATAL ERROR 0", "PASS"), "s.a crashed");
    assert_eq!(listed("*** Booting Zephyr OS ***", "PASS"), "s.a crashed");
    assert_eq!(listed(" FAIL - a\nSTART - a", "PASS"), "s.a failed");
}

#[test]
fn a_suite_that_begins_again_before_its_end_shows_a_reset() {
    let again = "Running TESTSUITE s\nSTART - a\n PASS - a";
    let after = |first: &str| suite(&format!("START - a\n{first}\n{again}"));
    assert_eq!(list(&after(" PASS - a")), "s.a passed, (run) failed");
    assert_eq!(
        list(&after(" PASS - a\nTESTSUITE s succeeded")),
        "s.a passed"
    );
    assert_eq!(list(&after("arming")), "s.a crashed");
    assert_eq!(
        list_with(&after("arming"), &expecting_reboot()),
        "s.a passed"
    );
    let never_back = suite("START - a\nRunning TESTSUITE s\nSTART - b\n PASS - b");
    assert_eq!(
        list_with(&never_back, &expecting_reboot()),
        "s.a crashed, s.b passed"
    );
}

#[test]
fn a_test_that_outlasts_the_simulators_time_has_timed_out() {
    assert_eq!(
        list("Running TESTSUITE s\nSTART - a\n\nStopped at 9.010s\n"),
        "s.a timed-out"
    );
}
