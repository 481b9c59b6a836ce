//! Follows one boot until it is over: reads its console, sends it orders and keeps its deadlines.

use std::time::{Duration, Instant};

use kharness_protocol::event::Event;
use kharness_protocol::frame::{self, Keys};
use kharness_protocol::request::OrdersFrame;

use super::{BootState, Driver};
use crate::error::{Error, Result};
use crate::machine::{Reading, Stop};
use crate::native::crash_diagnosis::{Death, TIMEOUT_FACTOR};
use crate::native::decoder::Piece;
use crate::native::transcript::{Hello, State};
use crate::native::{Message, scaled};
use crate::outcome::Update;

/// How often cancellation is checked, and how long a test runs before it is shown as running.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a kernel that does not exit is watched for a fault after its end record.
const WATCH_AFTER_END: Duration = Duration::from_millis(300);
/// A reader that sleeps on the line costs the emulator a wake-up for every byte.
const READ_PAUSE: Duration = Duration::from_micros(100);
/// How long orders may go unanswered on a noisy line before they are sent again.
const RESEND_AFTER: Duration = Duration::from_millis(300);

/// How long a boot lasts before the machine is searched for a crash, and the longest pause between
/// two such looks. A usual boot is over before the first.
const EARLY_CRASH_LOOKS: (Duration, Duration) =
    (Duration::from_millis(250), Duration::from_secs(2));

/// The exchange of orders in one boot.
struct OrderExchange {
    /// How many of the kernel's requests have been seen.
    requests: u64,
    /// The number of the last orders sent, and when they were.
    last_number: Option<u32>,
    sent: Instant,
    /// Whether any were sent twice, so that a copy may still lie unread.
    resent: bool,
}

