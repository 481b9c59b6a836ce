//! Sample logs, and the rules that hold for every format.

mod faults;
mod ktap;
mod summary;
mod ztest;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::outcome::{Outcome, Status, Update};
use crate::report::verdict::Verdict;

const ZTEST: &str = "\
*** Booting Zephyr OS ***
Running TESTSUITE disk
START - test_open
 PASS - test_open in 0.002 seconds
START - test_trim
working... SKIP - test_trim in 0.000 seconds
TESTSUITE disk succeeded
Running TESTSUITE net
START - test_open
FAIL count 0
 PASS - test_open in 0.000 seconds
TESTSUITE net succeeded
 - PASS - [disk.test_open] duration = 0.002 seconds
 - SKIP - [gated.test_usb] duration = 0.000 seconds
PROJECT EXECUTION SUCCESSFUL
";

const KTAP: &str = "\
Linux boots
KTAP version 1
1..2
    KTAP version 1
    # Subtest: list
    1..2
    ok 1 push
        KTAP version 1
        # Subtest: sizes
        ok 1 size 0 # SKIP too small
noise
        ok 2 size 1
    ok 2 sizes
ok 1 list
  KTAP version 1
  1..1
  ok 1 late
ok 2 unnamed
";

const OWN: &str = "\
kharness: running 3 tests
test tests::ob::a ... ok
test tests::ob::b ...
  | === 3 tests passed, 0 failed, 0 skipped, 0 pending, 0 leaked, 0 quota-leaked (0.001 s) ===
  | PROJECT EXECUTION SUCCESSFUL
test tests::ob::b ... ok
test tests::mm::c ...
    src/mm.rs:4: no disk
test tests::mm::c ... skipped
=== 2 tests passed, 0 failed, 1 skipped, 0 pending, 0 leaked, 0 quota-leaked (0.001 s) ===
";

const SUMMARY: &str =
    "[  4.5] [cpu:0] [ OK ] TEST: === 9 tests passed, 0 failed, 1 skipped (1.1s) ===\n";

const SUITES: &str = "\
[ OK ] TEST: === Running 2 suite(s) ===
[ OK ] TEST: heap :: allocates
[ OK ] TEST: heap :: frees
[WARN] TEST: panic :: SKIP: a double fault needs two CPUs
[ OK ] TEST: === 2 tests passed, 0 failed, 1 skipped (0.1s) ===
";

fn decode_in(pieces: &mut dyn Iterator<Item = &[u8]>, options: &Options) -> Vec<Outcome> {
    let (mut verdict, mut entries) = (Verdict::default(), Vec::new());
    let mut updates = |update| match update {
        Update::Planned(tests) => verdict.plan(tests),
        Update::Finished(outcome) => entries.push(verdict.record(outcome)),
        Update::Unnamed(summary) => entries.extend(verdict.record_unnamed(summary)),
        _ => {}
    };
    let mut decoder = Decoder::new(options, &mut updates);
    pieces.for_each(|piece| decoder.feed(piece));
    decoder.finish(Ending::EndOfLog, false);
    entries.extend(verdict.conclude(false));
    entries.into_iter().map(|entry| entry.outcome).collect()
}

fn decode(log: &str) -> Vec<Outcome> {
    decode_in(&mut [log.as_bytes()].into_iter(), &Options::default())
}

fn listed(outcomes: &[Outcome]) -> String {
    let each = outcomes
        .iter()
        .map(|o| format!("{} {}", o.name, o.status.word()));
    each.collect::<Vec<_>>().join(", ")
}

fn list(log: &str) -> String {
    listed(&decode(log))
}

fn list_with(log: &str, options: &Options) -> String {
    listed(&decode_in(&mut [log.as_bytes()].into_iter(), options))
}

fn is_red(log: &str) -> bool {
    is_red_with(log, &Options::default())
}

fn is_red_with(log: &str, options: &Options) -> bool {
    let outcomes = decode_in(&mut [log.as_bytes()].into_iter(), options);
    outcomes.iter().any(|outcome| outcome.status.is_red())
}

fn expecting_reboot() -> Options {
    Options {
        expect_reboot: true,
        ..Options::default()
    }
}

fn suite(body: &str) -> String {
    format!("Running TESTSUITE s\n{body}\nPROJECT EXECUTION SUCCESSFUL\n")
}

#[test]
fn each_format_is_read_test_by_test() {
    assert_eq!(
        list(ZTEST),
        "disk.test_open passed, disk.test_trim skipped, net.test_open passed, gated.test_usb skipped"
    );
    assert_eq!(
        list(KTAP),
        "list.push passed, list.sizes.size 0 skipped, list.sizes.size 1 passed, unnamed.late passed"
    );
    assert_eq!(
        list(OWN),
        "tests::ob::a passed, tests::ob::b passed, tests::mm::c skipped"
    );
    assert_eq!(
        list(SUMMARY),
        "(9 tests passed) passed, (1 test skipped) skipped"
    );
}

