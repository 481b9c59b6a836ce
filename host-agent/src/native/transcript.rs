//! What one boot has proved: a pure function of the console's pieces and of what was ordered.
//!
//! Only a frame gives a test a result. Ticks move a guess of which test is running, for its log,
//! its deadline and the blame for a silent crash.

use std::collections::BTreeMap;
use std::time::Duration;

use kharness_protocol::event::{self, Cause, Event, NoteKind, Part};
use kharness_protocol::request::MAX_STATE;

use super::decoder::Piece;
use super::note::Note;
use crate::clipped::Clipped;
use crate::outcome::Bucket;

const MOST_NOTES: usize = 200;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No hello yet.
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
#[derive(Debug, Default)]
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
#[derive(Debug)]
pub struct Restart {
    /// How many tests this boot ran before it.
    pub position: u32,
    /// The worst bucket that it has been in, on any kernel.
    pub standing: Bucket,
    /// The bytes that it wants back.
    pub state: Vec<u8>,
}

/// The transcript of one boot.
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
            state: State::Booting,
            hello: None,
            records: Vec::new(),
            console: Vec::new(),
            outside: Evidence::default(),
            progress: 0,
            requests: 0,
            ticks_in_doubt: false,
            restart: None,
            resumed: None,
            anchor,
            batch: false,
            ordered: 0,
            proven: 0,
            guess: 0,
            red: 0,
            lost: Vec::new(),
            evidence: BTreeMap::new(),
            open: BTreeMap::new(),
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

    fn fail(&mut self, why: &str) {
        self.outside.notes.push(Note::problem(why));
        self.state = State::Broken;
    }

    fn frame(&mut self, event: Event) {
        match event {
            Event::Hello {
                anchor,
                tests,
                listens,
                ..
            } => {
                if self.proven > 0 || !matches!(self.state, State::Booting | State::Waiting) {
                    if self.state == State::Ended {
                        return self.fail("the machine reset after the last test");
                    }
                    self.state = State::Rebooted;
                    return;
                }
                let slide = anchor.wrapping_sub(self.anchor);
                self.hello = Some(Hello {
                    slide,
                    tests,
                    listens,
                });
                self.state = State::Waiting;
                self.requests += 1;
            }
            Event::Started if self.state == State::Waiting => self.reach(self.proven),
            Event::Started | Event::Defmt { .. } | Event::Reply(_) => {}
            Event::Restart {
                position,
                standing,
                red,
                state,
            } => {
                if position >= self.ordered || state.len() > MAX_STATE {
                    return self
                        .fail("the kernel asked for a restart that the protocol does not allow");
                }
                self.results(position, 0, Ending::Lost, Duration::ZERO, red);
                if !self.is_over() {
                    self.halt_for_restart(position, standing, state);
                }
            }
            Event::Progress => self.progress += 1,
            Event::Passed {
                position,
                count,
                micros,
                red,
            } => {
                let time = Duration::from_micros(micros.into()) / count.max(1);
                self.results(position, count, Ending::Result(Bucket::Passed), time, red);
            }
            Event::Finished {
                position,
                bucket,
                micros,
                red,
            } => {
                let earlier = red.saturating_sub(bucket.is_red().into());
                let time = Duration::from_micros(micros.into());
                self.results(position, 1, Ending::Result(bucket), time, earlier);
                self.red = red;
            }
            Event::Note { id, part } => self.note(id, part),
            Event::Halted {
                position,
                cause,
                red,
            } => {
                // A kernel that was booted for a restart crashes on behalf of that test.
                let position = position.or(self.unfinished().filter(|_| self.running().is_none()));
                match position.filter(|&position| position >= self.proven) {
                    Some(at) => self.results(at, 1, Ending::Halted(cause), Duration::ZERO, red),
                    None => {
                        self.count_red(red);
                        if cause != Cause::Tainted {
                            self.fail("the kernel crashed outside any test");
                        }
                    }
                }
                self.state = State::Halted;
            }
            Event::Ready { position, red } => {
                self.results(position, 0, Ending::Lost, Duration::ZERO, red);
                if !self.is_over() {
                    self.state = State::Waiting;
                    self.requests += 1;
                }
            }
            Event::End { position, red } => {
                self.results(position, 0, Ending::Lost, Duration::ZERO, red);
                if self.proven < self.ordered {
                    self.fail("the kernel ended the run before its plan was done");
                } else if !self.is_over() {
                    self.state = State::Ended;
                }
            }
        }
    }

    fn halt_for_restart(&mut self, position: u32, standing: Bucket, state: &[u8]) {
        let notes = &mut self.evidence_of(Some(position)).notes;
        if standing.is_red() && !notes.iter().any(Note::is_red) {
            notes.push(Note::problem("its report was damaged on the line"));
        }
        self.restart = Some(Restart {
            position,
            standing: self.worst_bucket(position, standing),
            state: state.to_vec(),
        });
        self.state = State::Halted;
    }

    /// `bucket`, or a worse one that the test at `position` was in on an earlier kernel.
    fn worst_bucket(&self, position: u32, bucket: Bucket) -> Bucket {
        let earlier = self.resumed.filter(|_| position == 0);
        earlier.map_or(bucket, |earlier| earlier.min(bucket))
    }

    /// The kernel is at `position`: whatever has no result before it is lost.
    fn reach(&mut self, position: u32) {
        for position in self.proven..position {
            let record = self.record(position, Ending::Lost, Duration::ZERO);
            self.lost.push(record);
        }
        if self.state != State::Running || position > self.proven {
            self.progress += 1;
        }
        (self.proven, self.guess) = (position, position);
        self.ticks_in_doubt = false;
        self.state = State::Running;
    }

    fn record(&mut self, position: u32, ending: Ending, time: Duration) -> Record {
        Record {
            position,
            ending: match ending {
                Ending::Result(bucket) => Ending::Result(self.worst_bucket(position, bucket)),
                other => other,
            },
            time,
            evidence: self.take_evidence(position),
            console_end: self.console.len(),
        }
    }

    /// Takes in `count` results. The kernel had counted `red` red ones before them.
    fn results(&mut self, first: u32, count: u32, ending: Ending, time: Duration, red: u32) {
        let end = first.saturating_add(count);
        if self.hello.is_none() || self.state == State::Ended || end > self.ordered {
            return self.fail("the kernel sent a result for a test that was not ordered");
        } else if first < self.proven {
            return self.fail("the kernel sent a second result for one test");
        }
        let waits = count == 0 && self.state == State::Waiting && first == self.proven;
        if !waits {
            self.reach(first);
        }
        self.count_red(red);
        for position in first..end {
            let record = self.record(position, ending, time);
            self.records.push(record);
        }
        (self.proven, self.guess) = (end, end);
        self.progress += u64::from(!waits);
        // Text that false ticks handed to later tests belongs to none of them.
        self.evidence.retain(|&position, _| position <= end);
    }

    /// Compares the kernel's count of red results with ours, which a lost one would lower.
    fn count_red(&mut self, red: u32) {
        if red != self.red {
            self.red = red;
            if let [only] = &mut self.lost[..] {
                only.ending = Ending::Result(Bucket::Failed);
                let why = "the kernel counted it as red, but its result was damaged on the line";
                only.evidence.notes.push(Note::problem(why));
            } else if self.lost.is_empty() {
                let why = "a check failed after its test had ended";
                self.outside.notes.push(Note::problem(why));
            } else {
                let why = "a test failed, and its result was damaged on the line";
                self.outside.notes.push(Note::problem(why));
            }
        }
        self.records.append(&mut self.lost);
    }

    fn note(&mut self, id: u8, part: Part) {
        if let Part::Open { position, kind, .. } = part {
            let live = self.proven..self.ordered;
            let position = position.filter(|position| live.contains(position));
            position.inspect(|&position| self.reach(position));
            let notes = &mut self.evidence_of(position).notes;
            let note = Note::new(kind, "");
            // The first red note always counts, however much was said before it.
            let is_news = note.is_red() && !notes.iter().any(Note::is_red);
            if notes.len() >= MOST_NOTES && !is_news && kind != NoteKind::Panic {
                self.open.remove(&id);
                return;
            }
            notes.push(note);
            let index = notes.len() - 1;
            self.open.insert(id, (position, index));
        }
        let slide = self.slide();
        if let Some(&(position, index)) = self.open.get(&id)
            && let Some(note) = self.evidence_of(position).notes.get_mut(index)
        {
            note.add(part, slide);
        }
    }
}
