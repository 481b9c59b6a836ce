use std::fs;
use std::os::unix::fs::symlink;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::verdict::{Rules, Verdict};
use super::*;
use crate::error::exit;
use crate::outcome::{Bucket, Finding, FindingKind, Outcome, Place, RUN, Status};

const FORMAT_1: &str = include_str!("../../tests/samples/report-format-1.json");

fn judge(rules: Rules, planned: usize, statuses: &[Status], interrupted: bool) -> (u8, bool) {
    let mut verdict = Verdict::default();
    verdict.rules = rules;
    verdict.plan(planned);
    for &status in statuses {
        verdict.record(Outcome::new("t", "c", status));
    }
    let entry = verdict.conclude(interrupted);
    let has_run_entry = entry.is_some_and(|entry| entry.outcome.name == RUN);
    assert_eq!(verdict.summary().is_red(), verdict.exit_code() != 0);
    (verdict.exit_code(), has_run_entry)
}

#[test]
fn a_pass_needs_one_outcome_for_each_planned_test() {
    use Status::*;
    let rules = Rules::default();
    assert_eq!(
        judge(rules, 3, &[Passed, Flaky, Pending], false),
        (0, false)
    );
    assert_eq!(judge(rules, 2, &[Passed], false), (1, true));
    assert_eq!(judge(rules, 1, &[Passed, Passed], false), (1, true));
    assert_eq!(judge(rules, 0, &[], false), (1, true));
    assert_eq!(judge(rules, 1, &[Passed], true), (1, true));
    for red in [
        Failed,
        Panicked,
        Crashed,
        TimedOut,
        NotRun,
        Leaked,
        QuotaLeaked,
    ] {
        assert_eq!(judge(rules, 2, &[Passed, red], false), (1, false));
    }
}

#[test]
fn the_rules_decide_on_skips_and_empty_runs() {
    use Status::*;
    let lenient = Rules {
        empty_passes: true,
        ..Rules::default()
    };
    assert_eq!(judge(lenient, 0, &[], false), (0, false));
    assert_eq!(judge(lenient, 1, &[], false), (1, true));
    assert_eq!(judge(lenient, 1, &[Skipped], false), (0, false));
    let strict = Rules {
        all_skipped_is_error: true,
        ..Rules::default()
    };
    assert_eq!(judge(strict, 1, &[Skipped], false), (exit::USAGE, true));
    assert_eq!(judge(strict, 2, &[Skipped, Passed], false), (0, false));
    let denying = Rules {
        deny_skips: true,
        ..Rules::default()
    };
    assert_eq!(judge(denying, 2, &[Skipped, Passed], false), (1, false));
}

#[test]
fn chatty_passes_do_not_use_up_the_room_for_a_failures_log() {
    let mut verdict = Verdict::default();
    let mut kept = |status| {
        let mut outcome = Outcome::new("t", "c", status);
        outcome.log = "x".repeat(1 << 20);
        verdict.record(outcome).outcome.log
    };
    let logs: Vec<_> = (0..17).map(|_| kept(Status::Passed)).collect();
    assert_eq!(logs[15].len(), 1 << 20);
    assert_eq!(logs[16], "[... 1048576 bytes cut ...]\n");
    assert_eq!(kept(Status::Failed).len(), 1 << 20);
}

fn timed_out() -> Outcome {
    let place = |line| {
        Some(Place {
            file: "src/ob.rs".into(),
            line,
        })
    };
    Outcome {
        time: Duration::from_millis(250),
        place: place(7),
        findings: vec![Finding {
            place: place(9),
            ..Finding::problem("no end\nCPU 0 halted")
        }],
        log: "closing\n".into(),
        rerun: Some("kharness run k.elf --exact ob::closes".into()),
        ..Outcome::new("ob::closes", "ob", Status::TimedOut)
    }
}

fn write_to(path: &Path, format: Format, outcomes: Vec<Outcome>, unnamed_passes: u32) {
    let mut report = Report::open(format, path, &[]).unwrap();
    let (mut verdict, mut unnamed) = (Verdict::default(), Summary::default());
    unnamed.add(Bucket::Passed, unnamed_passes);
    outcomes
        .into_iter()
        .for_each(|outcome| report.add(&verdict.record(outcome)));
    verdict
        .record_unnamed(unnamed)
        .iter()
        .for_each(|entry| report.add(entry));
    report
        .finish(verdict.summary(), Duration::from_millis(1500))
        .unwrap();
}

fn render(format: Format, outcomes: Vec<Outcome>, unnamed_passes: u32) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report");
    write_to(&path, format, outcomes, unnamed_passes);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    fs::read_to_string(path).unwrap()
}

