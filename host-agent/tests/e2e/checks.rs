//! Checks, skips, cases, cleanup and fixtures, as a report shows them.

use crate::support::trial;

const FILE: &str = "kernel-example/trials/src/checks.rs";

#[test]
fn each_ending_lands_in_its_bucket() {
    let run = trial("checks", &["--skip", "namesake"]);
    run.exits(1);
    let summary = "=== 4 tests passed, 14 failed, 2 skipped, 1 pending, 1 leaked, 0 quota-leaked (";
    assert!(
        run.stdout.lines().last().unwrap().starts_with(summary),
        "{run}"
    );

    let checks = run.test("checks_go_on");
    checks
        .is("failed")
        .says("1 + 1 == 3: in base 10\n  left:  2\n  right: 3");
    checks
        .points_at(FILE, "at: first check")
        .points_at(FILE, "at: second check");
    checks.says("Some(3) matches Some(n) if n > 5\n  value: Some(3)");
    assert_eq!(checks.findings().matches("check failed").count(), 7);

    let requirement = run.test("a_requirement_returns");
    requirement.is("failed").points_at(FILE, "at: requirement");
    assert_eq!(requirement.log(), "first\nsecond\n");
    assert!(!requirement.findings().contains("leak"));
    assert_eq!(run.test("a_helper_stops_its_caller").is("failed").log(), "");
    run.test("a_question_mark_names_its_line")
        .says("InvalidDigit")
        .points_at(FILE, "at: question mark");
    run.test("fails_on_another_thread")
        .is("failed")
        .points_at(FILE, "at: other thread");
    run.says("[STUB] checks::is_pending");

    for (test, status, text) in [
        ("returns_an_error", "failed", "\"no disk\""),
        ("unwraps", "failed", "Err(2)"),
        ("named_cases::even", "passed", ""),
        ("named_cases::odd", "failed", ""),
        ("listed_cases::case_1", "passed", ""),
        ("listed_cases::case_2", "failed", ""),
        ("skips", "skipped", "no disk"),
        ("a_failure_beats_a_skip", "failed", ""),
        ("a_leak_beats_a_skip", "leaked", "4 bytes"),
        ("is_pending", "pending", "not built"),
        ("is_no_longer_pending", "failed", "replace `pending!`"),
        ("is_ignored", "skipped", "too slow"),
        ("requires_a_typo", "failed", "`smpp`, which is unknown"),
        ("fills_the_cleanup_stack", "failed", "a larger arena"),
    ] {
        run.test(test).is(status).says(text);
    }
}

#[test]
fn fixtures_nest_and_a_failed_set_up_leaves_the_body_out() {
    let run = trial("checks", &["fixtures"]);
    let (before, after) = (
        "outer setup\ninner setup\n",
        "inner teardown\nouter teardown\n",
    );
    let first = run.test("surrounded::first");
    assert_eq!(
        first.is("passed").log(),
        format!("{before}body\ndeferred\n{after}")
    );
    assert_eq!(
        run.test("surrounded::second").is("failed").log(),
        format!("{before}{after}")
    );
    assert_eq!(run.test("is_not_surrounded").is("passed").log(), "");
}

#[test]
fn two_tests_of_one_name_both_fail() {
    let run = trial("checks", &["namesake"]);
    run.exits(1)
        .says("0 tests passed, 2 failed")
        .says("another test has this name");
    trial("checks", &["namesake", "--shard", "1/2"])
        .exits(1)
        .says("0 tests passed, 1 failed");
}

#[test]
fn an_ignored_test_runs_on_request() {
    let run = trial("checks", &["--ignored"]);
    assert_eq!(run.tests().count(), 1);
    run.exits(1).test("is_ignored").is("failed");
}

#[test]
fn a_run_that_only_skips_is_no_pass() {
    trial("checks", &["--exact", "checks::skips"]).exits(2);
    trial("checks", &["--exact", "checks::skips", "--shard", "1/1"]).exits(2);
    let two = ["--exact", "checks::skips", "checks::named_cases::even"];
    trial("checks", &two).exits(0);
    trial("checks", &[&two[..], &["--deny-skips"]].concat()).exits(1);
}

#[test]
fn the_live_console_keeps_its_place_among_the_results() {
    let run = trial("toolkit", &["--nocapture", "subsystem", "clean_log"]);
    let lines = Vec::from_iter(run.stdout.lines().take(4));
    let starts = [
        "  | [other] shown",
        "[PASS]",
        "  | [noisy] shown again",
        "[FAIL]",
    ];
    for (line, start) in lines.iter().zip(starts) {
        assert!(line.starts_with(start), "{run}");
    }
    assert_eq!(lines.len(), starts.len());
}
