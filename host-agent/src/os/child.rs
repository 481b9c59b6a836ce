//! Starts a program, feeds it, reads it and ends it. Every runner in this folder builds on it.
//!
//! A *descendant* is a process that the program has started and that is still in its process
//! group. It may keep the program's pipes open, so the end of the output is not the program's end.

use std::borrow::BorrowMut;
use std::io::{self, PipeReader, Read, Take, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};

use super::poll::wait_for_any;
use super::spawn::{ProcessGroup, tie_to_this_thread};
use super::{CpuWait, Streams, interrupted};

/// How often we ask whether the program has ended, while its output is open.
const EXIT_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long descendants may go on writing after the program's end, before they are killed.
const DESCENDANT_GRACE: Duration = Duration::from_millis(200);
/// The most bytes that [`Child::relay`] moves through one pipe at a time.
const CHUNK: usize = 64 * 1024;

/// Which of a program's output is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    /// Standard output. Standard error goes where the command says.
    Stdout,
    /// Standard output and standard error as one stream, in the order written.
    Merged,
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal killed it.
    Signal(i32),
}

/// What a wait for a program's output gave.
#[derive(Debug, PartialEq, Eq)]
pub enum Reading {
    /// This many bytes, at least one.
    Bytes(usize),
    /// Nothing within the time given.
    Quiet,
    /// The program has ended, and all that it wrote has been read.
    Ended(Exit),
}

/// A running program. It and its descendants are killed when this is dropped, and when we die.
#[derive(Debug)]
pub struct Child {
    process: std::process::Child,
    pub(super) group: Option<ProcessGroup>,
    /// Whether descendants live on if the program ends by itself, as a tool's daemon must.
    pub(super) spares_descendants: bool,
    /// Standard output and standard error, while they are open.
    outputs: [Option<Take<PipeReader>>; 2],
    input: Option<ChildStdin>,
    unsent: Vec<u8>,
    next_exit_check: Instant,
    /// The next wait for a program that has closed its output.
    pause: Duration,
    ended_at: Option<Instant>,
    exit: Option<Exit>,
}

impl Child {
    /// Starts `command`, tied to this thread. [`Self::write`] needs its standard input piped.
    pub fn spawn(mut command: impl BorrowMut<Command>, capture: Capture) -> io::Result<Self> {
        let command = command.borrow_mut();
        let (stdout, writer) = io::pipe()?;
        if capture == Capture::Merged {
            command.stderr(writer.try_clone()?);
        }
        let mut process = tie_to_this_thread(command.stdout(writer)).spawn()?;
        // A command that is only borrowed would keep the pipe open.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let stderr = process.stderr.take().map(|pipe| OwnedFd::from(pipe).into());
        let mut child = Self {
            input: process.stdin.take(),
            process,
            group: None,
            spares_descendants: false,
            outputs: [Some(stdout), stderr].map(|pipe| Some(pipe?.take(u64::MAX))),
            unsent: Vec::new(),
            next_exit_check: Instant::now() + EXIT_CHECK_INTERVAL,
            pause: Duration::from_micros(50),
            ended_at: None,
            exit: None,
        };
        child.group = Some(ProcessGroup::led_by(&child.process)?);
        if let Some(input) = &child.input {
            rustix::io::ioctl_fionbio(input, true)?;
        }
        Ok(child)
    }

    /// A count of the time that the program waits for a CPU.
    pub fn cpu_wait(&self) -> CpuWait {
        CpuWait::of(self.process.id())
    }

