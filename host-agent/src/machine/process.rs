//! A program on the host whose output is a console. Neither it nor its children outlive us.

use std::ffi::OsString;
use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};

use super::{Machine, Reading, Stop};
use crate::error::{Error, Result};
use crate::os::{self, ProcessGroup};

/// How often we ask whether the program has ended, if its children keep the console open.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How long those children may go on writing.
const AFTERGLOW: Duration = Duration::from_millis(200);

/// What a [`Child`]'s console is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// Standard output. Standard error goes where the command says.
    Stdout,
    /// Standard output and standard error, in the order written.
    Merged,
}

/// A running program in a process group of its own, which ends when this is dropped.
#[derive(Debug)]
pub struct Child {
    process: std::process::Child,
    group: Option<ProcessGroup>,
    console: Option<PipeReader>,
    input: Option<ChildStdin>,
    unsent: Vec<u8>,
    next_look: Instant,
    ended_at: Option<Instant>,
    /// How it ended, and how many bytes were then still to be read.
    stopped: Option<(Stop, u64)>,
}

impl Child {
    /// Starts `command`, tied to this thread. [`Self::write`] needs its standard input piped.
    pub fn spawn(mut command: Command, output: Output) -> io::Result<Self> {
        let (console, writer) = io::pipe()?;
        if output == Output::Merged {
            command.stderr(writer.try_clone()?);
        }
        let mut process = os::tie_to_this_thread(command.stdout(writer)).spawn()?;
        let mut child = Self {
            input: process.stdin.take(),
            process,
            group: None,
            console: Some(console),
            unsent: Vec::new(),
            next_look: Instant::now() + LOOK_EVERY,
            ended_at: None,
            stopped: None,
        };
        child.group = Some(ProcessGroup::led_by(&child.process)?);
        if let Some(input) = &child.input {
            rustix::io::ioctl_fionbio(input, true)?;
        }
        Ok(child)
    }

    /// Sends bytes to the program without waiting. What it cannot take yet goes during reads.
    pub fn write(&mut self, bytes: &[u8]) {
        let Some(input) = &mut self.input else { return };
        self.unsent.extend_from_slice(bytes);
        match input.write(&self.unsent) {
            Ok(sent) => drop(self.unsent.drain(..sent)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => (self.input, self.unsent) = (None, Vec::new()),
        }
    }

    /// Waits up to `timeout` for console bytes. A signal cuts the wait short.
    pub fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> io::Result<Reading> {
        let began = Instant::now();
        let mut pause = Duration::from_micros(50);
        loop {
            if !self.unsent.is_empty() {
                self.write(&[]);
            }
            if self.console.is_none() || Instant::now() >= self.next_look {
                self.look_for_end()?;
            }
            let left = timeout.saturating_sub(began.elapsed());
            match (&mut self.stopped, &mut self.console) {
                (Some((_, unread @ 1..)), Some(console)) => {
                    let count = console.take(*unread).read(buffer)?;
                    *unread -= count as u64;
                    return Ok(Reading::Bytes(count));
                }
                (Some((stop, _)), _) => return Ok(Reading::Stopped(*stop)),
                // A program closes its output a moment before it can be seen to have ended.
                (None, None) => {
                    std::thread::sleep(pause.min(left));
                    pause = LOOK_EVERY.min(pause * 2);
                }
                (None, Some(console)) => {
                    let input = self.input.as_ref().filter(|_| !self.unsent.is_empty());
                    let wait = left.min(LOOK_EVERY);
                    if os::wait_to_read(console.as_fd(), input.map(AsFd::as_fd), wait)? {
                        match console.read(buffer)? {
                            0 => self.console = None,
                            count => return Ok(Reading::Bytes(count)),
                        }
                        continue;
                    }
                }
            }
            if began.elapsed() >= timeout || os::interrupted() {
                return Ok(Reading::Quiet);
            }
        }
    }

    fn look_for_end(&mut self) -> io::Result<()> {
        let now = Instant::now();
        self.next_look = now + LOOK_EVERY;
        let Some(status) = self.process.try_wait()?.filter(|_| self.stopped.is_none()) else {
            return Ok(());
        };
        let ended_at = *self.ended_at.get_or_insert(now);
        if self.console.is_none() || now - ended_at >= AFTERGLOW {
            self.group = None;
            let killed = Stop::Killed(status.signal().unwrap_or_default());
            let unread = self.console.as_ref().map(rustix::io::ioctl_fionread);
            let stop = status.code().map_or(killed, Stop::Exited);
            self.stopped = Some((stop, unread.transpose()?.unwrap_or(0)));
        }
        Ok(())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.group = None;
        // These fail only if the program is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A simulator, or any other program, as a [`Machine`]. It reads our standard input.
#[derive(Debug)]
pub struct Process {
    program: OsString,
    arguments: Vec<OsString>,
    child: Option<Child>,
}

impl Process {
    /// A machine that has not started yet, from a program and its arguments.
    pub fn new(command: Vec<OsString>) -> Self {
        let mut words = command.into_iter();
        let (program, arguments) = (words.next().unwrap_or_default(), words.collect());
        Self {
            program,
            arguments,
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
        let mut command = Command::new(&self.program);
        crate::bazel::hide_from(command.args(&self.arguments));
        // Outside the terminal's own process group, a read of it would suspend the program.
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        let child = Child::spawn(command, Output::Merged).map_err(|error| {
            Error::cannot_run(
                format!("cannot start {}: {error}", self.program.display()),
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
        child.read(buffer, timeout).map_err(|error| {
            let cause = format!("cannot read from {}: {error}", self.program.display());
            Error::cannot_run(cause, "run it by itself to see what it does")
        })
    }

    fn write(&mut self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Child {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::piped());
        Child::spawn(command, Output::Merged).unwrap()
    }

    fn drain(mut child: Child) -> (String, Stop) {
        let (mut text, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            match child.read(&mut buffer, Duration::from_secs(60)).unwrap() {
                Reading::Bytes(count) => text.extend(&buffer[..count]),
                Reading::Stopped(stop) => return (String::from_utf8(text).unwrap(), stop),
                Reading::Quiet => panic!("the program never ended"),
            }
        }
    }

    #[test]
    fn all_output_comes_in_order_before_the_end() {
        let ended = drain(shell("echo a; echo b >&2; echo c; exit 7"));
        assert_eq!(ended, ("a\nb\nc\n".into(), Stop::Exited(7)));
        assert_eq!(drain(shell("kill -9 $$")).1, Stop::Killed(9));
    }

    #[test]
    fn a_child_that_keeps_the_console_open_does_not_keep_us() {
        let ended = drain(shell("sleep 600 & echo a"));
        assert_eq!(ended, ("a\n".into(), Stop::Exited(0)));
    }

    #[test]
    fn more_input_than_a_pipe_holds_does_not_block() {
        let mut child = shell("head -c 500000");
        child.write(&[b'x'; 500_000]);
        assert_eq!(drain(child).0.len(), 500_000);
    }
}
