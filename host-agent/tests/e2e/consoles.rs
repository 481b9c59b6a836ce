//! `kharness exec` on real child processes, and `parse` and `run` on consoles that are not frames.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use crate::support::{self, Run, checkout, clean_command, example, expect_gone, kharness, run};

const SUCCESS: &str = "echo PROJECT EXECUTION SUCCESSFUL";
const PASSING_KTAP: &str = "KTAP version 1\n1..1\nok 1 a\n";
/// Loads an empty interrupt table, and raises an interrupt.
const TRIPLE_FAULT: &[u8] = b"\x0f\x01\x1e\x30\x7c\xcc";
const STARTED: &str = "echo Running TESTSUITE s; echo START - test_a";

fn shell(flags: &[&str], script: &str) -> Command {
    let mut agent = kharness();
    agent
        .arg("exec")
        .args(flags)
        .args(["--", "sh", "-c", script]);
    agent
}

fn exec(flags: &[&str], script: &str) -> Run {
    Run::reported(&mut shell(flags, script))
}

/// Starts `command`, and reads up to the line that follows `START`.
fn start_until_running(command: &mut Command) -> (Child, String) {
    let mut agent = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let lines = BufReader::new(agent.stdout.as_mut().unwrap()).lines();
    let line = lines
        .map(Result::unwrap)
        .skip_while(|line| !line.starts_with("START"))
        .nth(1);
    (agent, line.unwrap())
}

#[test]
fn a_program_is_found_by_its_path_and_a_missing_one_cannot_run() {
    let mut agent = kharness();
    agent.current_dir(checkout("bazel")).env_clear();
    Run::of(agent.args(["exec", "examples/simulator.sh", "-uart_stdinout"]))
        .exits(0)
        .says("=== 4 tests passed");
    let missing = Run::reported(kharness().args(["exec", "./no-such-program"]));
    missing.exits(3).says("cannot start ./no-such-program");
    assert_eq!(missing.report["verdict"], "failed");
}

#[test]
fn the_signature_and_exit_0_pass_with_the_merged_output_on_standard_output() {
    let run = exec(&[], &format!("echo one; echo two >&2; {SUCCESS}"));
    run.exits(0);
    assert!(
        run.stdout
            .starts_with("one\ntwo\nPROJECT EXECUTION SUCCESSFUL\n=== 1 tests passed, 0 failed"),
        "{run}"
    );
    assert_eq!(run.stderr, "");
}

#[test]
fn another_exit_code_fails_whatever_was_printed_and_is_passed_on() {
    exec(&[], &format!("{SUCCESS}; exit 7"))
        .exits(7)
        .test("(run)")
        .says("code 7");
    exec(&[], &format!("{STARTED}; kill -SEGV $$"))
        .exits(139)
        .test("s.test_a")
        .is("crashed");
}

#[test]
fn exit_0_needs_the_signature() {
    let silent = exec(&[], "true");
    assert!(
        silent.exits(1).stderr.contains("no output at all"),
        "{silent}"
    );
    exec(&[], "echo hello")
        .exits(1)
        .says("PROJECT EXECUTION SUCCESSFUL");
    exec(&["--success-signature", "all done"], SUCCESS)
        .exits(1)
        .says("`all done`");
    exec(&["--success-signature", "all done"], "echo all done").exits(0);
    exec(&["--success-signature", " "], "true").exits(2);
}

#[test]
fn a_timeout_ends_the_whole_process_group_and_keeps_the_log() {
    let flags = ["--timeout", "1", "--boot-timeout", "60"];
    let run = exec(
        &flags,
        "sleep 600 & printf 'Running TESTSUITE s\nSTART - test_a\n%s' $!; wait",
    );
    let test = run.exits(1).test("s.test_a");
    expect_gone(test.is("timed-out").log().trim());
    assert!(run.stdout.contains(test.log()), "{run}");
}

#[test]
fn neither_chatter_nor_a_boot_loop_outlasts_the_timeout() {
    let ktap = "echo KTAP version 1; echo 1..1; echo ok 1 a";
    let summary = "echo \"=== 1 tests passed, 0 failed (0.$(date +%N) s) ===\"";
    for body in ["echo noise", STARTED, SUCCESS, ktap, summary] {
        exec(
            &["--timeout", "0.3", "-q"],
            &format!("while :; do {body}; sleep 0.01; done"),
        )
        .exits(1);
    }
}

#[test]
fn suites_with_tests_of_the_same_names_are_no_boot_loop() {
    let suites = "for suite in a b; do echo Running TESTSUITE $suite
        for test in 1 2 3 4 5 6 7 8; do echo START - t$test; sleep 0.2; echo \" PASS - t$test\"; done
    done";
    exec(&["--timeout", "1.2"], &format!("{suites}; {SUCCESS}")).exits(0);
}

