//! Runs tests on one fresh kernel: starts or resets the machine, watches the boot until it is over,
//! and boots again when a test asks for a restart.

mod attribute_crash;
mod crash_before_exit;
mod watch_boot;

use std::collections::VecDeque;
use std::time::Duration;

use kharness_protocol::request::Request;

use super::attempt::Job;
use super::boot_state::{BootState, Suspended};
use super::crash_diagnosis::Death;
use super::defmt::Defmt;
use super::reboots::{self, Reboots};
use super::transcript::{Evidence, State};
use super::{Message, Note, Options};
use crate::error::{Error, Result};
use crate::image::Kernel;
use crate::machine::Machine;
use crate::os::Cancel;

/// What became of a boot, and of those that followed it for restarts.
#[derive(Default)]
pub struct Boot {
    /// The tests that it was given, in order.
    pub jobs: Vec<Job>,
    /// What was said outside any test. A red note fails the run.
    pub outside: Evidence,
    /// How it died, if no test had begun.
    pub died_before_tests: Option<Death>,
    /// How it died, if that was in one of several tests, which have been queued again.
    pub unexplained: Option<Note>,
}

/// One machine, and what is known of the kernel on it.
pub struct Driver<'a> {
    /// The machine.
    pub machine: Box<dyn Machine + 'a>,
    /// How far above its link address the kernel was last loaded.
    pub slide: u64,
    /// The kernel under test.
    pub kernel: &'a Kernel<'a>,
    /// How to run it.
    pub options: &'a Options,
    /// Ends a boot early, because the run is cancelled or has failed.
    pub stop: &'a Cancel,
    /// How long a kernel may take to reach its tests.
    pub boot_timeout: Duration,
    run_id: u32,
    listens: bool,
    twice: bool,
    /// Whether each boot finds its first orders in its request, which spares it a wait.
    at_once: bool,
    /// The request in the machine's image.
    request: Vec<u8>,
    /// Whether the last boot took all that was sent to it. Else the next might obey stale orders.
    line_is_clear: bool,
    /// Whether the last boot said that it had halted.
    halted: bool,
    buffer: Vec<u8>,
    defmt: Defmt<'a>,
}

impl<'a> Driver<'a> {
    /// A driver whose machine has not started yet.
    pub fn new(
        mut machine: Box<dyn Machine + 'a>,
        kernel: &'a Kernel,
        options: &'a Options,
        stop: &'a Cancel,
    ) -> Self {
        let fast_reset = machine.fast_reset();
        Self {
            at_once: fast_reset.is_some_and(|it| it.can_rewrite_request()) && !options.gdb,
            twice: machine.is_noisy(),
            machine,
            slide: 0,
            kernel,
            options,
            stop,
            boot_timeout: options.boot_timeout,
            run_id: fastrand::u32(..),
            listens: false,
            request: Vec::new(),
            line_is_clear: false,
            halted: false,
            buffer: vec![0; 64 * 1024],
            defmt: Defmt::new(kernel.elf.bytes),
        }
    }

    /// Runs jobs from the front of `queue` on a fresh kernel, for as long as that lasts, and on
    /// another whenever a test asks for a restart. Jobs that get no result go back.
    pub fn boot(
        &mut self,
        queue: &mut VecDeque<Job>,
        send: &mut dyn FnMut(Vec<Message>),
    ) -> Result<Boot> {
        let (mut boot, mut suspended) = (Boot::default(), None::<Suspended>);
        let mut reboots = Reboots::new(&self.options.replay);
        loop {
            let mut current = BootState::new(self.kernel, queue, self.run_id);
            if let Some(test) = suspended {
                current.resume(test);
            }
            self.defmt.reset();
            current.next_orders(!self.twice);
            let pass_on = &mut |messages| send(reboots.hold_result(messages));
            let death = self
                .start(&current)
                .and_then(|()| self.watch_boot(&mut current, pass_on));
            self.read_console(&mut current, None);
            current.transcript.close();
            // A look at a dead kernel pauses the machine, which only a plain reset undoes.
            self.halted = current.transcript.state == State::Halted && matches!(death, Ok(None));
            let mut messages = current.take_messages(true);
            let unfinished = current.transcript.unfinished();
            let blamed;
            (blamed, suspended) = match death {
                Ok(Some(death)) => (self.attribute_crash(death, &mut current, &mut boot), None),
                _ => (None, current.suspend()),
            };
            let taken = unfinished.filter(|_| blamed.is_some() || suspended.is_some());
            let taken = taken.map(|position| position as usize);
            messages.extend(blamed.map(Message::Attempt));
            current.requeue(taken, boot.unexplained.is_some());
            messages = reboots.hold_result(messages);
            suspended = reboots.next_kernel(suspended, &mut *self.machine, &mut messages);
            if suspended.is_none() || death.is_err() {
                send(messages);
                boot.jobs.append(&mut current.jobs);
                boot.outside = current.transcript.outside;
                return death.map(|_| boot);
            }
            messages.push(Message::Outside(current.transcript.outside));
            send(messages);
            boot.jobs.extend(&current.jobs[..taken.unwrap_or(0)]);
        }
    }

    fn start(&mut self, current: &BootState) -> Result<()> {
        if self.options.gdb {
            self.break_at(current.test_at(0).function)?;
        }
        let twice = self.twice || current.jobs[0].losses > 0;
        let mut can_reset = std::mem::take(&mut self.line_is_clear);
        if self.at_once || !self.listens || twice != self.twice {
            self.twice = twice;
            let request = Request {
                run_id: self.run_id,
                twice,
                replay: reboots::replay_for_kernel(&self.options.replay),
                orders: current.orders.clone(),
                remote: false,
                host_judges_leaks: !self.options.allow_leaks.is_empty(),
                at_once: self.at_once,
                resume: current.resume.as_deref(),
            };
            let too_long = || match current.resume {
                None => Error::usage("the replay string is too long", "copy it again"),
                Some(_) => Error::usage(
                    "the replay string leaves no room for the state that the test keeps across a restart",
                    "run the test without --replay",
                ),
            };
            self.request = request.encode(&mut [0; _]).ok_or_else(too_long)?.to_vec();
            can_reset = can_reset
                && (self.machine.fast_reset()).is_some_and(|it| it.rewrite_request(&self.request));
        }
        match self.machine.fast_reset() {
            Some(fast) if can_reset && self.halted => fast.reset_halted(),
            _ if can_reset => self.machine.reset(),
            _ => self.machine.start(&self.request),
        }
    }

    fn break_at(&mut self, address: u64) -> Result<()> {
        let debugger = self.machine.debugger().ok_or_else(|| {
            Error::usage(
                "--gdb works with QEMU only",
                "attach your own probe, and give a long --timeout",
            )
        })?;
        debugger.break_at(address)
    }
}
