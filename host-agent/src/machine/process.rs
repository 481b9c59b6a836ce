//! A simulator, or any other program on the host, as a machine: its output is the console.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{Machine, Reading, Stop};
use crate::error::{Error, Result};
use crate::os::{self, Capture, Child, Exit};

impl From<os::Reading> for Reading {
    fn from(reading: os::Reading) -> Self {
        match reading {
            os::Reading::Bytes(count) => Self::Bytes(count),
            os::Reading::Quiet => Self::Quiet,
            os::Reading::Ended(Exit::Code(code)) => Self::Stopped(Stop::Exited(code)),
            os::Reading::Ended(Exit::Signal(signal)) => Self::Stopped(Stop::Killed(signal)),
        }
    }
}

/// A simulator, or any other program, as a [`Machine`]. It reads our standard input.
#[derive(Debug)]
pub struct Process {
    /// The program, then its arguments. It is never empty.
    command: Vec<OsString>,
    child: Option<Child>,
}

impl Process {
    /// A machine that has not started yet, from a program and its arguments.
    pub fn new(command: Vec<OsString>) -> Self {
        Self {
            command,
            child: None,
        }
    }
}

impl Machine for Process {
    fn start(&mut self, _request: &[u8]) -> Result<()> {
        self.reset()
    }

    fn reset(&mut self) -> Result<()> {
        self.child = None;
        let mut command = Command::new(&self.command[0]);
        crate::bazel::hide_from(command.args(&self.command[1..]));
        // Outside the terminal's own process group, a read of it would suspend the program.
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        let child = Child::spawn(command, Capture::Merged).map_err(|error| {
            Error::cannot_run(
                format!("cannot start {}: {error}", self.command[0].display()),
                "name a program that this host can execute, by its path if it is not in PATH",
            )
        })?;
        self.child = Some(child);
        Ok(())
    }

    fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<Reading> {
        let Some(child) = &mut self.child else {
            return Ok(Reading::Stopped(Stop::PoweredOff));
        };
        child
            .read(buffer, timeout)
            .map(Reading::from)
            .map_err(|error| {
                let cause = format!("cannot read from {}: {error}", self.command[0].display());
                Error::cannot_run(cause, "run it by itself to see what it does")
            })
    }

    fn write(&mut self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }
}
