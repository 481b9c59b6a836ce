//! The summary line, and the suites and user-mode tests around it.

use super::*;

#[test]
fn counts_are_read_however_they_are_spelled() {
    for (fields, expected) in [
        ("4 Tests Passed, 0 Failed", "(4 tests passed) passed"),
        (
            "tests passed: 4, failed: 0, time: 3",
            "(4 tests passed) passed",
        ),
        (
            "4 tests passed, 0 failed, leaked=2",
            "(4 tests passed) passed, (2 tests leaked) leaked",
        ),
        (
            "4 tests passed; 0 failed; 5 total",
            "(4 tests passed) passed, (1 test failed) failed",
        ),
        (
            "4 tests passed, 1,000 failed",
            "(4 tests passed) passed, (1000 tests failed) failed",
        ),
        (
            "4 tests passed, 0 failed, leaked: 1.",
            "(4 tests passed) passed, (1 test leaked) leaked",
        ),
        (
            "4 tests passed, 0 failed, 1 ignored in 2 suites",
            "(4 tests passed) passed, (1 test skipped) skipped",
        ),
        ("4 passed, 0 failed", "(run) failed"),
    ] {
        assert_eq!(list(&format!("=== {fields} ===")), expected);
    }
}

#[test]
fn suites_are_named_and_the_summary_line_decides_the_counts() {
    assert_eq!(
        list(SUITES),
        "heap passed, panic skipped, (1 test passed) passed"
    );
    let outcomes = decode(
        "[ OK ] TEST: --- [ob] Objects ---
[ OK ] TEST: open :: finds it
[FAIL] TEST: open :: refuses NULL  (got 0, expected 22)  (src/ob.c:31)
[FAIL] TEST: open :: counts  (src/ob.c:32)
[FAIL] TEST: close :: [LEAK] leaked 16 bytes (entry 0 -> exit 16)
[FAIL] TEST: === 1 tests passed, 2 FAILED, 1 leaked (of 3) ===",
    );
    assert_eq!(
        listed(&outcomes),
        "open failed, open #2 failed, close leaked, (1 test passed) passed"
    );
    assert_eq!(outcomes[0].category, "ob");
    assert_eq!(
        outcomes[0].findings[0].place.as_ref().unwrap().to_string(),
        "src/ob.c:31"
    );
    assert!(is_red(&SUITES.replace(
        "[ OK ] TEST: heap :: frees",
        "[FAIL] TEST: heap :: frees"
    )));
}

#[test]
fn user_mode_tests_count_once_their_launcher_has_begun() {
    let then = |lines: &str| list(&format!("=== 2 tests passed, 0 failed ===\n{lines}\n"));
    let kernel = "(2 tests passed) passed";
    let pass = "[INFO] UTEST-0a1b2c3d: pipe.exe: PASS (exit=0)";
    let summary =
        "[ OK ] UTEST-0a1b2c3d: === 1 passed, 0 failed, 0 skipped of 1 total (3 filtered) ===";
    assert_eq!(
        then(&format!("{pass}\n{summary}")),
        format!("{kernel}, pipe.exe passed")
    );
    assert_eq!(then(pass), format!("{kernel}, (run) failed"));
    assert_eq!(
        then(
            "[FAIL] UTEST: pipe.exe: FAIL (exit=9)\n[FAIL] UTEST: === 0 passed, 1 failed of 1 total ==="
        ),
        format!("{kernel}, pipe.exe failed")
    );
    assert_eq!(then("[INFO] UTEST: none found, skipping"), kernel);
}
