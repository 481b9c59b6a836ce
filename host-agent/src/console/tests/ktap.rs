use super::*;

#[test]
fn ktap_is_held_to_its_plan_and_its_numbers() {
    for (body, expected) in [
        ("1..3\nok 1 a", "a passed, #2 crashed, #3 not-run"),
        ("1..3\nok 1 a\nok 3 c", "a passed, #2 not-run, c passed"),
        (
            "1..2\nok 1 a\nok 1 a\nok 2 b",
            "a passed, a passed, b passed, (run) failed",
        ),
        ("1..1\nok 1 a\nok 2 b", "a passed, b passed, (run) failed"),
        ("ok 1 a\nok\nnot okay", "a passed"),
        ("1..0", "(run) failed"),
        ("1..0 # SKIP no disk", "(all tests) skipped"),
        (
            "1..2\n  # Subtest: s\n  1..2",
            "s.#1 crashed, s.#2 not-run, #2 not-run",
        ),
        (
            "1..1\n  # Subtest: s\n  1..1\n  ok 1 a",
            "s.a passed, s crashed",
        ),
        (
            "1..1\n  # Subtest: s\n  1..1\n  ok 1 a\nnot ok 1 s",
            "s.a passed, s failed",
        ),
        (
            "1..1\n  # Subtest: s\n  1..1\n  not ok 1 a\nok 1 s",
            "s.a failed",
        ),
        ("1..1\n  # Subtest: s\n  1..0\nok 1 s", "s failed"),
        ("1..1\n  # Subtest: s\n  1..4\nok 1 s # SKIP", "s skipped"),
        (
            "1..1\nKTAP version 1\n# Subtest: s\n1..1\nok 1 a\nok 1 s",
            "s.a passed",
        ),
        (
            "1..1\nBUG: kernel NULL pointer dereference\nnot ok 1 a",
            "a crashed",
        ),
        (
            "1..2\nok 1 a\nBail out! no disk\nok 2 b",
            "a passed, b passed, (run) failed",
        ),
    ] {
        assert_eq!(
            list(&format!("KTAP version 1\n{body}\n")),
            expected,
            "{body}"
        );
    }
}

#[test]
fn ktap_directives_follow_the_specification() {
    for (line, expected) in [
        ("not ok 1 a # SKIP why", "a skipped"),
        ("not ok 1 a # TODO", "a pending"),
        ("ok 1 a # XFAIL", "a passed"),
        ("not ok 1 a # TIMEOUT 30 seconds", "a timed-out"),
        ("not ok 1 a # ERROR no memory", "a failed"),
        ("not ok 1 a # SKIPLIST is broken", "a failed"),
        ("not ok 1 a # skip count is wrong", "a failed"),
        ("not ok 1 a \\# SKIP", "a # SKIP failed"),
        ("ok 1 - case #4 # rcode=0", "case #4 passed"),
    ] {
        assert_eq!(list(&format!("KTAP version 1\n1..1\n{line}\n")), expected);
    }
}

#[test]
fn a_huge_plan_is_counted_and_not_listed() {
    let outcomes = decode("TAP version 13\n1..99999999999\n");
    assert_eq!(outcomes.len(), 10_002);
    assert_eq!(outcomes[10_001].status, Status::Failed);
}

#[test]
fn tap_in_its_other_forms() {
    for (log, expected) in [
        ("ok 1 - a\nok 2 - b # skip\n1..2\n", "a passed, b skipped"),
        ("1..2\nok - a\nnot ok\n", "a passed, #2 failed"),
        ("TAP version 13\nok 1 a\n", "a passed, (run) failed"),
        (
            "TAP version 13\n1..1\nok 1 a\n  ---\n  got: |\n    not ok 2\n  ...\n",
            "a passed",
        ),
        (
            "TAP version 14\n# Subtest: s\n    ok 1 - a\n    1..1\nok 1 - s\n# Subtest: b\nok 2 - b\n1..2\n",
            "s.a passed, b passed",
        ),
        (
            "TAP version 13\n1..2\n# selftests: x\n# TAP version 13\n# 1..2\n# ok 1 a\n# # note\n# not ok 2 b\nnot ok 1 x # exit=1\n# ok 7 a comment\nok 2 y\n",
            "x.a passed, x.b failed, y passed",
        ),
    ] {
        assert_eq!(list(log), expected, "{log}");
    }
}

#[test]
fn an_oops_between_a_suites_last_test_and_its_result_fails() {
    let before = |result: &str| KTAP.replace(result, &format!("Oops: 0002 [#1]\n{result}"));
    assert!(is_red(&before("ok 1 list")));
    let comment = |log: &str| log.replace("ok 2 sizes\n", "ok 2 sizes\n# no double fault\n");
    assert!(is_red(&comment(&before("ok 1 list"))));
    assert!(!is_red(&comment(KTAP)));
}

#[test]
fn tap_follows_version_14_of_its_specification() {
    for (body, expected) in [
        ("1..1\nnot ok 1 a # b # skip c", "a failed"),
        ("1..1\nok 1 bug #4 # SKIP", "bug #4 skipped"),
        ("1..1\nok 1 a # Skipped, no disk", "a skipped"),
        ("1..1\nnot ok 1 a \\\\# todo", "a \\ pending"),
        (
            "1..3\nok 1 a\nok b\nok 3 c\nok",
            "a passed, b passed, c passed",
        ),
        (
            "1..3\nok 3 c\nok 1 a\nok 2 b",
            "c passed, a passed, b passed",
        ),
        ("1..3\nok 3 c\nok 1 a", "c passed, a passed, #2 not-run"),
        (
            "1..2\nok 2 b\nok 2 b",
            "b passed, b passed, #1 not-run, (run) failed",
        ),
        ("1..0 # no board", "(all tests) skipped"),
        ("1..1\n# Subtest: s\n    1..0\nok 1 - s", "s skipped"),
        ("1..1\nok 1 a\nbail OUT! no disk", "a passed, (run) failed"),
        (
            "1..1\nok 1 a\n# why\n\n  ---\n  got: not ok 2\n  ...",
            "a passed",
        ),
    ] {
        assert_eq!(
            list(&format!("TAP version 14\n{body}\n")),
            expected,
            "{body}"
        );
    }
    assert!(is_red("1..0\n"));
}

#[test]
fn a_kselftest_program_is_read_as_its_runner_frames_it() {
    for (output, result, expected) in [
        ("ok 1 a|not ok 2 b", "ok 1 p", "p.a passed, p.b failed"),
        ("1..2|ok 1 a", "ok 1 p", "p.a passed, p.#2 crashed"),
        ("ok|ok then", "ok 1 p", "p passed"),
        (
            "TAP version 13|1..4|ok 2 # SKIP no root",
            "ok 1 p # SKIP",
            "p.#2 skipped",
        ),
        (
            "TAP version 13|1..2|ok 1 a",
            "not ok 1 p # TIMEOUT 45 seconds",
            "p.a passed, p.#2 timed-out",
        ),
        (
            "1..1|ok 1 a|TAP version 13|1..1|ok 1 b",
            "ok 1 p",
            "p.a passed, p.b passed",
        ),
        ("ok 1 a|ok 1 b", "ok 1 p", "p.a passed, p.b passed"),
        ("Bail out! no memory", "ok 1 p", "p failed"),
        ("# not ok 1 inner", "ok 1 p", "p failed"),
    ] {
        let output = output.replace('|', "\n# ");
        let log = format!("TAP version 13\n1..1\n# selftests: p\n# {output}\n{result}\n");
        assert_eq!(list(&log), expected, "{log}");
    }
}
