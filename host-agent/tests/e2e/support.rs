//! Builds test images, runs the agent on them, and reads what it reported.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    let agent = Path::new(env!("CARGO_MANIFEST_DIR"));
    agent.parent().unwrap().join(path)
}

/// A program that none of the settings of whoever runs these tests reach.
pub fn clean_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let ours = [
            "KHARNESS_",
            "GITHUB_ACTIONS",
            "NEXTEST",
            "CARGO_MANIFEST_",
            "CARGO_PKG_",
        ];
        let cargos = [
            "RUSTFLAGS",
            "CARGO_ENCODED_RUSTFLAGS",
            "CARGO_TARGET_DIR",
            "CARGO_BUILD_TARGET",
        ];
        if ours
            .iter()
            .chain(&cargos)
            .any(|prefix| text.starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null()).current_dir(checkout(""));
    command
}

/// The agent, in the checkout's folder.
pub fn kharness() -> Command {
    clean_command(env!("CARGO_BIN_EXE_kharness"))
}

/// Builds a test image of the example kernel's workspace.
pub fn image(package: &str, binary: &str) -> PathBuf {
    let mut cargo = clean_command("cargo");
    cargo.current_dir(checkout("kernel-example"));
    cargo.args(["build", "--quiet", "--release", "--features", "tests"]);
    cargo.args(["--package", package, "--bin", binary]);
    Run::of(&mut cargo).exits(0);
    checkout("kernel-example/target/x86_64-unknown-none/release").join(binary)
}

/// The example kernel with its own tests.
pub fn example() -> PathBuf {
    image("kernel-example", "kernel-example")
}

/// How a guest's exit with the success code is reported. From version 9.1 on QEMU treats that as a
/// power-off, and keeps the code to itself.
pub fn exit_words() -> &'static str {
    let banner = Run::of(clean_command("qemu-system-x86_64").arg("--version")).stdout;
    let numbers = banner
        .split([' ', '.'])
        .filter_map(|word| word.parse().ok());
    match Vec::<u32>::from_iter(numbers) >= vec![9, 1] {
        true => "the machine powered off",
        false => "the machine exited with code 33",
    }
}

/// The number of the one line of a file in the checkout that holds `marker`.
pub fn line_of(file: &str, marker: &str) -> u64 {
    let text = std::fs::read_to_string(checkout(file)).unwrap();
    let lines = (1..).zip(text.lines());
    let found = Vec::from_iter(lines.filter(|(_, line)| line.contains(marker)));
    assert_eq!(found.len(), 1, "{marker:?} in {file}: {found:?}");
    found[0].0
}

/// Runs `kharness run` with a JSON report.
pub fn run(image: &Path, arguments: &[&str]) -> Run {
    Run::reported(kharness().arg("run").arg(image).args(arguments))
}

/// What a command did. Each check that fails shows all of its output.
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The JSON report, or null.
    pub report: Value,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
            report: Value::Null,
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            code,
            stdout,
            stderr,
            ..
        } = self;
        write!(f, "exit {code:?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// Runs the agent, and reads the JSON report that it is asked for by the environment.
    pub fn reported(command: &mut Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.json");
        Self::of(command.env("KHARNESS_JSON", &path)).with_report(&path)
    }

    pub fn with_report(self, path: &Path) -> Self {
        let report = std::fs::read(path).map(|text| serde_json::from_slice(&text).unwrap());
        let report = report.unwrap_or_default();
        Self { report, ..self }
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Checks that standard output or standard error holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "no {text:?} in: {self}");
        self
    }

    /// Every entry of the report.
    pub fn tests(&self) -> impl Iterator<Item = Reported<'_>> {
        let entries = self.report["tests"].as_array().into_iter().flatten();
        entries.map(|json| Reported { json, run: self })
    }

    /// The one entry whose name is `name` or ends in `::name`.
    #[track_caller]
    pub fn test(&self, name: &str) -> Reported<'_> {
        let ending = format!("::{name}");
        let named = |test: &Reported| test.name() == name || test.name().ends_with(&ending);
        let mut found = Vec::from_iter(self.tests().filter(named));
        assert_eq!(found.len(), 1, "entries named {name}: {self}");
        found.remove(0)
    }
}

/// One test in a JSON report.
pub struct Reported<'a> {
    pub json: &'a Value,
    run: &'a Run,
}

impl<'a> Reported<'a> {
    pub fn name(&self) -> &'a str {
        self.json["name"].as_str().unwrap()
    }

    pub fn status(&self) -> &'a str {
        self.json["status"].as_str().unwrap()
    }

    pub fn log(&self) -> &'a str {
        self.json["log"].as_str().unwrap_or_default()
    }

    /// Its findings, each after its `file:line` if it has one.
    pub fn findings(&self) -> String {
        let findings = self.json["findings"].as_array().into_iter().flatten();
        let text = |finding: &Value| {
            let message = finding["message"].as_str().unwrap();
            match finding["file"].as_str() {
                Some(file) => format!("{file}:{}: {message}\n", finding["line"]),
                None => format!("{message}\n"),
            }
        };
        findings.map(text).collect()
    }

    #[track_caller]
    pub fn is(&self, status: &str) -> &Self {
        assert_eq!(self.status(), status, "{}: {}", self.name(), self.run);
        self
    }

    /// Checks that its findings hold `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        let findings = self.findings();
        assert!(
            findings.contains(text),
            "no {text:?} for {}:\n{findings}",
            self.name()
        );
        self
    }

    /// Checks that its findings name the line of `file` that holds `marker`.
    #[track_caller]
    pub fn points_at(&self, file: &str, marker: &str) -> &Self {
        let (place, findings) = (format!("{file}:{}", line_of(file, marker)), self.findings());
        let named = [":", "\n"]
            .iter()
            .any(|end| findings.contains(&format!("{place}{end}")));
        assert!(named, "no {place} for {}:\n{findings}", self.name());
        self
    }
}

/// The image whose tests go wrong on purpose.
pub fn trials() -> PathBuf {
    image("trials", "trials")
}

/// Runs one category of [`trials`].
pub fn trial(category: &str, arguments: &[&str]) -> Run {
    run(&trials(), &[&["--category", category], arguments].concat())
}

/// Waits until `is_true`, for as long as a loaded machine may need.
#[track_caller]
pub fn eventually(what: &str, mut is_true: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_true() {
        assert!(
            began.elapsed() < Duration::from_secs(180),
            "never true: {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Waits for a process to die. One that nobody reaps stays as a zombie.
#[track_caller]
pub fn expect_gone(process: impl fmt::Display) {
    eventually(&format!("process {process} is gone"), || {
        let status = std::fs::read_to_string(format!("/proc/{process}/status"));
        status.map_or(true, |status| status.contains("zombie"))
    });
}

/// Sends a signal to a program that the test started.
pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}
