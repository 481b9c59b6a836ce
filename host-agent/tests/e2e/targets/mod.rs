//! System tests and their targets. Every container, VM and SSH server here is the test's own.

mod board;
mod devices;
mod docker;
mod flags;
mod linux;
mod remote_kernel;
mod runner;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Run, clean_command, eventually, signal};

/// `cargo VERB..` for the programs in system-tests/, with the features that we were built with.
fn cargo(verb: &[&str]) -> Command {
    let mut cargo = clean_command("cargo");
    cargo.args(verb);
    cargo.args(["--workspace", "--features=kharness/enabled"]);
    cargo
}

/// The path of a program in system-tests/.
fn program(name: &str) -> PathBuf {
    static BUILT: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(|| {
        let names = ["conformance", "custom_target", "example_kernel", "trials"];
        let mut build = cargo(&[
            "test",
            "--no-run",
            "--message-format=json-render-diagnostics",
        ]);
        let built = succeed(build.args(names.map(|name| format!("--test={name}"))));
        let messages = built
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        let program = |message: Value| {
            let name = message["target"]["name"].as_str()?.to_owned();
            Some((name, message["executable"].as_str()?.into()))
        };
        messages.filter_map(program).collect()
    });
    BUILT[name].clone()
}

/// Runs a command that has to succeed, and gives its standard output.
#[track_caller]
fn succeed(command: &mut Command) -> String {
    Run::of(command).exits(0).stdout.clone()
}

/// Checks a command's exit code and that it prints each of `parts`, and gives all that it printed.
#[track_caller]
fn expect(command: &mut Command, code: i32, parts: &[&str]) -> String {
    check(command.output().unwrap(), code, parts)
}

#[track_caller]
fn check(output: Output, code: i32, parts: &[&str]) -> String {
    let run = Run::from(output);
    parts
        .iter()
        .fold(run.exits(code), |run, part| run.says(part));
    run.stdout + &run.stderr
}

/// Starts a program, and returns once it has printed a line with `text`.
fn start_until(command: &mut Command, text: &str) -> Child {
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    if !lines.any(|line| line.unwrap().contains(text)) {
        panic!(
            "no {text:?}:\n{}",
            Run::from(child.wait_with_output().unwrap())
        );
    }
    child
}

/// A folder to work in, with a temporary folder of its own that has to be empty in the end.
struct Workdir(TempDir);

impl Workdir {
    fn new() -> Self {
        let workdir = Self(TempDir::with_prefix("a folder, 100% ").unwrap());
        std::fs::create_dir(workdir.path("tmp")).unwrap();
        workdir.write("kharness.toml", "");
        workdir
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = clean_command(program);
        command
            .args(args)
            .current_dir(&self.0)
            .env("TMPDIR", self.path("tmp"));
        command
            .env_remove("RUST_BACKTRACE")
            .env_remove("SSH_AUTH_SOCK");
        command
    }

    fn kharness(&self, args: &[&str]) -> Command {
        self.command(env!("CARGO_BIN_EXE_kharness"), args)
    }

    /// `kharness target script`.
    fn script(&self, flags: &[&str], lines: &str) -> Command {
        let mut script = tempfile::tempfile().unwrap();
        script.write_all(lines.as_bytes()).unwrap();
        std::io::Seek::rewind(&mut script).unwrap();
        let mut command = self.kharness(&[&["target"], flags, &["script"]].concat());
        command.stdin(script);
        command
    }

    /// A program of system-tests/.
    fn tests(&self, name: &str, args: &[&str]) -> Command {
        self.command(program(name), args)
    }

    /// Each test of a JSON report, by its name.
    fn report(&self, name: &str) -> HashMap<String, Value> {
        let report: Value = serde_json::from_str(&self.read(name)).unwrap();
        let tests = report["tests"].as_array().unwrap().iter();
        tests
            .map(|test| (test["name"].as_str().unwrap().to_owned(), test.clone()))
            .collect()
    }

    /// Checks that no temporary file is left, and no process that was started from here.
    #[track_caller]
    fn assert_tidy(&self) {
        let left: Vec<_> = std::fs::read_dir(self.path("tmp")).unwrap().collect();
        assert!(left.is_empty(), "{left:?}");
        assert_eq!(self.processes(), Vec::<String>::new());
    }

    fn processes(&self) -> Vec<String> {
        let mark = format!("TMPDIR={}\0", self.path("tmp").display());
        let read = |path: PathBuf| {
            String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
        };
        let processes = std::fs::read_dir("/proc")
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let ours = processes.filter(|process| read(process.join("environ")).contains(&mark));
        ours.map(|process| read(process.join("cmdline"))).collect()
    }
}

/// A QEMU that a test has started. It is killed when this is dropped.
struct Emulator(std::process::Child);

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
