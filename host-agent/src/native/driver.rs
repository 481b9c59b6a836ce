//! Steers one machine through one boot: sends orders, keeps the deadlines, and finds out whose
//! fault it is when the kernel dies.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kharness_protocol::event::Event;
use kharness_protocol::frame::{self, Keys};
use kharness_protocol::request::{OrdersFrame, Request};

use super::attempt::{Attempt, Job};
use super::decoder::Piece;
use super::defmt::Defmt;
use super::early_crash;
use super::flight::{Flight, Suspended};
use super::note::Note;
use super::post_mortem::{self, Death, MOST_TIMEOUTS};
use super::transcript::{Evidence, Hello, State};
use super::{Message, Options};
use crate::error::{Error, Result};
use crate::image::Kernel;
use crate::machine::{Machine, Reading, Stop};
use crate::os::Cancel;
use crate::outcome::{Status, Update};

/// How often interrupts are looked for, and how long a test runs before it is shown as running.
const POLL: Duration = Duration::from_millis(50);
/// How long a kernel that does not exit is watched for a fault after its end record.
const AFTER_END: Duration = Duration::from_millis(300);
/// A reader that sleeps on the line costs the emulator a wake-up for every byte.
const NAP: Duration = Duration::from_micros(100);
/// How long orders may go unheeded on a noisy line before they are sent again.
const RESEND_AFTER: Duration = Duration::from_millis(300);

/// How long a boot takes before its memory is searched for a crash, and the longest pause between
/// two such looks. A usual boot is over before the first.
const EARLY_CRASH_LOOKS: (Duration, Duration) =
    (Duration::from_millis(250), Duration::from_secs(2));

