//! A run that is ended from outside, or stopped for a debugger.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Run, clean_command, example, expect_gone, kharness, line_of, trials};

/// The agent, in a test that never ends.
struct Waiting {
    agent: Child,
    stdout: BufReader<ChildStdout>,
    qemu: Pid,
    folder: tempfile::TempDir,
}

impl Waiting {
    fn start(category: &str, first_words: &str, filter: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = kharness();
        command.arg("run").arg(trials()).args([
            "--nocapture",
            "--timeout=600",
            "--category",
            category,
            filter,
        ]);
        command.arg("--json").arg(folder.path().join("report.json"));
        let mut agent = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut stdout = BufReader::new(agent.stdout.take().unwrap());
        assert!(
            stdout
                .by_ref()
                .lines()
                .any(|line| line.unwrap().contains(first_words))
        );
        let threads = std::fs::read_dir(format!("/proc/{}/task", agent.id())).unwrap();
        let children =
            threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("children")));
        let qemu = children
            .collect::<Result<String, _>>()
            .unwrap()
            .trim()
            .parse()
            .unwrap();
        let qemu = Pid::from_raw(qemu).unwrap();
        Self {
            agent,
            stdout,
            qemu,
            folder,
        }
    }

    fn endless() -> Self {
        Self::start("endless", "waiting", "")
    }

    fn finish(mut self) -> Run {
        let mut stdout = Vec::new();
        self.stdout.read_to_end(&mut stdout).unwrap();
        let output = std::process::Output {
            stdout,
            ..self.agent.wait_with_output().unwrap()
        };
        expect_gone(self.qemu);
        Run::from(output).with_report(&self.folder.path().join("report.json"))
    }
}

#[test]
fn an_interrupt_reports_what_ran_and_leaves_no_qemu() {
    for signal in [Signal::INT, Signal::TERM] {
        let waiting = Waiting::start("endless,flaky", "waiting", "");
        kill_process(Pid::from_child(&waiting.agent), signal).unwrap();
        let run = waiting.finish();
        run.exits(1)
            .says("=== 9 tests passed")
            .test("breaker")
            .is("passed");
        run.test("comes_after_the_wait")
            .is("not-run")
            .says("interrupted");
        assert_eq!(run.test("waits_for_ever").is("not-run").log(), "waiting\n");
    }
}

#[test]
fn an_interrupt_during_repeats_counts_the_runs_so_far() {
    let mut agent = kharness();
    agent.arg("run").arg(example());
    agent.args(["logs_can_be_checked", "--repeat=9000000", "--nocapture"]);
    let mut agent = agent.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(agent.stdout.take().unwrap()).lines();
    lines.nth(1000).unwrap().unwrap();
    kill_process(Pid::from_child(&agent), Signal::INT).unwrap();
    let said = Vec::from_iter(lines.map(Result::unwrap)).join("\n");
    assert_eq!(agent.wait().unwrap().code(), Some(1));
    assert!(said.contains("did not fail") && !said.contains("it failed"));
}

#[test]
fn sigkill_leaves_no_qemu() {
    let mut waiting = Waiting::endless();
    waiting.agent.kill().unwrap();
    assert_eq!(waiting.finish().code, None);
}

#[test]
fn a_closed_pipe_ends_the_run_and_leaves_no_qemu() {
    for (category, first_words, filter) in [
        ("hangs", "still here", "chatters"),
        ("endless", "waiting", ""),
    ] {
        let Waiting {
            mut agent,
            stdout,
            qemu,
            ..
        } = Waiting::start(category, first_words, filter);
        drop(stdout);
        expect_gone(qemu);
        assert!(!agent.wait().unwrap().success());
    }
}

#[test]
fn a_qemu_that_is_killed_fails_the_running_test() {
    for (signal, why) in [
        (Signal::KILL, "killed by signal 9"),
        (Signal::TERM, "killed by signal 15"),
    ] {
        let waiting = Waiting::endless();
        kill_process(waiting.qemu, signal).unwrap();
        let run = waiting.finish();
        run.exits(1).test("waits_for_ever").is("crashed").says(why);
        run.test("comes_after_the_wait").is("passed");
    }
}

#[test]
fn gdb_finds_the_kernel_at_the_tests_first_line() {
    let mut command = kharness();
    command.arg("run").arg(trials()).args([
        "--exact",
        "flaky::breaker",
        "--gdb",
        "--timeout=0.001",
    ]);
    let mut agent = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut notices = BufReader::new(agent.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let attach = notices
        .find_map(|line| Some(line.split_once("attach with: ")?.1.to_owned()))
        .unwrap();

    let socket = attach.rsplit(' ').next().unwrap().trim_end_matches('\'');
    let folder = Path::new(socket).parent().unwrap().metadata().unwrap();
    assert_eq!(folder.permissions().mode() & 0o777, 0o700);
    let script = format!("{attach} -batch -ex 'info line *$pc' -ex detach");
    let line = line_of("kernel-example/trials/src/flaky.rs", "fn breaker");
    Run::of(clean_command("sh").args(["-c", &script]))
        .says(&format!("Line {line} of \"trials/src/flaky.rs\""));
    Run::from(agent.wait_with_output().unwrap()).exits(0);
}