    /// Sends bytes to the program without waiting. What it cannot take yet goes during reads.
    pub fn write(&mut self, bytes: &[u8]) {
        let Some(input) = &mut self.input else { return };
        self.unsent.extend_from_slice(bytes);
        match input.write(&self.unsent) {
            Ok(sent) => drop(self.unsent.drain(..sent)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // A program that stops reading says why through its exit code.
            Err(_) => (self.input, self.unsent) = (None, Vec::new()),
        }
    }

    /// Waits up to `timeout` for the captured output. Ctrl-C cuts the wait short.
    pub fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> io::Result<Reading> {
        let began = Instant::now();
        loop {
            let left = timeout.saturating_sub(began.elapsed());
            match self.step(buffer, left, &mut |_, _| Ok(()))? {
                Reading::Quiet if began.elapsed() < timeout && !interrupted() => {}
                reading => return Ok(reading),
            }
        }
    }

    /// Moves some bytes from `input` and to `streams`, and waits up to `wait` if none can move.
    /// Gives the exit code once there are no more: 128 + N after signal N, as a shell does.
    pub fn relay(
        &mut self,
        input: &mut dyn Read,
        streams: &mut Streams,
        wait: Duration,
    ) -> io::Result<Option<i32>> {
        let wants_input = self.input.is_some() && self.unsent.is_empty();
        if wants_input && input.take(CHUNK as u64).read_to_end(&mut self.unsent)? == 0 {
            self.input = None;
        }
        let mut pass_on = |output, bytes: &[u8]| match output {
            0 => streams.stdout.write_all(bytes),
            _ => streams.stderr.write_all(bytes),
        };
        Ok(match self.step(&mut [0; CHUNK], wait, &mut pass_on)? {
            Reading::Ended(Exit::Code(code)) => Some(code),
            Reading::Ended(Exit::Signal(signal)) => Some(128 + signal),
            _ => None,
        })
    }

    /// Waits once, sends what the program takes, and reads once from each output that is ready.
    /// `pass_on` gets the output's index and the bytes, which also stay in `buffer`.
    fn step(
        &mut self,
        buffer: &mut [u8],
        wait: Duration,
        pass_on: &mut dyn FnMut(usize, &[u8]) -> io::Result<()>,
    ) -> io::Result<Reading> {
        let is_closed = self.outputs.iter().all(Option::is_none);
        if self.exit.is_none() && (is_closed || Instant::now() >= self.next_exit_check) {
            self.check_for_exit(is_closed)?;
        }
        let [stdout, stderr, stdin] = match self.exit {
            Some(exit) if is_closed => return Ok(Reading::Ended(exit)),
            Some(_) => [true, true, false],
            None => self.wait_for_pipes(is_closed, wait)?,
        };
        if stdin {
            self.write(&[]);
        }
        let (mut reading, mut has_closed_one) = (Reading::Quiet, false);
        for (index, is_ready) in [stdout, stderr].into_iter().enumerate() {
            let Some(output) = self.outputs[index].as_mut().filter(|_| is_ready) else {
                continue;
            };
            match output.read(buffer)? {
                0 => (self.outputs[index], has_closed_one) = (None, true),
                count => {
                    pass_on(index, &buffer[..count])?;
                    reading = Reading::Bytes(count);
                }
            }
        }
        match reading {
            Reading::Quiet if has_closed_one => self.step(buffer, Duration::ZERO, pass_on),
            reading => Ok(reading),
        }
    }

    fn wait_for_pipes(&mut self, is_closed: bool, wait: Duration) -> io::Result<[bool; 3]> {
        let mut wait = wait.min(EXIT_CHECK_INTERVAL);
        // A program closes its output a moment before it can be seen to have ended.
        if is_closed && wait > self.pause {
            (wait, self.pause) = (self.pause, self.pause * 2);
        }
        let outputs = self.outputs.each_ref();
        let outputs = outputs.map(|output| Some(output.as_ref()?.get_ref().as_fd()));
        let input = self.input.as_ref().filter(|_| !self.unsent.is_empty());
        wait_for_any(outputs, input.map(AsFd::as_fd), wait)
    }

    fn check_for_exit(&mut self, is_closed: bool) -> io::Result<()> {
        let now = Instant::now();
        self.next_exit_check = now + EXIT_CHECK_INTERVAL;
        let Some(status) = self.process.try_wait()? else {
            return Ok(());
        };
        if self.spares_descendants {
            self.group.take().map(ProcessGroup::release).transpose()?;
        } else if !is_closed && now - *self.ended_at.get_or_insert(now) < DESCENDANT_GRACE {
            return Ok(());
        }
        self.group = None;
        // A process that still holds a pipe must not keep us reading.
        for output in self.outputs.iter_mut().flatten() {
            output.set_limit(rustix::io::ioctl_fionread(output.get_ref())?);
        }
        let killed = Exit::Signal(status.signal().unwrap_or_default());
        self.exit = Some(status.code().map_or(killed, Exit::Code));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Child {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::piped());
        Child::spawn(command, Capture::Merged).unwrap()
    }

    fn drain(mut child: Child) -> (String, Exit) {
        let (mut text, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            match child.read(&mut buffer, Duration::from_secs(60)).unwrap() {
                Reading::Bytes(count) => text.extend(&buffer[..count]),
                Reading::Ended(exit) => return (String::from_utf8(text).unwrap(), exit),
                Reading::Quiet => panic!("the program never ended"),
            }
        }
    }

    #[test]
    fn all_output_comes_in_order_before_the_end() {
        let ended = drain(shell("echo a; echo b >&2; echo c; exit 7"));
        assert_eq!(ended, ("a\nb\nc\n".into(), Exit::Code(7)));
        assert_eq!(drain(shell("kill -9 $$")).1, Exit::Signal(9));
    }

    #[test]
    fn a_child_that_keeps_the_console_open_does_not_keep_us() {
        let ended = drain(shell("sleep 600 & echo a"));
        assert_eq!(ended, ("a\n".into(), Exit::Code(0)));
    }

    #[test]
    fn more_input_than_a_pipe_holds_does_not_block() {
        let mut child = shell("head -c 500000");
        child.write(&[b'x'; 500_000]);
        assert_eq!(drain(child).0.len(), 500_000);
    }
}
