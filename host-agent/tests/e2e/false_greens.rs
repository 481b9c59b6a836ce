//! Runs that a simpler runner would call green.

use crate::support::{Run, exit_words, image, run, trial};

/// Boots the bare kernel with `mishap` in its `boot.conf`.
fn bare(mishap: &str, arguments: &[&str]) -> Run {
    let boot_conf = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&boot_conf, format!("trial={mishap}\n")).unwrap();
    let flags = ["--boot-conf", boot_conf.path().to_str().unwrap()];
    run(&image("trials", "bare"), &[&flags, arguments].concat())
}

#[test]
fn what_a_test_prints_changes_nothing() {
    let run = trial("liars", &["--nocapture"]);
    run.exits(1).test("prints_a_summary_and_fails").is("failed");
    run.test("prints_a_summary_and_exits").is("crashed");
    for test in [
        "prints_a_red_summary_and_passes",
        "prints_every_byte",
        "prints_half_a_frame",
    ] {
        run.test(test).is("passed");
    }
    let summaries = Vec::from_iter(run.stdout.lines().filter(|line| line.starts_with("===")));
    assert_eq!(summaries, [run.stdout.lines().last().unwrap()]);
    assert!(
        summaries[0].starts_with("=== 4 tests passed, 3 failed"),
        "{run}"
    );
}

#[test]
fn output_from_several_cpus_stays_whole() {
    let run = trial("liars", &["all_cpus", "--cpus", "4"]);
    let printed = run.test("prints_from_all_cpus");
    let mut lines = Vec::from_iter(printed.is("passed").log().lines());
    let mut expected =
        Vec::from_iter((0..800).map(|n| format!("thread {} line {}", n / 200, n % 200)));
    lines.sort_unstable();
    expected.sort_unstable();
    assert_eq!(lines, expected);
    let findings = run.test("fails_on_all_cpus").is("failed").findings();
    assert_eq!(findings.matches(&format!(": {:-<400}.\n", "")).count(), 40);
}

#[test]
fn a_lost_result_is_never_guessed() {
    let once = bare("", &["damaged_once", "and_passes"]);
    once.exits(0).says("was damaged; it runs again");
    for test in ["result_is_always_damaged", "result_is_always_missing"] {
        let run = bare("", &[test, "and_passes"]);
        run.exits(1)
            .test(test)
            .is("failed")
            .says("missing or damaged");
        run.test("sound_and_passes").is("passed");
    }
    let run = bare("", &["whole_failure_is_missing", "and_passes"]);
    run.exits(1)
        .test("whole_failure_is_missing")
        .is("failed")
        .says("the kernel counted it as red");
}

#[test]
fn a_repeated_result_fails_the_run() {
    let run = bare("", &["is_repeated", "and_passes"]);
    run.exits(1).test("(run)").says("a second result");
    run.test("sound_and_passes").is("passed");
}

#[test]
fn a_panic_with_the_console_locked_is_still_reported() {
    let run = bare("", &["console_locked", "and_passes"]);
    run.exits(1)
        .test("panics_with_the_console_locked")
        .is("panicked")
        .says("in the console driver");
    run.test("sound_and_passes").is("passed");
}

#[test]
fn a_fault_after_the_last_test_fails_the_run() {
    for (mishap, why) in [
        ("panic_at_exit", "while shutting down"),
        ("fault_at_exit", "reset after the last test"),
        ("untracked_heap", "no leak could be seen"),
    ] {
        let run = bare(mishap, &["and_passes"]);
        run.exits(1)
            .says("1 tests passed, 1 failed")
            .test("(run)")
            .says(why);
    }
    bare("never_exit", &["and_passes"]).exits(0);
}

#[test]
fn a_kernel_that_never_starts_exits_3_with_its_console() {
    let dying = bare("die_at_boot", &[]);
    dying.exits(3).says(exit_words()).says("no root device");
    assert_eq!(dying.report["verdict"], "failed");
    bare("hang_at_boot", &["--boot-timeout", "2"])
        .exits(3)
        .says("timed out")
        .says("no root device");
}

#[test]
fn a_kernel_with_no_input_survives_a_panic_and_names_what_it_lacks() {
    let run = bare("no_input", &["sound"]);
    run.exits(1)
        .says("without: heap threads clock serial-input");
    run.test("sound_but_panics").is("panicked");
    run.test("sound_and_passes").is("passed");
    run.test("sound_and_needs_threads")
        .is("skipped")
        .says("requires threads");
}

#[test]
fn an_image_of_a_newer_protocol_is_refused() {
    use kharness_protocol::request::MAGIC;
    let mut bytes = std::fs::read(image("trials", "bare")).unwrap();
    let version = memchr::memmem::find(&bytes, &MAGIC).unwrap() + MAGIC.len();
    bytes[version] += 1;
    let newer = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&newer, bytes).unwrap();
    run(newer.path(), &[])
        .exits(2)
        .says(&format!(
            "protocol version {}",
            kharness_protocol::VERSION + 1
        ))
        .says("update the agent");
}

#[test]
fn floods_are_cut_in_the_middle_and_escape_codes_stay_text() {
    let run = trial("floods", &[]);
    let flood = run.exits(1).test("floods_the_console");
    let log = flood.is("failed").log();
    assert!(log.starts_with("the first line\n") && log.ends_with("the last line\n"));
    assert!(log.contains("bytes cut") && log.len() < 70_000);
    let long = run.test("fails_with_a_mebibyte");
    long.says("the start 0123")
        .says("bytes cut")
        .says("cdef the end");
    run.test("fails_a_million_checks")
        .is("failed")
        .says("999900 more problems");
    assert!(run.stdout.len() < 500_000);
    run.says(" visible");
    assert!(!run.stdout.contains(|c: char| c.is_control() && c != '\n'));
}
