//! A board on a serial port, and an emulator that a command starts.

use super::board::{Board, QEMU};
use super::remote_kernel::workdir_with_kernel;
use super::{Workdir, expect};
use crate::support::{Run, example, trials};

fn run(workdir: &Workdir, args: &[&str]) -> Run {
    let mut run = workdir.kharness(&["run", "--config=kharness.toml", "--timeout-scale=3"]);
    Run::reported(run.arg(example()).args(args))
}

/// Some of these panic, so the kernel is reset on the way.
const TESTS: [&str; 2] = ["tour::", "ob::"];

#[track_caller]
fn assert_verdicts_are_qemus(run: &Run) {
    let verdicts = |run: &Run| {
        let verdicts = run
            .tests()
            .map(|test| format!("{} {}", test.name(), test.status()));
        verdicts.collect::<std::collections::BTreeSet<_>>()
    };
    run.exits(0).test("a_panic_can_be_expected").is("passed");
    assert_eq!(verdicts(run), verdicts(&self::run(&Workdir::new(), &TESTS)));
}

#[test]
fn a_kernels_tests_run_on_a_noisy_line_with_a_reset_after_a_crash() {
    let (workdir, before) = (Workdir::new(), std::fs::read(example()).unwrap());
    let board = Board::connect(&workdir);
    let run = run(&workdir, &[TESTS[0], TESTS[1], "--repeat=3"]);
    let history = board.disconnect();
    assert_verdicts_are_qemus(&run);
    assert!(
        history.resets > 3 && history.damaged_bytes > 0,
        "{history:?}"
    );
    assert_eq!(workdir.read("flashes"), "flashed\n");
    assert!(std::fs::read(example()).unwrap() == before);
    workdir.assert_tidy();
}

#[test]
fn a_crash_on_a_board_is_pinned_on_its_test() {
    let workdir = Workdir::new();
    let board = Board::connect(&workdir);
    let mut run = workdir.kharness(&["run", "--config=kharness.toml", "--timeout=3", "--exact"]);
    let verdicts = [
        ("panics", "panicked"),
        ("page_fault", "crashed"),
        // It prints nothing, and a board cannot say that it has stopped.
        ("triple_fault", "timed-out"),
        ("gets_a_fresh_kernel", "passed"),
    ];
    let run = Run::reported(
        run.arg(trials())
            .args(verdicts.map(|(test, _)| format!("crashes::{test}"))),
    );
    board.disconnect();
    for (test, status) in verdicts {
        run.exits(1).test(test).is(status);
    }
}

#[test]
fn a_board_conforms() {
    let workdir = workdir_with_kernel();
    let board = Board::connect(&workdir);
    let conformance = Run::of(&mut workdir.tests("conformance", &[]));
    let history = board.disconnect();
    conformance.exits(0).says("8 tests passed, 0 failed");
    assert!(
        history.resets > 8 && history.damaged_bytes > 0,
        "{history:?}"
    );
    workdir.assert_tidy();
}

#[test]
fn a_command_runs_a_kernels_tests_and_conforms() {
    let workdir = workdir_with_kernel();
    let device = format!(
        "\n[device]\nmachine_command = 'echo start >>life; {QEMU} \"$KHARNESS_IMAGE\"'\n\
         stop_command = 'echo stop >>life'"
    );
    workdir.write("kharness.toml", workdir.read("kharness.toml") + &device);
    assert_verdicts_are_qemus(&run(&workdir, &TESTS));
    expect(
        &mut workdir.tests("conformance", &[]),
        0,
        &["8 tests passed, 0 failed"],
    );
    assert_eq!(
        workdir.read("life").replace("start\nstop\n", "."),
        ".".repeat(workdir.read("life").len() / 11)
    );
    workdir.assert_tidy();
}

#[test]
fn a_console_that_is_not_ours_is_judged_on_a_device_too() {
    let workdir = Workdir::new();
    for (result, code) in [("ok", 0), ("not ok", 1)] {
        workdir.write(
            "firmware",
            format!("KTAP version 1\n1..1\n{result} 1 only\n"),
        );
        let mut run = workdir.kharness(&[
            "run",
            "firmware",
            "--machine-command=cat \"$KHARNESS_IMAGE\"",
        ]);
        expect(&mut run, code, &["only"]);
    }
}

#[test]
fn a_device_that_cannot_work_is_named_and_its_commands_are_not_shown() {
    let workdir = Workdir::new();
    run(&workdir, &["--serial-port=port"])
        .exits(2)
        .says("no flash command");
    for (port, why) in [
        ("missing", "No such file"),
        ("kharness.toml", "Inappropriate ioctl"),
    ] {
        run(&workdir, &["--flash-command=:", "--serial-port", port])
            .exits(3)
            .says(port)
            .says(why);
    }
    run(&workdir, &["--machine-command=no-such-emulator"])
        .exits(3)
        .says("no-such-emulator");
    run(&workdir, &["--machine-command=:", "--gdb"])
        .exits(2)
        .says("--gdb cannot work");
    let flash = run(
        &workdir,
        &[
            "--machine-command=:",
            "--flash-command=echo no probe; false hunter2",
        ],
    );
    flash
        .exits(3)
        .says("flash_command exited with code 1")
        .says("no probe");
    assert!(!format!("{flash}{}", flash.report).contains("hunter2"));
    workdir.assert_tidy();
}
