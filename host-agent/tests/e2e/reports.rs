//! The terminal and the report files, fed with logs through `kharness parse`.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Run, checkout, clean_command, kharness};

const MIXED: &str = "KTAP version 1\n1..3\nok 1 a\nok 2 b # SKIP no disk\nc was here\nnot ok 3 c\n";

/// A folder that holds `log`, and the command that parses it there.
fn parse(log: impl AsRef<[u8]>) -> (TempDir, Command) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("log"), log).unwrap();
    let mut agent = kharness();
    agent.current_dir(&folder).args(["parse", "log"]);
    (folder, agent)
}

fn without_time(run: &Run) -> &str {
    run.stdout.rsplit_once(" (").unwrap().0
}

#[test]
fn a_pipe_gets_clean_lines_and_quiet_only_what_went_wrong() {
    let (_folder, mut agent) = parse(MIXED);
    let recap = "[FAIL] c\n  log:\n  | c was here\n\n\
                 === 1 tests passed, 1 failed, 1 skipped, 0 pending, 0 leaked, 0 quota-leaked";
    let whole = format!("[PASS] a\n[SKIP] b: no disk\n[FAIL] c\n\nWhat went wrong:\n\n{recap}");
    assert_eq!(without_time(Run::of(&mut agent).exits(1)), whole);
    assert_eq!(without_time(&Run::of(agent.arg("--quiet"))), recap);
    Run::of(agent.arg("--deny-skips")).says("1 tests passed, 2 failed, 0 skipped");
}

#[test]
fn a_terminal_gets_colour_and_names_the_running_test() {
    let folder = tempfile::tempdir().unwrap();
    // The log stays open until the progress line has been drawn.
    let script = "{ printf 'kharness: running 2 tests\\ntest a ... ok\\ntest slow ...\\n'; \
                  until grep -q 's in slow' seen; do sleep 0.05; done; } | \"$AGENT\" parse";
    let mut terminal = clean_command("script");
    terminal
        .current_dir(&folder)
        .args(["-qfec", script, "seen"]);
    terminal
        .env("AGENT", env!("CARGO_BIN_EXE_kharness"))
        .env("SHELL", "/bin/sh");
    let run = Run::of(terminal.env("TERM", "xterm").env_remove("NO_COLOR"));
    run.exits(1)
        .says("\x1b[32m[PASS]")
        .says("s in slow\r\x1b[K");
}

#[test]
fn hostile_bytes_stay_text_in_every_report() {
    let mut log =
        b"TAP version 13\n1..2\n::error::x\n ##[error]y\n\x1b]0;title\x07\x1b[2J]]>\xc2\x9b\n"
            .to_vec();
    log.extend((0..=255).chain("\u{ffff}\n=== 9 tests passed, 0 failed ===\n".bytes()));
    log.extend(b"not ok 1 <a>&\"\x01\xff === 9 tests passed, 0 failed ===\nok 2 # SKIP <\n");
    let (folder, mut agent) = parse(log);
    let run = Run::of(agent.args([
        "--nocapture",
        "--annotations",
        "--junit",
        "x.xml",
        "--tap",
        "x.tap",
    ]));
    assert!(
        !run.exits(1)
            .stdout
            .contains(|c: char| c.is_control() && !"\n\t".contains(c)),
        "{run}"
    );
    let ours = || run.stdout.lines().filter(|line| !line.starts_with("  | "));
    assert_eq!(
        ours().filter(|line| line.contains("===")).count(),
        1,
        "{run}"
    );
    assert_eq!(
        ours().filter(|line| line.trim().starts_with("::")).count(),
        1,
        "{run}"
    );
    assert!(!run.stdout.contains("##["), "{run}");

    let mut xmllint = clean_command("xmllint");
    xmllint
        .args(["--noout", "--schema"])
        .arg(checkout("host-agent/tests/samples/junit.xsd"));
    Run::of(xmllint.arg(folder.path().join("x.xml"))).exits(0);
    let read_back = Run::of(kharness().arg("parse").arg(folder.path().join("x.tap")));
    read_back
        .exits(1)
        .says("\n=== 0 tests passed, 1 failed, 1 skipped");
}

#[test]
fn thousands_that_did_not_run_do_not_bury_the_cause() {
    let (_folder, mut agent) = parse("KTAP version 1\n1..5000\nKernel panic - not syncing: boom\n");
    let run = Run::reported(&mut agent);
    run.exits(1).says("4999 tests did not run").says("boom");
    assert!(run.stdout.lines().count() < 40, "{run}");
    assert_eq!(run.tests().count(), 5000);
}

#[test]
fn a_summary_line_without_names_is_counted_and_shows_its_failures() {
    let (_folder, mut agent) =
        parse("[FAIL] open refuses null\n=== 2700 tests passed, 1 FAILED ===\n");
    let run = Run::reported(&mut agent);
    assert_eq!(run.exits(1).report["summary"]["passed"], 2700);
    assert_eq!(run.test("(2700 tests passed)").json["count"], 2700);
    assert_eq!(
        run.test("(1 test failed)").log(),
        "[FAIL] open refuses null\n"
    );
}

#[test]
fn a_report_on_standard_output_has_it_to_itself() {
    for path in ["-", "/dev/stdout"] {
        let (_folder, mut agent) = parse(MIXED);
        let run = Run::of(agent.args(["--json", path, "--tap", "/dev/null"]));
        let report: serde_json::Value = serde_json::from_str(&run.exits(1).stdout).unwrap();
        assert_eq!(report["verdict"], "failed");
        assert!(run.stderr.ends_with(" s) ===\n"), "{run}");
    }
}

#[test]
fn a_bad_report_path_stops_the_run_harms_nothing_and_leaves_no_green_report() {
    for path in ["log", "no/folder", "old.json", "kernel"] {
        let (folder, mut agent) = parse(MIXED);
        let kernel = folder.path().join("kernel");
        fs::write(&kernel, "\x7fELF\0").unwrap();
        let old = folder.path().join("old.json");
        fs::write(&old, r#"{"verdict": "passed"}"#).unwrap();
        let run = Run::of(agent.args(["--junit", "old.xml", "--json", "old.json", "--tap", path]))
            .with_report(&old);
        assert_eq!(run.exits(2).says(path).stdout, "");
        assert_eq!(run.report["verdict"], "failed");
        assert_eq!(fs::read(kernel).unwrap(), b"\x7fELF\0");
        assert_eq!(
            fs::read_to_string(folder.path().join("log")).unwrap(),
            MIXED
        );
    }
}

#[test]
fn a_report_that_cannot_be_finished_is_no_pass() {
    let (_folder, mut agent) = parse("1..1\nok 1\n");
    Run::of(agent.args(["--json", "/dev/full"]))
        .exits(3)
        .says("/dev/full");
}