#[test]
fn a_guest_that_never_exits_is_ended_after_its_verdict_but_a_late_fault_is_seen() {
    let flags = ["--timeout", "600", "--linger", "0.2"];
    exec(&flags, &format!("{SUCCESS}; sleep 600"))
        .exits(0)
        .says("ended the guest");
    let late = format!("{SUCCESS}; sleep 0.1; echo ZEPHYR FATAL ERROR 0");
    exec(&["--linger", "60"], &late)
        .exits(1)
        .says("after the results");
}

#[test]
fn a_program_that_prints_on_after_its_verdict_gets_longer_to_exit_but_not_for_ever() {
    let tidies = "for step in 1 2 3 4 5 6 7 8; do echo tidying; sleep 0.3; done";
    exec(&["--linger", "2"], &format!("{SUCCESS}; {tidies}; exit 7")).exits(7);
    let chatters = format!("{SUCCESS}; while :; do echo idle; sleep 0.01; done");
    exec(&["--linger", "0.1"], &chatters)
        .exits(0)
        .says("ended the guest");
}

#[test]
fn exec_waits_for_the_exit_code_up_to_the_timeout() {
    exec(&[], &format!("{SUCCESS}; sleep 2.5; exit 5")).exits(5);
    exec(
        &["--timeout", "0.3", "--boot-timeout", "60"],
        &format!("{SUCCESS}; sleep 600"),
    )
    .exits(0)
    .says("ended the guest");
    Run::of(kharness().args(["parse", "--linger", "1"]))
        .exits(2)
        .says("--linger cannot work");
}

#[test]
fn a_simulator_that_hangs_after_its_verdict_fails() {
    let flags = ["--native-sim", "--linger", "0.2"];
    exec(&flags, &format!("{SUCCESS}; sleep 600"))
        .exits(1)
        .says("did not exit after its verdict")
        .test("(run)")
        .is("timed-out");
    exec(&["--native-sim"], SUCCESS).exits(0);
}

#[test]
fn no_grandchild_outlives_the_agent_and_only_sigkill_leaves_no_report() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report.json");
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let mut command = shell(&[], &format!("sleep 600 & {STARTED}; echo $!; wait"));
        let (agent, grandchild) = start_until_running(command.env("KHARNESS_JSON", &report));
        support::signal(&agent, signal);
        let run = Run::from(agent.wait_with_output().unwrap()).with_report(&report);
        expect_gone(&grandchild);
        if signal == Signal::KILL {
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        } else {
            run.exits(1).test("s.test_a").says("interrupted");
        }
    }
}

#[test]
fn a_closed_standard_output_ends_the_run_and_leaves_a_red_report() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report.json");
    let mut command = shell(&["--timeout", "600"], &format!("{STARTED}; yes"));
    let (mut agent, _) = start_until_running(command.env("KHARNESS_JSON", &report));
    agent.stdout = None;
    let run = Run::from(agent.wait_with_output().unwrap()).with_report(&report);
    run.exits(1).test("(run)").says("interrupted");
}

#[test]
fn parse_reads_our_own_kernels_text_as_run_reads_its_frames() {
    let image = example();
    let command = Run::of(kharness().arg("run").arg(&image).arg("--print-qemu"));
    let script = format!(
        "{} </dev/null | \"$0\" parse",
        command.exits(0).stdout.trim()
    );
    let parsed =
        Run::reported(clean_command("sh").args(["-c", &script, env!("CARGO_BIN_EXE_kharness")]));
    let hosted = run(&image, &[]);
    assert_eq!(parsed.exits(0).tests().count(), hosted.tests().count());
    // With no host, a test that needs a fresh kernel is skipped.
    for test in parsed
        .tests()
        .filter(|test| !test.findings().contains("fresh kernel"))
    {
        hosted.test(test.name()).is(test.status());
    }
}

/// Boots a sector that sends `text` to the first serial port, and then runs the code `end`.
fn boot_sector(text: &str, end: &[u8], flags: &[&str]) -> Run {
    let mut disk =
        b"\x31\xc0\x8e\xd8\xbe\x40\x7c\xba\xf8\x03\xac\x84\xc0\x74\x03\xee\xeb\xf8".to_vec();
    disk.extend(end);
    disk.resize(0x40, 0);
    disk.extend(format!("\n{text}").bytes());
    disk.resize(1 << 20, 0);
    disk[510..512].copy_from_slice(b"\x55\xaa");
    let folder = tempfile::tempdir().unwrap();
    let image = folder.path().join("disk.img");
    fs::write(&image, disk).unwrap();
    run(&image, &[&["--boot", "bios"], flags].concat())
}