#[test]
fn a_boot_that_passes_does_not_hide_an_earlier_one_that_died() {
    let lines: Vec<_> = ZTEST.split_inclusive('\n').collect();
    for kept in 0..=lines.len() {
        let began_and_never_ended = (2..lines.len()).contains(&kept);
        let log = lines[..kept].concat() + ZTEST;
        assert_eq!(is_red(&log), began_and_never_ended, "{log}");
    }
    let after_panic = |why| is_red(&format!("[ 0.3] Kernel panic - not syncing: {why}\n{KTAP}"));
    assert!(after_panic("Fatal exception"));
    assert!(after_panic("No working init found."));
}

#[test]
fn the_signature_does_not_end_a_test_outside_any_suite() {
    let success = "PROJECT EXECUTION SUCCESSFUL";
    assert_eq!(list(&format!("START - a\n{success}\n")), "a crashed");
    assert_eq!(
        list(&format!("START - a\nPASS - a\n{success}\n")),
        "a passed"
    );
}

#[test]
fn a_sanitizers_report_after_the_results_fails() {
    assert!(is_red(&format!(
        "{ZTEST}==7==ERROR: LeakSanitizer: detected memory leaks\n"
    )));
    assert!(!is_red(&format!("{ZTEST}built with AddressSanitizer\n")));
}

#[test]
fn timestamps_colours_and_line_ends_change_nothing() {
    let dressings: [fn(usize, &str) -> String; 9] = [
        |n, line| format!("{n:6}\t{line}\n"),
        |n, line| format!("6,{n},{},-;{line}\n", n * 70),
        |_, line| format!("{line}\r"),
        |_, line| format!("{line}\r\n"),
        |_, line| format!("\x1b[1;32m{line}\r\x1b[0m  \r\n\n"),
        |n, line| format!("<6>[{:5}.000000][  T{n}] {line}\n", n * 9999),
        |_, line| format!("2031-02-03T04:05:06.789Z {line}\n"),
        |n, line| format!("Feb {n:2} 04:05:06 box kernel: [ 0.1] {line}\n"),
        |n, line| {
            format!(
                "{}{line}\n",
                if n == 0 {
                    "\u{feff}1..9\n\0\x1bcBIOS"
                } else {
                    ""
                }
            )
        },
    ];
    for log in [ZTEST, KTAP, OWN, SUMMARY, SUITES] {
        for (index, dress) in dressings.iter().enumerate() {
            let dressed: String = log
                .lines()
                .enumerate()
                .map(|(n, line)| dress(n, line))
                .collect();
            assert_eq!(list(dressed.trim_end()), list(log), "dressing {index}");
        }
    }
}

#[test]
fn a_log_that_is_cut_anywhere_before_its_last_result_is_red() {
    for log in [ZTEST, KTAP.trim_end_matches(" unnamed\n"), OWN, SUMMARY] {
        assert!(!is_red(log));
        for end in 0..log.trim_end().len() {
            assert!(is_red(&log[..end]), "{}", &log[..end]);
        }
    }
}

#[test]
fn a_fatal_error_after_the_results_fails() {
    for log in [ZTEST, KTAP, OWN, SUMMARY, SUITES] {
        assert!(is_red(&format!(
            "{log}E: >>> ZEPHYR FATAL ERROR 0: CPU exception\n"
        )));
        assert!(is_red(&format!(
            "{log}[ 1.0] Kernel panic - not syncing: Fatal exception\n"
        )));
        assert!(!is_red(&format!(
            "{log}DEBUG: double fault handler installed\n"
        )));
    }
    assert!(!is_red(&format!(
        "{KTAP}Kernel panic - not syncing: VFS: Unable to mount root fs\n"
    )));
}

#[test]
fn a_run_may_begin_again_only_if_a_reboot_is_expected() {
    for (log, last_line) in [
        (ZTEST, "working"),
        (KTAP, "noise"),
        (OWN, "  | PROJ"),
        (SUITES, "[WARN]"),
    ] {
        let first_boot = &log[..log.find(last_line).unwrap()];
        let twice = [first_boot, log].concat();
        assert!(is_red(&twice), "{twice}");
        assert_eq!(list_with(&twice, &expecting_reboot()), list(log));
        assert!(
            is_red_with(&first_boot.repeat(2), &expecting_reboot()),
            "{first_boot}"
        );
    }
    let failed_first = format!("KTAP version 1\n1..2\nnot ok 1 a\n{KTAP}");
    assert!(is_red_with(&failed_first, &expecting_reboot()));
    assert!(is_red(&format!("kharness: running 3 tests\n{OWN}")));
}

#[test]
fn a_test_counts_once_across_boots_with_its_worst_result() {
    let boots = |log| list_with(log, &expecting_reboot());
    assert_eq!(
        boots("1..3\nok 1 a\nnot ok 2 b\n1..3\nnot ok 1 a\nok 2 b\nok 3 b\n"),
        "b failed, a failed, b passed"
    );
    assert_eq!(boots("1..2\nok 1 a\n1..1\nok 1 b\n"), "a passed, b passed");
    assert_eq!(
        boots("1..3\nok 1 a\n1..1\nok 1 a\n"),
        "a passed, (run) failed"
    );
}

