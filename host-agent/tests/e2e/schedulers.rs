//! What real schedulers bring: blocked tests, leaks that are allowed or are caches, and threads that
//! are reaped late.

use std::path::{Path, PathBuf};

use crate::support::{Run, clean_command, image, run};

const ALLOWED: &str = "kernel-example/trials/src/bin/schedulers/allowed.rs";
const RULE: &str =
    "allow_leaks = [{ origin = 'grow_queue', ledger = 'heap', reason = 'it grows' }]";

fn schedulers() -> PathBuf {
    image("trials", "schedulers")
}

fn run_with(image: &Path, settings: &str, arguments: &[&str]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    let config = ["--config", file.path().to_str().unwrap()];
    run(image, &[&config, arguments].concat())
}

#[track_caller]
fn lacks(run: &Run, test: &str, text: &str) {
    assert!(!run.test(test).findings().contains(text), "{text}: {run}");
}

#[test]
fn a_blocked_test_shows_where_its_own_thread_waits() {
    let file = "kernel-example/trials/src/bin/schedulers/blocked.rs";
    let run = run(&schedulers(), &["blocked::"]);
    run.test("wakes").is("passed");
    run.test("forgets")
        .is("timed-out")
        .says("the test's own thread is on no CPU")
        .points_at(file, "at: the wait")
        .points_at(file, "at: the test's call");
    lacks(&run, "forgets", "descend");
}

#[test]
fn an_allowed_leak_is_listed_and_hides_no_other() {
    let run = run_with(&schedulers(), RULE, &["allowed::"]);
    let listed = "allowed leak from grow_queue: it grows";
    run.exits(1).says(listed);
    for test in ["grows", "alone", "sweeps::sound", "races::sound"] {
        run.test(test).is("passed").says(listed).says("24 bytes");
        lacks(&run, test, "replay");
    }
    run.test("alone").says("255 more backtrace(s)");
    run.test("sweeps::sound").says("swept 3 fallible call(s)");
    run.test("races::sound").says("explored");
    run.test("grows_and_fails").is("failed").says(listed);
    run.test("leaks_in_another_ledger").is("leaked");
    run.test("leaks_with_no_origin").is("leaked");
    for test in ["and_leaks", "races::racy"] {
        let test = run.test(test);
        test.is("leaked").points_at(ALLOWED, "at: the lost block");
    }
    run.test("races::racy").says("is preempted");
    let sweep = run.test("sweeps::leaks");
    sweep.is("leaked").points_at(ALLOWED, "at: the first box");
    lacks(&run, "sweeps::leaks", "round 0");
    assert_eq!(run.tests().count(), 10, "{run}");

    let findings = sweep.says("fails call 3 alone").findings();
    let replay = findings
        .split_whitespace()
        .find(|it| it.starts_with("kh1/"));
    let again = run_with(&schedulers(), RULE, &["--replay", replay.unwrap()]);
    again.exits(1).test("sweeps::leaks").is("leaked");
}

#[test]
fn a_run_whose_leaks_are_all_allowed_passes_and_is_not_retried() {
    let tests = ["--retries", "1", "sound", "alone"];
    let run = run_with(&schedulers(), RULE, &tests);
    assert!(run.exits(0).tests().all(|it| it.status() == "passed"));
    let other_rule = RULE.replace("grow_queue", "queue");
    let run = run_with(&schedulers(), &other_rule, &tests);
    assert!(run.exits(1).tests().all(|it| it.status() == "leaked"));
    run.test("alone").says("240 more place(s)");
}

#[test]
fn an_image_without_debug_information_allows_no_leak() {
    let stripped = tempfile::NamedTempFile::new().unwrap();
    let mut strip = clean_command("objcopy");
    strip.arg("--strip-debug").arg(schedulers());
    Run::of(strip.arg(stripped.path())).exits(0);
    let run = run_with(stripped.path(), RULE, &["sweeps::sound"]);
    run.exits(1)
        .says("cannot be applied, as the image has no debug information");
}

#[test]
fn a_likely_cache_is_red_and_comes_with_a_line_that_allows_it_alone() {
    let run = run(&schedulers(), &["caches::"]);
    run.test("leaks_each_time").is("leaked");
    lacks(&run, "leaks_each_time", "likely a cache");
    let cache = run.test("fills_a_cache");
    let findings = cache.is("leaked").says("likely a cache").findings();
    let line = findings.lines().find(|line| line.contains("{ origin"));
    let settings = format!("allow_leaks = [\n{}\n]", line.unwrap());
    let run = run_with(&schedulers(), &settings, &["caches::"]);
    run.test("fills_a_cache").is("passed").says("allowed leak");
    run.test("leaks_each_time").is("leaked");
}

#[test]
fn a_leak_can_be_expected_in_each_ledger() {
    let run = run(&schedulers(), &["expected::"]);
    run.test("right").is("passed").says("they listen for good");
    for (test, amount) in [("too_few", 1), ("too_many", 3)] {
        let text = format!("expected a leak of {amount} (sockets), but 2 (sockets) leaked");
        run.test(test).is("failed").says(&text);
    }
    run.test("all").is("passed");
    run.test("but_quota").is("quota-leaked");
}

#[test]
fn the_harnesss_own_thread_is_no_leak_but_what_its_closure_keeps_is() {
    let run = run(&image("trials", "late_reaper"), &[]);
    run.test("nobody").is("passed");
    for test in ["first", "second", "leaks_under_the_same_id"] {
        let test = run.test(test);
        let findings = test.is("leaked").says("kept leak: 1 (").findings();
        assert_eq!(findings.matches(" leak: ").count(), 1, "{run}");
    }
}
