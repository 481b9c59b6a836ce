//! Programs on this machine that a target is reached through: `docker`, `ssh`, a flash tool.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::ioctl_fionbio;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::{Deadline, Output, Streams, lock};
use crate::clipped::Clipped;
use crate::error::{Error, Result};
use crate::os;

const CHUNK: usize = 64 * 1024;

/// A child and its process group. Dropping it ends the group, unless the child has been reaped.
struct Group {
    child: Child,
    code: Option<i32>,
}

impl Group {
    fn spawn(command: &mut Command) -> Result<Self> {
        let spawned = os::tie_to_this_thread(command).spawn();
        let child = spawned.map_err(|error| unstartable(command.get_program(), &error))?;
        Ok(Self { child, code: None })
    }

    fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(
            waitid(WaitId::Pid(Pid::from_child(&self.child)), options),
            Ok(None)
        )
    }

    fn reap(&mut self) -> i32 {
        use std::os::unix::process::ExitStatusExt;
        let status = self.child.wait().ok();
        let code = status.and_then(|s| s.code().or(s.signal().map(|signal| 128 + signal)));
        *self.code.insert(code.unwrap_or(-1))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.code.is_none() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            self.reap();
        }
    }
}

/// A program that is being fed and read, a step at a time.
pub(super) struct Running<'a> {
    group: Group,
    input: &'a mut dyn Read,
    unsent: Vec<u8>,
}

impl<'a> Running<'a> {
    pub fn start(command: &mut Command, input: &'a mut dyn Read) -> Result<Self> {
        let pipe = Stdio::piped;
        let group = Group::spawn(command.stdin(pipe()).stdout(pipe()).stderr(pipe()))?;
        if let Some(stdin) = &group.child.stdin {
            ioctl_fionbio(stdin, true).map_err(|error| broken(error.into()))?;
        }
        let unsent = Vec::new();
        Ok(Self {
            group,
            input,
            unsent,
        })
    }

    /// Moves bytes, waiting up to `wait` for some. Gives the exit code once there are no more.
    pub fn step(
        &mut self,
        streams: &mut Streams,
        wait: std::time::Duration,
    ) -> Result<Option<i32>> {
        self.feed().map_err(broken)?;
        // Asked before the pipes, so that nothing is lost. A daemon that the program has left
        // behind may keep them open for good.
        let has_ended = self.group.has_ended();
        let child = &mut self.group.child;
        let mut ready = [false; 3];
        let pipes = [
            (child.stdin.as_ref().map(AsFd::as_fd), PollFlags::OUT),
            (child.stdout.as_ref().map(AsFd::as_fd), PollFlags::IN),
            (child.stderr.as_ref().map(AsFd::as_fd), PollFlags::IN),
        ];
        let (open, mut polled): (Vec<usize>, Vec<PollFd>) = (pipes.iter().enumerate())
            .filter_map(|(at, (fd, flags))| Some((at, PollFd::from_borrowed_fd((*fd)?, *flags))))
            .unzip();
        let wait = match (has_ended, open.is_empty()) {
            (true, _) => Default::default(),
            (false, true) => std::time::Duration::from_micros(200),
            (false, false) => wait,
        };
        if poll(&mut polled, Timespec::try_from(wait).ok().as_ref()).is_err() {
            return Ok(None);
        }
        for (at, fd) in open.into_iter().zip(&polled) {
            ready[at] = !fd.revents().is_empty();
        }
        if ready[1] {
            forward(&mut child.stdout, streams.stdout).map_err(broken)?;
        }
        if ready[2] {
            forward(&mut child.stderr, streams.stderr).map_err(broken)?;
        }
        Ok((has_ended && !ready[1] && !ready[2]).then(|| self.group.reap()))
    }

    fn feed(&mut self) -> io::Result<()> {
        let slot = &mut self.group.child.stdin;
        let Some(stdin) = slot else { return Ok(()) };
        if self.unsent.is_empty() {
            (&mut self.input)
                .take(CHUNK as u64)
                .read_to_end(&mut self.unsent)?;
        }
        match stdin.write(&self.unsent) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // A program that stops reading says why through its exit code.
            Ok(0) | Err(_) => *slot = None,
            Ok(sent) => drop(self.unsent.drain(..sent)),
        }
        Ok(())
    }
}

fn forward(pipe: &mut Option<impl Read>, to: &mut dyn Write) -> io::Result<()> {
    let mut buffer = [0; CHUNK];
    match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
        0 => *pipe = None,
        count => to.write_all(&buffer[..count])?,
    }
    Ok(())
}

pub(crate) fn unstartable(program: &std::ffi::OsStr, error: &io::Error) -> Error {
    let cause = format!("cannot start {}: {error}", program.display());
    Error::cannot_run(cause, "install it, or put it on PATH")
}

/// The error for bytes that could not be read or stored on this side.
pub(super) fn broken(error: io::Error) -> Error {
    Error::cannot_run(
        format!("cannot pass the data on: {error}"),
        "check the local file and the free space; send large output to a file and download that",
    )
}

/// Runs a local program to its end, and ends it at the deadline. For backends that drive a tool.
pub fn run_program(
    command: &mut Command,
    input: &mut dyn Read,
    mut streams: Streams,
    deadline: Deadline,
) -> Result<i32> {
    let name = command.get_program().display().to_string();
    let mut running = Running::start(command, input)?;
    loop {
        if let Some(code) = running.step(&mut streams, deadline.tick(&name)?)? {
            return Ok(code);
        }
    }
}

/// Runs a local program and collects what it prints.
pub(crate) fn output_of(command: &mut Command, deadline: Deadline) -> Result<Output> {
    Output::collect(|streams| run_program(command, &mut io::empty(), streams, deadline))
}

/// A program that runs for as long as a target does. Its standard input stays open until then.
pub(super) struct Companion {
    group: Option<Group>,
    output: Arc<Mutex<Clipped>>,
    reader: JoinHandle<()>,
    /// The child dies with the thread that spawned it, which waits for this to be dropped.
    _keep_alive: mpsc::Sender<()>,
}

impl Companion {
    pub fn start(mut command: Command) -> Result<Self> {
        let (mut pipe, stdout) = io::pipe().map_err(broken)?;
        let stderr = stdout.try_clone().map_err(broken)?;
        command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr);
        let (report, spawned) = mpsc::channel();
        let (_keep_alive, dropped) = mpsc::channel::<()>();
        thread::spawn(move || {
            let _ = report.send(Group::spawn(&mut command));
            drop(command);
            let _ = dropped.recv();
        });
        let group = Some(spawned.recv().expect("the thread reports first")?);
        let output = Arc::<Mutex<Clipped>>::default();
        let collected = Arc::clone(&output);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                lock(&collected).push(&buffer[..count]);
            }
        });
        Ok(Self {
            group,
            output,
            reader,
            _keep_alive,
        })
    }

    /// Whether it has ended, or was stopped.
    pub fn has_ended(&self) -> bool {
        self.group.as_ref().is_none_or(Group::has_ended)
    }

    /// What it has printed since the last call.
    pub fn take_output(&self) -> String {
        lock(&self.output).take()
    }

    /// Ends it, and gives the rest of what it has printed.
    pub fn stop(&mut self) -> String {
        self.group = None;
        let drained = Deadline::despite_interrupts(std::time::Duration::from_secs(1));
        let _ = drained.wait_for("its output", || Ok(self.reader.is_finished()));
        self.take_output()
    }
}