#[test]
fn run_judges_an_image_that_is_not_ours() {
    const SPIN: &[u8] = b"\xeb\xfe";
    boot_sector(PASSING_KTAP, SPIN, &["--timeout", "60"])
        .exits(0)
        .test("a")
        .is("passed");
    boot_sector("KTAP version 1\n1..1\n", SPIN, &["--timeout", "1"])
        .exits(1)
        .test("#1")
        .is("timed-out");
}

#[test]
fn a_triple_fault_after_the_results_fails_unless_it_is_the_way_to_exit() {
    boot_sector(PASSING_KTAP, TRIPLE_FAULT, &[])
        .exits(1)
        .test("(run)")
        .says("reset after the results");
    boot_sector(PASSING_KTAP, TRIPLE_FAULT, &["--allow-reset"]).exits(0);
    let announced = format!("{PASSING_KTAP}reboot: Restarting system\n");
    boot_sector(&announced, TRIPLE_FAULT, &[]).exits(0);
}

/// Waits until the clock's seconds have changed four times, prints the second text, and resets.
fn print_late() -> Vec<u8> {
    let wait = b"\x80\x3c\x00\x74\x13\xb9\x04\x00\xe6\x70\xe4\x71\x88\xc3\xe4\x71\x38\xc3\x74\xfa\xe2\xf4\xeb\xe0";
    [wait, TRIPLE_FAULT].concat()
}

#[test]
fn run_waits_for_a_slow_first_user_mode_test() {
    let text = "[ OK ] TEST: === 1 tests passed, 0 failed ===\n\0[FAIL] UTEST: slow.exe: FAIL\n";
    boot_sector(text, &print_late(), &["--timeout", "120", "--allow-reset"])
        .exits(1)
        .test("slow.exe")
        .is("failed");
}

#[test]
fn run_sees_a_late_panic_within_the_linger_time() {
    let code = print_late();
    let text = format!("{PASSING_KTAP}\0Kernel panic - not syncing: too late\n");
    boot_sector(&text, &code, &["--linger", "0.1"]).exits(0);
    boot_sector(&text, &code, &["--linger", "120", "--allow-reset"])
        .exits(1)
        .says("too late");
}

#[test]
fn a_watchdog_test_may_reset_the_machine_if_that_is_expected() {
    // Counts its boots in a byte of the CMOS. The first resets, and the second prints the rest.
    let reset_once = [
        b"\xb0\x48\xe6\x70\xe4\x71\x40\xe6\x71\x3c\x02\x74\xe8\x77\xfe",
        TRIPLE_FAULT,
    ]
    .concat();
    let text =
        "Running TESTSUITE dog\nSTART - bite\n\0 PASS - bite\nPROJECT EXECUTION SUCCESSFUL\n";
    let flags = ["--expect-reboot", "--linger", "0.1", "--timeout", "60"];
    boot_sector(text, &reset_once, &flags)
        .exits(0)
        .test("dog.bite")
        .is("passed");
    boot_sector(text, &reset_once, &[])
        .exits(1)
        .test("dog.bite")
        .is("crashed");
}

#[test]
fn what_a_board_prints_while_it_is_flashed_is_not_the_verdict() {
    use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
    let board = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    unlockpt(&board).unwrap();
    let port = ptsname(&board, Vec::new()).unwrap().into_string().unwrap();
    let mut board = fs::File::from(board);
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name);
    fs::write(file("firmware"), "new").unwrap();
    let flash =
        "touch flashing; until [ -e printed ]; do sleep 0.05; done; sleep 0.3; touch flashed";
    let mut agent = kharness();
    agent
        .current_dir(&folder)
        .args(["run", "firmware", "--linger", "0.1"]);
    agent.args(["--serial-port", &port, "--flash-command", flash]);
    let run = std::thread::scope(|scope| {
        let run = scope.spawn(|| Run::reported(&mut agent));
        support::eventually("flashing begins", || file("flashing").exists());
        board
            .write_all(b"KTAP version 1\n1..1\nok 1 old\n")
            .unwrap();
        fs::write(file("printed"), "").unwrap();
        support::eventually("flashing ends", || file("flashed").exists());
        // The new firmware boots again and again, since its first lines may be dropped too.
        while !run.is_finished() {
            std::thread::sleep(std::time::Duration::from_secs(1));
            _ = board.write_all(b"KTAP version 1\n1..1\nnot ok 1 new\n");
        }
        run.join().unwrap()
    });
    run.exits(1).test("new").is("failed");
    assert!(run.tests().all(|test| test.name() != "old"), "{run}");
}
