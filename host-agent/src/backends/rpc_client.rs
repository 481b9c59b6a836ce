//! Sends calls to a kharness kernel: the host's end of [`kharness_protocol::remote`].
//!
//! One call is open at a time, and is sent again until it is answered. The *greeting* is the reply
//! `Booted`, which a kernel sends when it is ready for calls.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kharness_protocol::event::{Event, NoteKind, Part};
use kharness_protocol::frame::{self, Key, Keys};
use kharness_protocol::remote::{Call, State, Verb};
use kharness_protocol::request::Request;

use super::{Console, Deadline, lock};
use crate::error::{Error, Result};
use crate::image::Kernel;
use crate::machine::Machine;
use crate::native::decoder::{Decoder, Piece};
use crate::native::{Note, Renderer};
use crate::report::text::located;
use crate::symbols::Symbols;

/// The least and the most time before a call is sent again.
const MIN_RESEND_DELAY: Duration = Duration::from_millis(30);
const MAX_RESEND_DELAY: Duration = Duration::from_secs(1);

/// The state and the bytes that answer a call.
pub(super) type Reply = (State, Vec<u8>);

/// Why a kernel will answer no more calls.
#[derive(Clone, Copy)]
enum End {
    Rebooted,
    Crashed,
    /// It was built without the feature `remote`.
    NoCommands,
}

/// What this boot of the kernel has sent.
#[derive(Default)]
struct Received {
    sequence: Option<u8>,
    reply: Option<(u32, State, Vec<u8>)>,
    /// How far the image was moved. Until the greeting says, frames are from before the reset.
    slide: Option<u64>,
    /// Whether it has answered a call, after which a greeting means another boot.
    is_serving: bool,
    /// Failed checks and crash reports, by their ids.
    notes: BTreeMap<u8, Note>,
    end: Option<End>,
}

impl Received {
    fn take(&mut self, sequence: u8, event: Event, kernel: &Kernel) {
        let is_repeat = self.sequence.replace(sequence) == Some(sequence);
        match event {
            Event::Reply(reply) => {
                match reply.state {
                    State::Booted { .. } if self.is_serving => self.end = Some(End::Rebooted),
                    State::Booted { anchor } => {
                        self.slide = Some(anchor.wrapping_sub(kernel.anchor))
                    }
                    _ if self.slide.is_none() => return,
                    _ => self.is_serving |= reply.number > 0,
                }
                self.reply = Some((reply.number, reply.state, reply.bytes.to_vec()));
            }
            Event::Hello { .. } => self.end = Some(End::NoCommands),
            _ if self.slide.is_none() => {}
            Event::Note { id, part } if !is_repeat => {
                if let Part::Open {
                    kind: kind @ (NoteKind::Problem | NoteKind::Panic),
                    ..
                } = part
                {
                    self.notes.insert(id, Note::new(kind, ""));
                }
                if let Some(note) = self.notes.get_mut(&id) {
                    note.add(part, self.slide.unwrap_or(0));
                }
            }
            Event::Halted { .. } => self.end = Some(End::Crashed),
            _ => {}
        }
    }
}

/// A kernel that takes calls. Dropping it stops the machine.
pub(super) struct RpcClient {
    pub console: Console,
    kernel: &'static Kernel<'static>,
    received: Arc<Mutex<Received>>,
    key: Key,
    number: u32,
    resend_delay: Duration,
}

impl RpcClient {
    pub fn start(
        machine: Box<dyn Machine>,
        kernel: &'static Kernel<'static>,
        deadline: Deadline,
    ) -> Result<Self> {
        let request = Request {
            run_id: fastrand::u32(..),
            twice: machine.is_noisy(),
            remote: true,
            ..Request::default()
        };
        let received = Arc::<Mutex<Received>>::default();
        let keys = Keys::new(request.run_id, kernel.version);
        let (mut decoder, receiver) = (Decoder::new(keys.to_host), Arc::clone(&received));
        let filter = move |bytes: &[u8], keep: &mut dyn FnMut(&[u8])| {
            decoder.feed(bytes, &mut |piece| match piece {
                Piece::Text(text) => keep(text),
                Piece::Frame(sequence, event) => lock(&receiver).take(sequence, event, kernel),
            });
        };
        let body = request
            .encode(&mut [0; _])
            .expect("it has no text")
            .to_vec();
        let mut client = Self {
            console: Console::start_filtered(machine, body, Box::new(filter))?,
            kernel,
            received,
            key: keys.to_kernel,
            number: 0,
            resend_delay: MIN_RESEND_DELAY,
        };
        // Flashing, and the wait for another run's board, have limits of their own.
        client.await_greeting(deadline.renewed())?;
        Ok(client)
    }