impl Driver<'_> {
    /// Follows the boot until it is over, and says how it died, if it did.
    pub(super) fn watch_boot(
        &mut self,
        current: &mut BootState,
        send: &mut dyn FnMut(Vec<Message>),
    ) -> Result<Option<Death>> {
        let (mut progress, mut shown, mut deadline_from) = (0, None, Instant::now());
        let mut exchange = OrderExchange {
            requests: 0,
            last_number: None,
            sent: deadline_from,
            resent: false,
        };
        let (mut looked, mut look_after) = (deadline_from, EARLY_CRASH_LOOKS.0);
        while !self.stop.is_cancelled() {
            let limit = self.limit(current);
            if current.transcript.state == State::Booting && deadline_from.elapsed() >= limit {
                deadline_from += self.machine.take_cpu_wait();
            }
            let wait = limit
                .saturating_sub(deadline_from.elapsed())
                .min(POLL_INTERVAL);
            // Judged before the read, so that a pause of this thread cannot time a test out.
            let mut is_overdue = wait.is_zero();
            let reading = self.machine.read(&mut self.buffer, wait)?;
            if let Reading::Bytes(count) = reading {
                self.read_console(current, Some(count));
            }
            if exchange.requests == 0
                && let Some(hello) = current.transcript.hello
            {
                self.on_hello(hello, current)?;
                // A slow boot is no fault of the test that asked for it, so it costs one timeout.
                let boot_time = current
                    .stopwatch
                    .map_or(Duration::ZERO, |it| it.1.elapsed());
                current.discount(boot_time.saturating_sub(self.timeout(current, 0)));
                is_overdue = false;
                deadline_from = Instant::now();
            }
            let has_orders = self.send_orders(current, &mut exchange)?;

            let mut messages = current.take_messages(false);
            let running = current.transcript.running();
            if reading == Reading::Quiet && shown != running {
                shown = running;
                let name = running.map(|at| current.test_at(at).name.clone());
                messages.extend(name.map(Update::Running).map(Message::Update));
            }
            let slide = current.transcript.slide();
            let socket = self.machine.debugger().and_then(|it| it.socket());
            messages.extend(socket.map(|socket| Message::Debugger { socket, slide }));
            let made_progress = current.transcript.progress > progress;
            if made_progress {
                progress = current.transcript.progress;
                (deadline_from, is_overdue) = (Instant::now(), false);
            }
            current.time_running_test();
            // A slow terminal holds the kernel up, which is no fault of the test.
            let sending = Instant::now();
            send(messages);
            let held_up = sending.elapsed();
            deadline_from += held_up;
            current.discount(held_up);

            let state = current.transcript.state;
            let orders_unread = has_orders && matches!(state, State::Booting | State::Waiting);
            self.line_is_clear = !exchange.resent && !orders_unread;
            if let Some(position) = current.transcript.unfinished()
                && let timeout = self.timeout(current, position)
                && current.time_of(position) >= timeout.saturating_mul(TIMEOUT_FACTOR)
                && made_progress
            {
                return Ok(Some(Death::Endless(timeout)));
            }
            match reading {
                _ if !has_orders => return Ok(None),
                _ if state == State::Rebooted => return Ok(Some(Death::Stopped(Stop::Reset))),
                _ if current.transcript.is_over() => return Ok(None),
                Reading::Stopped(stop) => return Ok(Some(Death::Stopped(stop))),
                _ if is_overdue => return Ok(Some(Death::TimedOut(limit))),
                Reading::Quiet | Reading::Bytes(_) if looked.elapsed() >= look_after => {
                    if let Some(death) = self.look_for_crash(state, reading) {
                        return Ok(Some(death));
                    }
                    (looked, look_after) =
                        (Instant::now(), EARLY_CRASH_LOOKS.1.min(2 * look_after));
                }
                Reading::Bytes(_) if state == State::Running => std::thread::sleep(READ_PAUSE),
                _ => {}
            }
        }
        let in_a_test = current.transcript.unfinished().is_some();
        Ok((self.options.cancel.is_cancelled() && in_a_test).then_some(Death::Interrupted))
    }

    /// Finds a crash that the kernel can neither report nor end the machine for.
    fn look_for_crash(&mut self, state: State, reading: Reading) -> Option<Death> {
        let is_booting = state == State::Booting;
        if self.options.gdb || state == State::Ended {
            return None;
        } else if is_booting && reading == Reading::Quiet && self.early_crash().is_some() {
            return Some(Death::EarlyCrash);
        }
        let in_first_boot = is_booting && !self.listens;
        let is_looping = self.machine.inspector()?.is_in_trap_loop(in_first_boot);
        // A reset would leave the registers that show the loop.
        self.line_is_clear &= !is_looping;
        is_looping.then_some(Death::TrapLoop)
    }

    /// Answers a kernel that has asked for orders, and says whether there are any for it.
    fn send_orders(
        &mut self,
        current: &mut BootState,
        exchange: &mut OrderExchange,
    ) -> Result<bool> {
        let asked = std::mem::replace(&mut exchange.requests, current.transcript.requests)
            < exchange.requests;
        let is_overdue = self.machine.is_noisy() && exchange.sent.elapsed() >= RESEND_AFTER;
        if current.transcript.state != State::Waiting || !asked && !is_overdue {
            return Ok(true);
        }
        if current.transcript.is_idle() {
            current.next_orders(!self.twice);
            if current.orders.spans.is_empty() {
                return Ok(false);
            }
        }
        let buffer = &mut [0; _];
        let orders = OrdersFrame {
            orders: current.orders.clone(),
            resume: (current.resume.as_deref()).filter(|_| current.orders.number == 0),
        };
        let key = Keys::new(self.run_id, self.kernel.version).to_kernel;
        let bytes = frame::encode(&orders, key, buffer);
        let in_the_block = !self.listens || self.at_once && current.orders.number == 0;
        if let Some(bytes) = bytes.filter(|_| !in_the_block) {
            self.machine.write(bytes)?;
            exchange.resent |=
                exchange.last_number.replace(current.orders.number) == Some(current.orders.number);
            exchange.sent = Instant::now();
        }
        Ok(true)
    }

    /// How long the kernel may now go without progress.
    fn limit(&self, current: &BootState) -> Duration {
        let limit = match (current.transcript.state, current.transcript.running()) {
            (State::Ended, _) => WATCH_AFTER_END,
            _ if self.options.gdb => return Duration::MAX,
            (_, Some(position)) => return self.timeout(current, position),
            _ => self.boot_timeout,
        };
        scaled(limit, self.options.timeout_scale)
    }

    /// How long the test at `position` may go without progress.
    fn timeout(&self, current: &BootState, position: u32) -> Duration {
        let own = current.test_at(position).timeout();
        let timeout = own.unwrap_or(self.options.timeout);
        match self.options.gdb {
            true => Duration::MAX,
            false => scaled(timeout, self.options.timeout_scale),
        }
    }

    /// Decodes `count` bytes of the buffer, or with `None` what the decoder still holds.
    pub(super) fn read_console(&mut self, current: &mut BootState, count: Option<usize>) {
        let take = &mut |piece: Piece| match piece {
            Piece::Frame(_, Event::Defmt { bytes, last }) => {
                let line = self.defmt.take(bytes, last, current.transcript.slide());
                current.transcript.log(line.unwrap_or_default().as_bytes());
            }
            piece => current.transcript.take(piece),
        };
        current.decoder.twice = self.twice;
        match count {
            Some(count) => current.decoder.feed(&self.buffer[..count], take),
            None => current.decoder.flush(take),
        }
    }

    /// Checks that the expected kernel has booted, and tells the machine where it lies.
    fn on_hello(&mut self, hello: Hello, current: &BootState) -> Result<()> {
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
            let function = current.test_at(0).function;
            self.break_at(function.wrapping_add(hello.slide))?;
        }
        if hello.listens
            && let Some(fast) = self.machine.fast_reset()
        {
            fast.checkpoint();
        }
        Ok(())
    }
}
