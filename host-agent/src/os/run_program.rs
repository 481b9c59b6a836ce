//! Runs a program on this machine to its end, such as `docker`, `ssh` or a flash tool.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use super::{Capture, Child, Deadline};
use crate::clipped::Clipped;
use crate::error::{Error, Result};

/// The most that is collected from each stream.
const LIMIT: usize = 64 << 20;

/// Where a command's output goes.
pub struct Streams<'a> {
    /// Its standard output.
    pub stdout: &'a mut dyn Write,
    /// Its standard error.
    pub stderr: &'a mut dyn Write,
}

/// Starts a program for [`Child::relay`]. A daemon that it leaves behind lives on.
pub fn start_program(command: &mut Command) -> Result<Child> {
    command.stdin(Stdio::piped()).stderr(Stdio::piped());
    let spawned = Child::spawn(&mut *command, Capture::Stdout);
    let mut child = spawned.map_err(|error| start_error(command.get_program(), &error))?;
    child.spares_descendants = true;
    Ok(child)
}

/// Runs a local program to its end, and ends it at the deadline. For backends that drive a tool.
pub fn run_program(
    command: &mut Command,
    input: &mut dyn Read,
    mut streams: Streams,
    deadline: Deadline,
) -> Result<i32> {
    let mut child = start_program(command)?;
    loop {
        let wait = deadline.tick(command.get_program().display())?;
        if let Some(code) = child
            .relay(input, &mut streams, wait)
            .map_err(transfer_error)?
        {
            return Ok(code);
        }
    }
}

/// Runs a local program and collects what it prints.
pub fn output_of(command: &mut Command, deadline: Deadline) -> Result<Output> {
    Output::collect(|streams| run_program(command, &mut io::empty(), streams, deadline))
}

/// The first line that `program` prints for `flag`.
pub fn version_of(program: &OsStr, flag: &str) -> Result<String> {
    let output = output_of(Command::new(program).arg(flag), Deadline::never())?;
    if output.code != 0 {
        let cause = format!("{} exited with code {}", program.display(), output.code);
        return Err(Error::cannot_run(cause, "install it again"));
    }
    let text = output.text() + &output.stderr_text();
    Ok(text.lines().next().unwrap_or_default().to_owned())
}

/// The error for a program that could not be started.
pub fn start_error(program: &OsStr, error: &io::Error) -> Error {
    let cause = format!("cannot start {}: {error}", program.display());
    Error::cannot_run(cause, "install it, or put it on PATH")
}

/// The error for bytes that could not be read or stored on this side.
pub fn transfer_error(error: io::Error) -> Error {
    Error::cannot_run(
        format!("cannot pass the data on: {error}"),
        "check the local file and the free space; send large output to a file and download that",
    )
}

/// The exit code and output of a command that has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// Its exit code: 128 + N after signal N, and 127 if there is no such command.
    pub code: i32,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Output {
    /// Standard output as text. Invalid UTF-8 becomes U+FFFD.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Standard error as text, without the space around it.
    pub fn stderr_text(&self) -> String {
        String::from_utf8_lossy(&self.stderr).trim().to_owned()
    }

    /// Standard output as text, or an error unless the exit code is 0.
    pub fn success(&self) -> Result<String> {
        if self.code == 0 {
            return Ok(self.text());
        }
        let cause = format!("the command exited with code {}", self.code);
        let help = "read `code` in place of `success()` if it may fail";
        Err(Error::cannot_run(cause, help).with_detail(&self.stderr_text()))
    }

    /// Standard output and then standard error, cut to a length that a log can hold.
    pub(crate) fn clipped_text(&self) -> String {
        let mut text = Clipped::default();
        text.push(&self.stdout);
        text.push(&self.stderr);
        text.take()
    }

    pub(crate) fn collect(run: impl FnOnce(Streams) -> Result<i32>) -> Result<Self> {
        let mut output = Self::default();
        output.fill(run)?;
        Ok(output)
    }

    /// Like `collect`, but what came before an error is kept.
    pub(crate) fn fill(&mut self, run: impl FnOnce(Streams) -> Result<i32>) -> Result<()> {
        self.code = run(Streams {
            stdout: &mut Limited(&mut self.stdout),
            stderr: &mut Limited(&mut self.stderr),
        })?;
        Ok(())
    }
}

struct Limited<'a>(&'a mut Vec<u8>);

impl Write for Limited<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > LIMIT {
            let why = format!("the command printed over {} MiB", LIMIT >> 20);
            return Err(io::Error::other(why));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn shell(script: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]);
        shell
    }

    fn deadline() -> Deadline {
        Deadline::after(Duration::from_secs(120))
    }

    #[test]
    fn more_than_a_pipe_holds_goes_in_and_comes_out_of_each_stream() {
        let input = Vec::from_iter((0..1_000_000u32).map(|n| (n % 251) as u8));
        let mut tee = shell("tee /dev/stderr; kill -TERM $$");
        let run = |streams: Streams| run_program(&mut tee, &mut &input[..], streams, deadline());
        let output = Output::collect(run).unwrap();
        assert_eq!(output.code, 128 + 15);
        assert!(output.stdout == input && output.stderr == input);
    }

    #[test]
    fn a_daemon_that_keeps_the_pipes_open_is_neither_awaited_nor_killed() {
        let folder = tempfile::tempdir().unwrap();
        let script = "(for _ in $(seq 6000); do [ -e ping ] && break; sleep 0.02; done; : >pong) &";
        let output = output_of(shell(script).current_dir(&folder), deadline());
        assert_eq!(output.unwrap().code, 0);
        let pong = folder.path().join("pong");
        assert!(!pong.exists());
        std::fs::write(folder.path().join("ping"), "").unwrap();
        (deadline().wait_for("the daemon", || Ok(pong.exists()))).unwrap();
    }

    #[test]
    fn a_program_that_is_given_up_takes_its_descendants_along() {
        // Each of them inherits the writing end, so the pipe ends only when all are dead.
        let (reader, writer) = io::pipe().unwrap();
        let mut command = shell("sleep 600 & echo started; wait");
        crate::os::give_fd(&mut command, writer);
        // A full buffer refuses the first byte.
        let (stdout, stderr) = (&mut &mut [0u8; 0][..], &mut io::sink());
        let streams = Streams { stdout, stderr };
        run_program(&mut command, &mut io::empty(), streams, deadline()).unwrap_err();
        drop(command);
        assert!(crate::os::wait_to_read(&reader, Duration::from_secs(120)).unwrap());
    }
}