    pub fn restart(&mut self, deadline: Deadline, keeps_disks: bool) -> Result<()> {
        let received = Arc::clone(&self.received);
        self.console.boot(move |machine| {
            *lock(&received) = Received::default();
            if let Some(disks) = machine.disks().filter(|_| keeps_disks) {
                disks.keep();
            }
            machine.reset()
        })?;
        self.await_greeting(deadline)
    }

    fn await_greeting(&mut self, deadline: Deadline) -> Result<()> {
        let resend_delay = self.resend_delay;
        self.number = 0;
        let greeted = self.exchange(Verb::Words(0), &[], "the kernel's boot", deadline);
        self.resend_delay = resend_delay;
        // Every greeting that is still on the line comes before this reply.
        let answered = greeted.and_then(|_| self.call(Verb::Words(0), &[], "the kernel", deadline));
        answered
            .map(drop)
            .map_err(|error| error.with_detail(&self.console.last_lines()))
    }

    /// Makes one call. `what` is what the user is waiting for.
    pub fn call(
        &mut self,
        verb: Verb,
        bytes: &[u8],
        what: &str,
        deadline: Deadline,
    ) -> Result<Reply> {
        self.number = self.number.checked_add(1).unwrap_or(1);
        let reply = self.exchange(verb, bytes, what, deadline);
        if reply.is_err() {
            // Any other call cancels a command that is still running.
            self.number = self.number.checked_add(1).unwrap_or(1);
            let _ = self.send(Verb::Words(0), &[]);
        }
        reply
    }

    fn send(&self, verb: Verb, bytes: &[u8]) -> Result<()> {
        let (number, buffer) = (self.number, &mut [0; _]);
        let call = Call {
            number,
            verb,
            bytes,
        };
        let frame = frame::encode(&call, self.key, buffer);
        self.console.send(frame.expect("a chunk fits"))
    }

    fn exchange(
        &mut self,
        verb: Verb,
        bytes: &[u8],
        what: &str,
        deadline: Deadline,
    ) -> Result<Reply> {
        let (mut sent, mut tries) = (Instant::now(), 0);
        loop {
            if let Some(reply) = self.take_reply(what)? {
                // On a slow line the first try was only slow, so the doubled delay stays.
                if tries == 1 {
                    self.resend_delay = (self.resend_delay / 2).max(3 * sent.elapsed());
                    self.resend_delay = self.resend_delay.clamp(MIN_RESEND_DELAY, MAX_RESEND_DELAY);
                }
                return Ok(reply);
            }
            self.console
                .check_running()
                .map_err(|error| self.no_answer(error.cause(), what))?;
            let wait = deadline
                .tick(what)
                .map_err(|error| error.with_detail(&self.findings()))?;
            if tries == 0 || sent.elapsed() >= self.resend_delay {
                if tries > 0 {
                    self.resend_delay = MAX_RESEND_DELAY.min(2 * self.resend_delay);
                }
                self.send(verb, bytes)?;
                (sent, tries) = (Instant::now(), tries + 1);
            }
            self.console.listen(wait.min(Duration::from_millis(10)))?;
        }
    }

    fn take_reply(&self, what: &str) -> Result<Option<Reply>> {
        let mut received = lock(&self.received);
        let is_ours = |(number, state, _): &mut (u32, State, Vec<u8>)| {
            *number == self.number && (*number > 0 || matches!(state, State::Booted { .. }))
        };
        let reply = received.reply.take_if(is_ours);
        let (end, has_notes) = (received.end, !received.notes.is_empty());
        drop(received);
        match (end, reply) {
            (Some(End::NoCommands), _) => Err(Error::usage(
                "the kernel offers no commands",
                "turn on the feature kharness/remote, and set `read` and `remote` in its `Platform`",
            )),
            (Some(End::Rebooted), _) => Err(self.no_answer("the kernel rebooted", what)),
            (Some(End::Crashed), _) => Err(self.no_answer("the kernel crashed", what)),
            (None, Some(_)) if has_notes => {
                Err(self.no_answer("a check failed in the kernel", what))
            }
            (None, reply) => Ok(reply.map(|(_, state, bytes)| (state, bytes))),
        }
    }

    fn no_answer(&self, why: &str, what: &str) -> Error {
        let error = Error::cannot_run(format!("no answer for {what}: {why}"), super::RESTART_HELP);
        error.with_detail(&self.findings())
    }

    /// What the kernel has reported since the last call of this, with symbols.
    fn findings(&self) -> String {
        let notes = std::mem::take(&mut lock(&self.received).notes);
        let render = |note| {
            let (kernel, symbols) = (self.kernel, Symbols::new(&self.kernel.elf));
            let finding = Renderer { kernel, symbols }.finding(note, None, &mut None);
            format!("{}\n", located(&finding))
        };
        notes.into_values().map(render).collect()
    }
}

impl Drop for RpcClient {
    fn drop(&mut self) {
        self.console.close();
    }
}
