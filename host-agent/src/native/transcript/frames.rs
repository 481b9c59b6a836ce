//! Applies each frame to the transcript, and fails the run on one that breaks the protocol.

use std::time::Duration;

use kharness_protocol::event::{Cause, DisksAfter, Event, NoteKind, Part};
use kharness_protocol::request::MAX_STATE;

use super::{Bucket, Ending, Hello, Note, Record, Restart, State, Transcript};

const MOST_NOTES: usize = 200;
const MOST_LEAK_NOTES: usize = 10_000;

impl Transcript {
    pub(super) fn frame(&mut self, event: Event) {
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
                disks,
            } => {
                if position >= self.ordered || state.len() > MAX_STATE {
                    return self
                        .fail("the kernel asked for a restart that the protocol does not allow");
                }
                self.results(position, 0, Ending::Lost, Duration::ZERO, red);
                if !self.is_over() {
                    self.halt_for_restart(position, standing, state, disks);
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

    fn fail(&mut self, why: &str) {
        self.outside.notes.push(Note::problem(why));
        self.state = State::Broken;
    }

    fn halt_for_restart(
        &mut self,
        position: u32,
        standing: Bucket,
        state: &[u8],
        disks: DisksAfter,
    ) {
        let notes = &mut self.evidence_of(Some(position)).notes;
        if standing.is_red() && !notes.iter().any(Note::is_red) {
            notes.push(Note::problem("its report was damaged on the line"));
        }
        self.restart = Some(Restart {
            position,
            standing: self.worst_bucket(position, standing),
            state: state.to_vec(),
            disks,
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
                let why = "a check failed after its test had ended, or a leak's report was damaged on the line";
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
            let mut note = Note::new(kind, "");
            // Most of these are dropped once their leaks are judged, so they have their own limit.
            let leaks = notes.iter().filter(|note| note.is_left_to_host()).count();
            if leaks >= MOST_LEAK_NOTES && note.is_left_to_host() {
                note = Note::problem("too many leaks for `allow_leaks` to be applied: ");
            }
            // The first red note always counts, however much was said before it.
            let is_news = note.is_red() && !notes.iter().any(Note::is_red);
            // A long list of places must not crowd out the other findings.
            let places = notes.iter().filter(|note| note.is_once_per_place).count();
            if notes.len() - leaks - places.min(10 * MOST_NOTES) >= MOST_NOTES
                && !is_news
                && !note.is_left_to_host()
                && kind != NoteKind::Panic
            {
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
            let had_ledger = note.ledger.is_some();
            note.add(part, slide);
            let ends_leak = note.kind == NoteKind::Leak && note.ledger.is_some() && !had_ledger;
            self.red += u32::from(ends_leak);
            let notes = &mut self.evidence_of(position).notes;
            if let Some((last, earlier)) = notes.split_last()
                && last.is_once_per_place
                && earlier.iter().any(|other| last.repeats(other))
            {
                notes.pop();
                self.open.remove(&id);
            }
        }
    }
}