/// What became of a boot, and of those that followed it for restarts.
#[derive(Default)]
pub struct Boot {
    /// The tests that it was given, in order.
    pub jobs: Vec<Job>,
    /// What was said outside any test. A red note fails the run.
    pub outside: Evidence,
    /// How it died, if no test had begun.
    pub stillborn: Option<Death>,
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

/// The exchange of orders in one boot.
struct Line {
    /// How many of the kernel's requests have been seen.
    requests: u64,
    /// The number of the last orders sent, and when they were.
    last_number: Option<u32>,
    sent: Instant,
    /// Whether any were sent twice, so that a copy may still lie unread.
    resent: bool,
}

impl<'a> Driver<'a> {
    /// A driver whose machine has not started yet.
    pub fn new(
        mut machine: Box<dyn Machine + 'a>,
        kernel: &'a Kernel,
        options: &'a Options,
        stop: &'a Cancel,
    ) -> Self {
        Self {
            twice: machine.is_noisy(),
            at_once: machine
                .fast_reset()
                .is_some_and(|it| it.can_rewrite_request())
                && !options.gdb,
            machine,
            slide: 0,
            kernel,
            options,
            stop,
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
        tell: &mut dyn FnMut(Vec<Message>),
    ) -> Result<Boot> {
        let (mut boot, mut suspended) = (Boot::default(), None::<Suspended>);
        loop {
            let mut flight = Flight::new(self.kernel, queue, self.run_id);
            if let Some(test) = suspended {
                flight.resume(test);
            }
            self.defmt.reset();
            flight.next_orders(!self.twice);
            let death = self
                .start(&flight)
                .and_then(|()| self.fly(&mut flight, tell));
            self.read_console(&mut flight, None);
            flight.transcript.close();
            // A look at a dead kernel pauses the machine, which only a plain reset undoes.
            self.halted = flight.transcript.state == State::Halted && matches!(death, Ok(None));
            let mut messages = flight.harvest(true);
            let unfinished = flight.transcript.unfinished();
            let blamed;
            (blamed, suspended) = match death {
                Ok(Some(death)) => (self.inquest(death, &mut flight, &mut boot), None),
                _ => (None, flight.suspend()),
            };
            let taken = unfinished.filter(|_| blamed.is_some() || suspended.is_some());
            let taken = taken.map(|position| position as usize);
            messages.extend(blamed.map(Message::Attempt));
            flight.requeue(taken, boot.unexplained.is_some());
            if suspended.is_none() || death.is_err() {
                tell(messages);
                boot.jobs.append(&mut flight.jobs);
                boot.outside = flight.transcript.outside;
                return death.map(|_| boot);
            }
            messages.push(Message::Outside(flight.transcript.outside));
            tell(messages);
            boot.jobs.extend(&flight.jobs[..taken.unwrap_or(0)]);
        }
    }

    fn start(&mut self, flight: &Flight) -> Result<()> {
        if self.options.gdb {
            self.break_at(flight.test_at(0).function)?;
        }
        let twice = self.twice || flight.jobs[0].losses > 0;
        let mut can_reset = std::mem::take(&mut self.line_is_clear);
        if self.at_once || !self.listens || twice != self.twice {
            self.twice = twice;
            let request = Request {
                run_id: self.run_id,
                twice,
                replay: &self.options.replay,
                orders: flight.orders.clone(),
                remote: false,
                at_once: self.at_once,
                resume: flight.resume.as_deref(),
            };
            let too_long = || match flight.resume {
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

    /// Answers a kernel that has asked for orders, and says whether there are any for it.
    fn answer(&mut self, flight: &mut Flight, line: &mut Line) -> Result<bool> {
        let asked =
            std::mem::replace(&mut line.requests, flight.transcript.requests) < line.requests;
        let is_overdue = self.machine.is_noisy() && line.sent.elapsed() >= RESEND_AFTER;
        if flight.transcript.state != State::Waiting || !asked && !is_overdue {
            return Ok(true);
        }
        if flight.transcript.is_idle() {
            flight.next_orders(!self.twice);
            if flight.orders.spans.is_empty() {
                return Ok(false);
            }
        }
        let buffer = &mut [0; _];
        let orders = OrdersFrame {
            orders: flight.orders.clone(),
            resume: (flight.resume.as_deref()).filter(|_| flight.orders.number == 0),
        };
        let key = Keys::new(self.run_id, self.kernel.version).to_kernel;
        let bytes = frame::encode(&orders, key, buffer);
        let in_the_block = !self.listens || self.at_once && flight.orders.number == 0;
        if let Some(bytes) = bytes.filter(|_| !in_the_block) {
            self.machine.write(bytes)?;
            line.resent |=
                line.last_number.replace(flight.orders.number) == Some(flight.orders.number);
            line.sent = Instant::now();
        }
        Ok(true)
    }

    /// Follows the boot until it is over, and says how it died, if it did.
    fn fly(
        &mut self,
        flight: &mut Flight,
        tell: &mut dyn FnMut(Vec<Message>),
    ) -> Result<Option<Death>> {
        let (mut progress, mut shown, mut deadline_from) = (0, None, Instant::now());
        let mut line = Line {
            requests: 0,
            last_number: None,
            sent: deadline_from,
            resent: false,
        };
        let (mut looked, mut look_after) = (deadline_from, EARLY_CRASH_LOOKS.0);
        while !self.stop.is_cancelled() {
            let limit = self.limit(flight);
            if flight.transcript.state == State::Booting && deadline_from.elapsed() >= limit {
                deadline_from += self.machine.take_cpu_wait();
            }
            let wait = limit.saturating_sub(deadline_from.elapsed()).min(POLL);
            // Judged before the read, so that a pause of this thread cannot time a test out.
            let mut is_overdue = wait.is_zero();
            let reading = self.machine.read(&mut self.buffer, wait)?;
            if let Reading::Bytes(count) = reading {
                self.read_console(flight, Some(count));
            }
            if line.requests == 0
                && let Some(hello) = flight.transcript.hello
            {
                self.greet(hello, flight)?;
                // A slow boot is no fault of the test that asked for it, so it costs one timeout.
                let boot_time = flight.stopwatch.map_or(Duration::ZERO, |it| it.1.elapsed());
                flight.excuse(boot_time.saturating_sub(self.timeout(flight, 0)));
                is_overdue = false;
                deadline_from = Instant::now();
            }
            let has_orders = self.answer(flight, &mut line)?;

            let mut messages = flight.harvest(false);
            let running = flight.transcript.running();
            if reading == Reading::Quiet && shown != running {
                shown = running;
                let name = running.map(|at| flight.test_at(at).name.clone());
                messages.extend(name.map(Update::Running).map(Message::Update));
            }
            let slide = flight.transcript.slide();
            let socket = self.machine.debugger().and_then(|it| it.socket());
            messages.extend(socket.map(|socket| Message::Debugger { socket, slide }));
            let made_progress = flight.transcript.progress > progress;
            if made_progress {
                progress = flight.transcript.progress;
                (deadline_from, is_overdue) = (Instant::now(), false);
            }
            flight.time_running_test();
            // A slow terminal holds the kernel up, which is no fault of the test.
            let telling = Instant::now();
            tell(messages);
            let held_up = telling.elapsed();
            deadline_from += held_up;
            flight.excuse(held_up);

            let state = flight.transcript.state;
            let unheeded = has_orders && matches!(state, State::Booting | State::Waiting);
            self.line_is_clear = !line.resent && !unheeded;
            if let Some(position) = flight.transcript.unfinished()
                && let timeout = self.timeout(flight, position)
                && flight.time_of(position) >= timeout.saturating_mul(MOST_TIMEOUTS)
                && made_progress
            {
                return Ok(Some(Death::Endless(timeout)));
            }
            match reading {
                _ if !has_orders => return Ok(None),
                _ if state == State::Rebooted => return Ok(Some(Death::Stopped(Stop::Reset))),
                _ if flight.transcript.is_over() => return Ok(None),
                Reading::Stopped(stop) => return Ok(Some(Death::Stopped(stop))),
                _ if is_overdue => return Ok(Some(Death::Silent(limit))),
                Reading::Quiet if state == State::Booting && looked.elapsed() >= look_after => {
                    if !self.options.gdb && self.early_crash().is_some() {
                        return Ok(Some(Death::EarlyCrash));
                    }
                    (looked, look_after) =
                        (Instant::now(), EARLY_CRASH_LOOKS.1.min(2 * look_after));
                }
                Reading::Bytes(_) if state == State::Running => std::thread::sleep(NAP),
                _ => {}
            }
        }
        let in_a_test = flight.transcript.unfinished().is_some();
        Ok((self.options.cancel.is_cancelled() && in_a_test).then_some(Death::Interrupted))
    }

    /// How long the kernel may now go without progress.
    fn limit(&self, flight: &Flight) -> Duration {
        let limit = match (flight.transcript.state, flight.transcript.running()) {
            (State::Ended, _) => AFTER_END,
            _ if self.options.gdb => return Duration::MAX,
            (_, Some(position)) => return self.timeout(flight, position),
            _ => self.options.boot_timeout,
        };
        super::scaled(limit, self.options.timeout_scale)
    }

    /// How long the test at `position` may go without progress.
    fn timeout(&self, flight: &Flight, position: u32) -> Duration {
        let own = flight.test_at(position).timeout();
        match self.options.gdb {
            true => Duration::MAX,
            false => super::scaled(
                own.unwrap_or(self.options.timeout),
                self.options.timeout_scale,
            ),
        }
    }

    /// Decodes `count` bytes of the buffer, or with `None` what the decoder still holds.
    fn read_console(&mut self, flight: &mut Flight, count: Option<usize>) {
        let take = &mut |piece: Piece| match piece {
            Piece::Frame(_, Event::Defmt { bytes, last }) => {
                let line = self.defmt.take(bytes, last, flight.transcript.slide());
                flight.transcript.log(line.unwrap_or_default().as_bytes());
            }
            piece => flight.transcript.take(piece),
        };
        flight.decoder.twice = self.twice;
        match count {
            Some(count) => flight.decoder.feed(&self.buffer[..count], take),
            None => flight.decoder.flush(take),
        }
    }

    fn greet(&mut self, hello: Hello, flight: &Flight) -> Result<()> {
        if hello.tests as usize != self.kernel.tests.len() {
            return Err(Error::usage(
                format!(
                    "the kernel that booted has {} tests, and its ELF file {}",
                    hello.tests,
                    self.kernel.tests.len()
                ),
                "make the image again from the file that --elf names",
            ));
        }
        (self.listens, self.slide) = (hello.listens, hello.slide);
        if let Some(inspector) = self.machine.inspector() {
            inspector.kernel_loaded(hello.slide);
        }
        if self.options.gdb && hello.slide != 0 {
            let function = flight.test_at(0).function;
            self.break_at(function.wrapping_add(hello.slide))?;
        }
        if hello.listens
            && let Some(fast) = self.machine.fast_reset()
        {
            fast.checkpoint();
        }
        Ok(())
    }

    /// The crash that the kernel has recorded before the run, if there is one.
    fn early_crash(&mut self) -> Option<Note> {
        let (note, slide) = early_crash::read(self.machine.inspector()?, &self.kernel.elf)?;
        self.slide = slide;
        Some(note)
    }

    /// Pins a death on the test that was running, or else on the boot.
    fn inquest(&mut self, death: Death, flight: &mut Flight, boot: &mut Boot) -> Option<Attempt> {
        let transcript = &mut flight.transcript;
        let orderly = match death {
            // No fault resets a Cortex-M, and it has no other way to end an emulator.
            Death::Stopped(Stop::Reset) => self.kernel.elf.is_thumb(),
            _ => !matches!(death, Death::Stopped(stop) if stop.is_crash()),
        };
        let crashed = transcript.outside.notes.iter().any(Note::is_red);
        if transcript.state == State::Ended && orderly && !crashed {
            return None;
        }
        let never_ready = transcript.hello.is_none();
        let early_crash = never_ready.then(|| self.early_crash()).flatten();
        let death = early_crash.as_ref().map_or(death, |_| Death::EarlyCrash);
        let (elf, slide) = (&self.kernel.elf, self.slide);
        let mut describe =
            |when| post_mortem::describe(death, when, &mut *self.machine, elf, slide);
        let Some(position) = transcript.unfinished() else {
            let (stillborn, when) = match transcript.state {
                _ if transcript.proven() == 0 => (Some(death), "before any test began"),
                State::Ended => (None, "after the last test"),
                _ => (None, "between tests, with no end record"),
            };
            boot.stillborn = stillborn;
            transcript.outside.notes.extend(early_crash);
            transcript.outside.notes.push(describe(when));
            return None;
        };
        if transcript.ticks_in_doubt {
            boot.unexplained = Some(describe("in a test that passed when it ran again"));
            return None;
        }
        let mut evidence = transcript.take_evidence(position);
        evidence.notes.extend(early_crash);
        let reset_note =
            matches!(death, Death::Stopped(Stop::Reset)).then_some(evidence.notes.len());
        if transcript.running().is_some() {
            evidence.notes.push(describe("during the test"));
        } else {
            evidence.notes.push(describe("during the test's restart"));
            evidence.log.push(transcript.outside.log.take().as_bytes());
        }
        // A round that was merely running at the time would pass if it were replayed.
        if !matches!(death, Death::Endless(_)) {
            let injected = post_mortem::injected_faults(&mut *self.machine, elf, slide);
            evidence.notes.extend(injected.into_iter().flatten());
        }
        let status = match death {
            Death::Silent(_) | Death::Endless(_) => Status::TimedOut,
            Death::Interrupted => Status::NotRun,
            Death::Stopped(_) | Death::EarlyCrash => Status::Crashed,
        };
        Some(Attempt {
            reset_note,
            ..flight.attempt(position, status, evidence)
        })
    }
}
