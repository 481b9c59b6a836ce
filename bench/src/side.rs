//! One contestant in a workload: the commands to time, and the proof that they did the work.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::memory::Peaks;

/// How the last command of a side ended.
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
}

type Verify = Box<dyn Fn(&Ended) -> Result<()>>;

/// Commands that are timed together.
pub struct Side {
    pub label: &'static str,
    prepare: Box<dyn FnMut() -> Result<()>>,
    commands: Vec<Command>,
    verify: Verify,
}

impl Side {
    /// Times `command`. A run that `verify` rejects breaks the workload.
    pub fn new(
        label: &'static str,
        command: Command,
        verify: impl Fn(&Ended) -> Result<()> + 'static,
    ) -> Self {
        Self {
            label,
            prepare: Box::new(|| Ok(())),
            commands: vec![command],
            verify: Box::new(verify),
        }
    }

    /// Times `command`, which must exit with `code`.
    pub fn exiting(label: &'static str, command: Command, code: i32) -> Self {
        Self::new(label, command, move |ended| {
            ensure!(ended.code == Some(code), "it exited with {:?}", ended.code);
            Ok(())
        })
    }

    pub fn labelled(self, label: &'static str) -> Self {
        Self { label, ..self }
    }

    /// Also times `command`, which runs first and must succeed.
    pub fn after(mut self, command: Command) -> Self {
        self.commands.insert(0, command);
        self
    }

    /// Calls `prepare` before each run, off the clock.
    pub fn prepared_by(mut self, prepare: impl FnMut() -> Result<()> + 'static) -> Self {
        self.prepare = Box::new(prepare);
        self
    }

    /// Runs once. Watching memory for `peaks` costs time, so such a run's time is not to be used.
    pub fn run(&mut self, mut peaks: Option<&mut Peaks>) -> Result<Duration> {
        (self.prepare)()?;
        // Files, so that no reader of a pipe competes for a core.
        let (mut stdout, mut stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let (mut code, mut time) = (Some(0), Duration::ZERO);
        for command in &mut self.commands {
            if code != Some(0) {
                break;
            }
            command.stdin(Stdio::null());
            command
                .stdout(stdout.try_clone()?)
                .stderr(stderr.try_clone()?);
            let start = Instant::now();
            let child = command.spawn();
            let mut child = child.with_context(|| format!("cannot start {command:?}"))?;
            if let Some(peaks) = &mut peaks {
                peaks.watch(&mut child)?;
            }
            code = child.wait()?.code();
            time += start.elapsed();
        }
        let ended = Ended {
            code,
            stdout: text_of(&mut stdout)?,
        };
        let stderr = text_of(&mut stderr)?;
        (self.verify)(&ended).with_context(|| {
            let (stdout, stderr) = (last_lines(&ended.stdout), last_lines(&stderr));
            format!("{:?}\n{stdout}\n{stderr}\n{}", self.commands, self.label)
        })?;
        Ok(time)
    }
}

/// Runs a step of the preparation, which shows its own progress.
pub fn succeed(command: &mut Command) -> Result<()> {
    let status = command.status();
    let status = status.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

fn text_of(file: &mut std::fs::File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn last_lines(text: &str) -> &str {
    let start = text.rmatch_indices('\n').nth(15);
    text[start.map_or(0, |(at, _)| at)..].trim()
}