#[test]
fn json_of_format_1_is_still_written_and_read() {
    let outcomes = vec![Outcome::new("ob::opens", "ob", Status::Passed), timed_out()];
    assert_eq!(render(Format::Json, outcomes, 7), FORMAT_1);
    let stored: json::Document = serde_json::from_str(FORMAT_1).unwrap();
    assert_eq!((stored.format, stored.summary.passed), (json::FORMAT, 8));
    assert_eq!(stored.tests[1].findings, timed_out().findings);
}

#[test]
fn junit_gathers_each_category_however_the_tests_were_mixed() {
    let mut stub = Outcome::new("mm::b", "mm", Status::Pending);
    stub.findings
        .push(Finding::new(FindingKind::Reason, "a < b"));
    let outcomes = vec![
        Outcome::new("mm::a", "mm", Status::Passed),
        timed_out(),
        stub,
    ];
    let expected = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="kharness" tests="3" failures="0" errors="1" time="1.500">
  <testsuite name="mm" tests="2" failures="0" errors="0" time="0.000" skipped="1">
    <testcase name="mm::a" classname="mm" time="0.000000"/>
    <testcase name="mm::b" classname="mm" time="0.000000"><skipped type="pending" message="pending: a &lt; b">a &lt; b
</skipped></testcase>
  </testsuite>
  <testsuite name="ob" tests="1" failures="0" errors="1" time="0.250" skipped="0">
    <testcase name="ob::closes" classname="ob" time="0.250000" file="src/ob.rs" line="7"><error type="timed-out" message="no end">src/ob.rs:9: no end
CPU 0 halted
rerun: kharness run k.elf --exact ob::closes
</error><system-out>closing
</system-out></testcase>
  </testsuite>
</testsuites>
"#;
    assert_eq!(render(Format::Junit, outcomes, 0), expected);
}

#[test]
fn a_name_cannot_excuse_its_failure_in_tap() {
    let outcomes = vec![Outcome::new("a # TODO\nok 2", "c", Status::Failed)];
    let expected = "TAP version 13\n1..2\nnot ok 1 - a \\# TODO\\\\nok 2\n# status: failed\n\
                    ok 2 - (3 tests passed)\n";
    assert_eq!(render(Format::Tap, outcomes, 3), expected);
}

#[test]
fn an_annotation_points_at_the_finding() {
    assert_eq!(
        github::annotation(&timed_out(), None),
        "::error file=src/ob.rs,line=9,title=ob%3A%3Acloses timed-out::\
         src/ob.rs:9: no end%0ACPU 0 halted\n"
    );
}

#[test]
fn an_input_is_never_a_report_under_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let [image, soft, hard] = ["image", "soft", "hard"].map(|name| folder.path().join(name));
    fs::write(&image, "kernel").unwrap();
    symlink("image", &soft).unwrap();
    fs::hard_link(&image, &hard).unwrap();
    for path in [&image, &soft, &hard] {
        let error = Report::open(Format::Json, path, &[&image]).err().unwrap();
        assert_eq!(error.exit_code(), exit::USAGE);
        assert_eq!(fs::read_to_string(path).unwrap(), "kernel");
    }
}

#[test]
fn a_link_stays_a_link_and_a_stale_report_goes_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let [link, real] = ["link", "real"].map(|name| folder.path().join(name));
    symlink("real", &link).unwrap();
    write_to(&link, Format::Tap, vec![], 1);
    assert!(link.is_symlink() && real.is_file());
    drop(Report::open(Format::Tap, &link, &[]).unwrap());
    assert!(link.is_symlink() && !real.exists());
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_the_run() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["", "missing/report", "missing/"] {
        assert!(Report::open(Format::Json, &folder.path().join(name), &[]).is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn any_text_stays_text(
        text in "(\n|\r|\u{1b}|\\[|\\]|\u{9b}|\u{0}|\u{ffff}|::|##\\[|ok 1|<|&|\"|=== 1 tests passed|.){0,30}"
    ) {
        let outcome = Outcome {
            findings: vec![Finding::problem(&text)],
            log: text.clone(),
            rerun: Some(text.clone()),
            ..Outcome::new(&text, &text, Status::Failed)
        };
        let sane = |report: &str| !report.contains(|c: char| c.is_control() && c != '\n' && c != '\t' || c == '\u{ffff}');
        let tap = render(Format::Tap, vec![outcome.clone()], 0);
        prop_assert!(sane(&tap) && !tap.contains("##["));
        prop_assert!(tap.lines().skip(3).all(|line| line.starts_with('#')));
        let annotation = github::annotation(&outcome, None);
        prop_assert!(sane(&annotation) && annotation.lines().count() == 1);
        prop_assert!(!text::resembles_summary(&text::inline(&text)));
        let xml = render(Format::Junit, vec![outcome.clone()], 0);
        prop_assert!(sane(&xml) && xml.matches('<').count() <= 11);
        let json: json::Document = serde_json::from_str(&render(Format::Json, vec![outcome], 0)).unwrap();
        prop_assert_eq!(&json.tests[0].log, &text);
    }
}
