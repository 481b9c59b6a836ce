//! The runner takes libtest's arguments, and prints what libtest prints.

use std::fs;

use serde_json::Value;

use crate::other_kernels::cargo;
use crate::support::{Run, checkout, clean_command};

fn test(words: &str) -> Run {
    let mut cargo = cargo(&checkout("examples/aarch64"));
    cargo
        .env("RUST_TEST_TIME_UNIT", "0,0")
        .env("RUST_TEST_TIME_INTEGRATION", "0,0");
    Run::of(cargo.args(["test", "--"]).args(words.split(' ')))
}

#[test]
fn libtests_arguments_work() {
    for (words, code, says) in [
        (
            "a_copy no_error",
            0,
            "=== 3 tests passed, 0 failed, 0 skipped",
        ),
        ("--exact a_copy", 0, "running 0 tests"),
        (
            "--skip planted --test-threads 1",
            0,
            "=== 5 tests passed, 0 failed, 1 skipped",
        ),
        (
            "--ignored --skip hangs --skip leaks",
            1,
            "=== 1 tests passed, 4 failed, 0 skipped",
        ),
        ("planted", 0, "=== 1 tests passed, 0 failed, 8 skipped"),
        ("--list planted", 0, "tests::planted::fails: test\n"),
        ("--list", 0, "\n15 tests, 0 benchmarks"),
        ("a_copy --report-time", 0, "s>\n"),
        (
            "a_copy --nocapture --no-capture --force-run-in-process",
            0,
            " 0 measured; 13 filtered out",
        ),
        (
            "a_copy -Zunstable-options --shuffle-seed 7",
            0,
            "--shuffle=7",
        ),
        ("a_copy --format junit", 0, "<testcase "),
        (
            "--list --exclude-should-panic",
            0,
            "\n14 tests, 0 benchmarks",
        ),
        ("-Z other", 2, "unstable-options"),
        ("--category nonsense", 2, "no test has the category"),
        // What rust-analyzer's button runs.
        (
            "tests::planted::fails --exact --nocapture --include-ignored",
            1,
            "left:  3",
        ),
    ] {
        test(words).exits(code).says(says);
    }
    let listed = test("--list --format terse --ignored");
    assert_eq!(listed.exits(0).stdout.lines().count(), 8, "{listed}");
    assert!(!test("--format terse").exits(0).stdout.contains("... ok"));
}

#[test]
fn a_slow_test_fails_under_ensure_time_and_the_log_file_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let run = test(&format!(
        "no_error --ensure-time --logfile {}",
        log.display()
    ));
    run.exits(1).says("time limit exceeded");
    assert!(
        fs::read_to_string(log)
            .unwrap()
            .starts_with("failed tests::no_error")
    );
}

/// Each event's kind and the type of each of its fields, with the values of its counts, sorted.
fn shapes(run: &Run) -> Vec<String> {
    let shape = |line| {
        let event: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("{run}"));
        let fields = event
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| match &**key {
                "type" | "event" | "passed" | "failed" | "ignored" | "ignore" => {
                    format!("{key}={value}")
                }
                _ => format!("{key}:{:?}", std::mem::discriminant(value)),
            });
        Vec::from_iter(fields).join(" ")
    };
    let mut shapes = Vec::from_iter(run.stdout.lines().map(shape));
    shapes.sort();
    shapes
}

#[test]
fn the_json_events_are_those_of_a_real_libtest_program() {
    let folder = tempfile::tempdir().unwrap();
    let source = "#[test] fn no_error() {}
        mod planted { #[test] #[ignore = \"planted\"] fn fails() { panic!() } }";
    fs::write(folder.path().join("real.rs"), source).unwrap();
    let mut rustc = clean_command("rustc");
    rustc.args(["--test", "--out-dir"]).arg(folder.path());
    Run::of(rustc.arg(folder.path().join("real.rs"))).exits(0);
    for words in [
        "--list",
        "--report-time",
        "--include-ignored",
        "--ignored --shuffle-seed 1",
    ] {
        let words = format!("no_error planted::fails -Z unstable-options --format=json {words}");
        let mut real = clean_command(folder.path().join("real"));
        let real = Run::of(real.env("RUSTC_BOOTSTRAP", "1").args(words.split(' ')));
        let ours = test(&words);
        assert_eq!(shapes(&ours), shapes(&real), "{words}: {ours}");
        assert_eq!(ours.code == Some(0), real.code == Some(0), "{ours}");
    }
    test("planted::fails --ignored --format json").says("left:  3\\n");
}
