//! A machine's console, shared by a backend and a test.
//!
//! One thread, the *machine thread*, starts and resets the machine, since an emulator dies with the
//! thread that spawned it. It also reads while nobody else does, so that a full pipe never stalls
//! the guest.

use std::collections::VecDeque;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use memchr::memmem;

use super::{Deadline, lock};
use crate::clipped::Clipped;
use crate::error::{Error, Result};
use crate::machine::{Machine, Reading, Stop};

/// The most text that waits for [`Console::expect`]. Older text is dropped.
const MAX_UNREAD: usize = 1 << 20;

type Job = Box<dyn FnOnce(&mut Line) + Send>;

/// Takes frames out of the console's bytes, and hands the text to its second argument.
pub(super) type FrameFilter = Box<dyn FnMut(&[u8], &mut dyn FnMut(&[u8])) + Send>;

/// The machine, and what it has printed.
pub(super) struct Line {
    /// Empty once the target is torn down, although a test may have kept its console.
    machine: Option<Box<dyn Machine>>,
    filter: FrameFilter,
    stop: Option<Stop>,
    unread: VecDeque<u8>,
    log: Clipped,
}

impl Line {
    fn machine(&mut self) -> Result<&mut dyn Machine> {
        match &mut self.machine {
            Some(machine) => Ok(machine.as_mut()),
            None => Err(Error::usage(
                "this console's test has ended",
                "do not keep it",
            )),
        }
    }

    /// Reads once, and says whether there was anything.
    fn read(&mut self, wait: Duration) -> Result<bool> {
        let mut buffer = [0; 16 * 1024];
        match self.machine()?.read(&mut buffer, wait)? {
            Reading::Bytes(count) => self.keep(&buffer[..count]),
            Reading::Quiet => return Ok(false),
            Reading::Stopped(stop) => {
                self.stop = Some(stop);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reads what is there now, but not for ever from a guest that never stops printing.
    fn drain(&mut self) {
        for _ in 0..64 {
            if self.stop.is_some() || !self.read(Duration::ZERO).unwrap_or(false) {
                break;
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        (self.filter)(bytes, &mut |text| {
            self.log.push(text);
            self.unread.extend(text);
        });
        self.unread
            .drain(..self.unread.len().saturating_sub(MAX_UNREAD));
    }

    fn check_running(&mut self) -> Result<()> {
        let Some(stop) = self.stop else { return Ok(()) };
        let error = Error::cannot_run(stop, super::RESTART_HELP);
        Err(error.with_detail(&self.machine()?.stderr()))
    }
}

/// A target's serial console.
#[derive(Clone)]
pub struct Console {
    line: Arc<Mutex<Line>>,
    jobs: mpsc::Sender<Job>,
    pub(super) deadline: Deadline,
}

impl Console {
    /// Starts `machine`, which runs until [`Self::close`].
    pub(super) fn start(machine: Box<dyn Machine>) -> Result<Self> {
        Self::start_filtered(machine, Vec::new(), Box::new(|text, keep| keep(text)))
    }

    /// The same, for a kernel that takes a request and sends frames.
    pub(super) fn start_filtered(
        machine: Box<dyn Machine>,
        request: Vec<u8>,
        filter: FrameFilter,
    ) -> Result<Self> {
        let line = Arc::new(Mutex::new(Line {
            machine: Some(machine),
            filter,
            stop: None,
            unread: VecDeque::new(),
            log: Clipped::default(),
        }));
        let (jobs, queue) = mpsc::channel::<Job>();
        let console = Self {
            line: Arc::clone(&line),
            jobs,
            deadline: Deadline::never(),
        };
        std::thread::spawn(move || {
            loop {
                match queue.recv_timeout(Duration::from_millis(20)) {
                    Ok(job) => job(&mut lock(&line)),
                    Err(RecvTimeoutError::Timeout) => lock(&line).drain(),
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
        });
        let started = console.boot(move |machine| machine.start(&request));
        started.inspect_err(|_| console.close())?;
        Ok(console)
    }

    /// Sends text, as if it were typed.
    pub fn send(&self, text: impl AsRef<[u8]>) -> Result<()> {
        lock(&self.line).machine()?.write(text.as_ref())
    }

    /// Waits for `text`, and gives all up to its end. The search starts behind the last match, or
    /// at the last start or restart.
    pub fn expect(&self, text: &str, timeout: Duration) -> Result<String> {
        let deadline = self.deadline.within(timeout);
        loop {
            let mut line = lock(&self.line);
            line.drain();
            if let Some(at) = memmem::find(line.unread.make_contiguous(), text.as_bytes()) {
                let found: Vec<_> = line.unread.drain(..at + text.len()).collect();
                return Ok(String::from_utf8_lossy(&found).into_owned());
            }
            let running = line.check_running();
            drop(line);
            running
                .and_then(|()| deadline.tick(format_args!("{text:?} on the console")))
                .map_err(|error| error.with_detail(&self.last_lines()))?;
            // Without the lock, so that another thread can run the command that prints it.
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Waits up to `wait` for more bytes.
    pub(super) fn listen(&self, wait: Duration) -> Result<()> {
        lock(&self.line).read(wait).map(drop)
    }

    pub(super) fn reset(&self) -> Result<()> {
        self.boot(|machine| machine.reset())
    }

    pub(super) fn close(&self) {
        lock(&self.line).machine = None;
    }

    pub(super) fn check_running(&self) -> Result<()> {
        lock(&self.line).check_running()
    }

    /// Whether `text` is unread.
    pub(super) fn shows(&self, text: &str) -> bool {
        memmem::find(lock(&self.line).unread.make_contiguous(), text.as_bytes()).is_some()
    }

    pub(super) fn take_log(&self) -> String {
        let mut line = lock(&self.line);
        line.drain();
        line.log.take()
    }

    /// The end of what is unread, for an error message.
    pub(super) fn last_lines(&self) -> String {
        let mut line = lock(&self.line);
        let text = String::from_utf8_lossy(line.unread.make_contiguous());
        let lines: Vec<_> = text.lines().rev().take(15).collect();
        let shown = |line: &&str| format!("console: {}\n", &line[..line.floor_char_boundary(200)]);
        lines.iter().rev().map(shown).collect()
    }

    /// Forgets the unread text, and runs `action`, which starts or resets the machine, on its thread.
    pub(super) fn boot(
        &self,
        action: impl FnOnce(&mut dyn Machine) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (report, done) = mpsc::channel();
        let _ = self.jobs.send(Box::new(move |line| {
            line.stop = None;
            line.unread.clear();
            let _ = report.send(line.machine().and_then(action));
        }));
        done.recv().expect("the machine thread runs every job")
    }
}
