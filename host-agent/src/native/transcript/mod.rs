//! What the console of one boot has shown: each test's result, notes and log. It depends only on
//! the console's pieces and on what was ordered.
//!
//! Only a frame gives a test a result, and such a test is *proven*. A *tick* is the one byte that a
//! batched pass sends. Ticks move a guess of which test is running, which decides where console
//! text belongs, which timeout applies, and which test a silent crash fails.

mod frames;

use std::collections::BTreeMap;
use std::time::Duration;

use kharness_protocol::event::{self, Cause, DisksAfter};

use super::decoder::Piece;
use super::note::Note;
use crate::clipped::Clipped;
use crate::outcome::Bucket;

/// How the kernel introduced itself.
#[derive(Clone, Copy, Debug)]
pub struct Hello {
    /// How far above its link address it was loaded.
    pub slide: u64,
    /// How many tests it holds.
    pub tests: u32,
    /// Whether it takes orders on the line.
    pub listens: bool,
}

/// Where the boot is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// No hello yet.
    #[default]
    Booting,
    /// The kernel has no orders, or has not taken the last ones yet.
    Waiting,
    /// It is obeying orders.
    Running,
    /// It has sent its end record.
    Ended,
    /// It has halted, and said why.
    Halted,
    /// It said hello again, so something reset it.
    Rebooted,
    /// It broke the protocol, and nothing more from it counts.
    Broken,
}

/// How a test ended, as far as the frames tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The kernel gave its result.
    Result(Bucket),
    /// The kernel halted in it.
    Halted(Cause),
    /// Its result never arrived.
    Lost,
}

/// What a test said while it ran.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// Its findings.
    pub notes: Vec<Note>,
    /// Its part of the console.
    pub log: Clipped,
}

/// One test's part of the transcript.
#[derive(Debug)]
pub struct Record {
    /// How many tests this boot ran before it.
    pub position: u32,
    /// How it ended.
    pub ending: Ending,
    /// How long it took.
    pub time: Duration,
    /// What it said.
    pub evidence: Evidence,
    /// How much of [`Transcript::console`] came before it.
    pub console_end: usize,
}

/// A test's request to start again on a fresh kernel.
#[derive(Clone, Debug)]
pub struct Restart {
    /// How many tests this boot ran before it.
    pub position: u32,
    /// The worst bucket that it has been in, on any kernel.
    pub standing: Bucket,
    /// The bytes that it wants back.
    pub state: Vec<u8>,
    /// What it wants on the disks.
    pub disks: DisksAfter,
}

/// The transcript of one boot.
#[derive(Default)]
pub struct Transcript {
    /// Where the boot is.
    pub state: State,
    /// The kernel's hello, once it has come.
    pub hello: Option<Hello>,
    /// Finished tests, in order, for the caller to take.
    pub records: Vec<Record>,
    /// Console text, for the caller to take.
    pub console: Vec<u8>,
    /// What was said outside any test. A red note here fails the run.
    pub outside: Evidence,
    /// Counts signs of progress: each renews the deadline.
    pub progress: u64,
    /// Counts the times that the kernel has asked for orders.
    pub requests: u64,
    /// Whether the kernel should have ticked and sent something else.
    pub ticks_in_doubt: bool,
    /// The request with which the kernel halted, if it did so for a restart.
    pub restart: Option<Restart>,
    /// The standing of the first test, if it began on an earlier kernel.
    resumed: Option<Bucket>,
    anchor: u64,
    batch: bool,
    ordered: u32,
    proven: u32,
    guess: u32,
    red: u32,
    /// Lost results, until the kernel's count of red ones shows whether any was a failure.
    lost: Vec<Record>,
    evidence: BTreeMap<u32, Evidence>,
    /// The open notes: the test of each and its index there.
    open: BTreeMap<u8, (Option<u32>, usize)>,
}

impl Transcript {
    /// The transcript of a kernel whose request block is linked at `anchor`.
    pub fn new(anchor: u64) -> Self {
        Self {
            anchor,
            ..Self::default()
        }
    }

    /// Notes that the first test began on an earlier kernel, and what it had come to there.
    pub fn resume(&mut self, standing: Bucket, evidence: Evidence) {
        self.resumed = Some(standing);
        self.evidence.insert(0, evidence);
    }

    /// Notes that `tests` more tests have been ordered.
    pub fn order(&mut self, tests: u32, batch: bool) {
        self.ordered += tests;
        self.batch = batch;
    }

    /// The position of the first test that has no record.
    pub fn proven(&self) -> u32 {
        self.proven
    }

    /// The position of the test that is probably running.
    pub fn running(&self) -> Option<u32> {
        let active = matches!(self.state, State::Running | State::Rebooted);
        (active && self.guess < self.ordered).then_some(self.guess)
    }

    /// The position of the test that has begun and not ended: it is running, or is between the two
    /// kernels of a restart.
    pub fn unfinished(&self) -> Option<u32> {
        let leaving = self.restart.as_ref().map(|restart| restart.position);
        let arriving = (self.resumed.is_some() && self.proven == 0).then_some(0);
        self.running().or(leaving).or(arriving)
    }

    /// Whether every order has been obeyed, and the kernel waits for more.
    pub fn is_idle(&self) -> bool {
        self.state == State::Waiting && self.proven == self.ordered
    }

    /// Whether nothing more is to come from this boot.
    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Halted | State::Rebooted | State::Broken)
    }

    /// How far above its link address the kernel was loaded.
    pub fn slide(&self) -> u64 {
        self.hello.map_or(0, |hello| hello.slide)
    }

    /// Takes what the test at `position` has said so far.
    pub fn take_evidence(&mut self, position: u32) -> Evidence {
        self.open.retain(|_, (test, _)| *test != Some(position));
        self.evidence.remove(&position).unwrap_or_default()
    }

    /// Gives up on lost results when the boot is over with no count of red ones.
    pub fn close(&mut self) {
        self.records.append(&mut self.lost);
    }

    /// Takes in the next piece of the console.
    pub fn take(&mut self, piece: Piece) {
        match piece {
            _ if self.is_over() => {}
            Piece::Text(text) => self.text(text),
            Piece::Frame(_, event) => self.frame(event),
        }
    }

    /// Adds text to the log of the running test.
    pub fn log(&mut self, text: &[u8]) {
        if !text.is_empty() {
            self.console.extend_from_slice(text);
            self.evidence_of(self.running()).log.push(text);
        }
    }

    fn evidence_of(&mut self, position: Option<u32>) -> &mut Evidence {
        match position {
            Some(position) => self.evidence.entry(position).or_default(),
            None => &mut self.outside,
        }
    }

    fn text(&mut self, mut text: &[u8]) {
        while self.batch
            && !self.ticks_in_doubt
            && self.state == State::Running
            && let Some(at) = text.iter().position(|&byte| event::is_tick(byte))
        {
            if text[at] != event::tick(self.guess) || self.guess + 1 >= self.ordered {
                self.ticks_in_doubt = true;
                break;
            }
            self.log(&text[..at]);
            self.guess += 1;
            self.progress += 1;
            text = &text[at + 1..];
        }
        self.log(text);
    }
}