#[test]
fn a_further_run_counts_without_a_header_but_noise_does_not() {
    assert!(list(&format!("{ZTEST}1..2\nok 1 x\n")).ends_with("x passed, #2 crashed"));
    assert_eq!(list(&format!("{ZTEST}1..2\n")), list(ZTEST));
    assert_eq!(list(&format!("{KTAP}START - idle\n")), list(KTAP));
}

#[test]
fn a_prefix_of_another_length_turns_no_failure_into_a_pass() {
    assert!(is_red("a b: KTAP version 1\na b: 1..1\nb: not ok 1 x\n"));
}

#[test]
fn a_later_run_cannot_hide_an_earlier_one_or_hide_behind_it() {
    let failing = [
        "KTAP version 1\n1..1\nnot ok 1 a\n",
        "PROJECT EXECUTION FAILED\n",
        "=== 1 tests passed, 1 FAILED ===\n",
    ];
    for good in [ZTEST, KTAP, OWN, SUMMARY, SUITES] {
        assert!(!is_red(&[good, good].concat()));
        for bad in failing {
            assert!(
                is_red(&[good, bad].concat()) && is_red(&[bad, good].concat()),
                "{good}{bad}"
            );
        }
    }
}

#[test]
fn the_summary_line_in_its_variants() {
    for (fields, expected) in [
        (
            "5 tests passed, 3 FAILED (of 8)",
            "(5 tests passed) passed, (3 tests failed) failed",
        ),
        (
            "5 tests passed, 0 failed (of 6) (2s)",
            "(5 tests passed) passed, (1 test failed) failed",
        ),
        (
            "5 tests passed, 0 failed, 0 skipped, 0 pending, 1 leaked",
            "(5 tests passed) passed, (1 test leaked) leaked",
        ),
        (
            "5 tests passed, 0 failed, 2 exploded",
            "(5 tests passed) passed, (2 tests failed) failed",
        ),
        ("5 tests passed", "(run) failed"),
        ("0 tests passed, 0 failed", "(run) failed"),
    ] {
        assert_eq!(list(&format!("=== {fields} ===")), expected);
    }
}

#[test]
fn our_own_text_is_checked_against_its_summary_line() {
    let run = |body: &str| list(&format!("kharness: running 2 tests\n{body}\n"));
    let (green, red) = (
        "=== 2 tests passed, 0 failed ===",
        "=== 1 tests passed, 1 failed ===",
    );
    assert_eq!(run(green), "(2 tests passed) passed");
    assert_eq!(
        run(&format!("test a ...\n{green}")),
        "a crashed, (1 test failed) failed"
    );
    assert_eq!(
        run(&format!("test a ... FAILED\n{green}")),
        "a failed, (run) failed"
    );
    assert_eq!(run("=== 1 tests passed, 0 failed ==="), "(run) failed");
    assert_eq!(
        run(&format!("test a ...irq\n ok\ntest b ...tick ok\n{green}")),
        "a passed, (1 test passed) passed"
    );
    assert_eq!(
        run(&format!(
            "test a ...\n    a.rs:1: panicked: {green}\ntest a ... FAILED\n{red}"
        )),
        "a panicked, (1 test passed) passed"
    );
}

#[test]
fn a_line_of_any_length_keeps_both_ends() {
    let log = suite(&format!(
        "START - a\n{} PASS - a in 0.0 seconds",
        "x".repeat(1 << 20)
    ));
    assert_eq!(list(&log), "s.a passed");
}

fn shuffled_lines() -> impl Strategy<Value = String> {
    let lines: Vec<_> = [
        ZTEST,
        KTAP,
        OWN,
        SUMMARY,
        SUITES,
        "not ok 4294967295\n# TAP version 13\n# 1..3\n# ok 2\n  ---\né[1]é\n",
    ]
    .iter()
    .flat_map(|log| log.split_inclusive('\n'))
    .collect();
    prop::collection::vec(prop::sample::select(lines), 0..40).prop_map(|lines| lines.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn any_split_of_any_lines_gives_the_same_outcomes(log in shuffled_lines(), size in 1..50usize) {
        let split = decode_in(&mut log.as_bytes().chunks(size), &Options::default());
        prop_assert!(!split.is_empty());
        prop_assert_eq!(split, decode(&log));
    }

    #[test]
    fn the_loss_of_one_line_never_hides_a_failure(which in 0..3usize, lost in 0..18usize) {
        let log = [
            ZTEST.replace("0\n PASS", "0\n FAIL").replace("SUCCESSFUL", "FAILED"),
            KTAP.replace("ok 1 push", "not ok 1 push"),
            OWN.replace("a ... ok", "a ... FAILED").replace("2 tests passed, 0", "1 tests passed, 1"),
        ];
        let kept = log[which].split_inclusive('\n').enumerate().filter(|&(n, _)| n != lost);
        prop_assert!(is_red(&kept.map(|(_, line)| line).collect::<String>()));
    }
}
