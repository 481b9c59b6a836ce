//! When the turn passes: at a preemption, when a side waits, and when it ends.

use kharness_protocol::event::Action;

use super::{Engine, Next, Stop, Turn};
use crate::search::race::search::cpu::Registers;
use crate::search::race::search::trace::Entry;
use crate::search::race::search::waiting::{Moment, PATIENCE, SPIN_STEPS, Verdict, Wait, mix};

impl Engine {
    #[inline]
    pub(super) fn give_turn_to(&mut self, next: usize) {
        // SAFETY: `begin`'s caller vouches for both identities.
        unsafe { self.side().identity.change_to(self.sides[next].identity) };
        (self.current, self.writing, self.faulting) = (next, None, None);
        self.time += 1;
        self.turn = Turn {
            began: self.time,
            ..Turn::default()
        };
    }

    /// Lets the other side run, unless it has finished.
    fn hand_over(&mut self) {
        let other = self.current ^ 1;
        self.give_turn_to(other ^ usize::from(self.sides[other].finished));
    }

    pub(super) fn preempt(&mut self) -> Result<(), Stop> {
        self.mark(Action::IsPreempted)?;
        (self.taken, self.fruitless) = (self.taken + 1, 0);
        self.hand_over();
        Ok(())
    }

    pub(super) fn finish_side(&mut self) -> Option<Next> {
        (self.side().finished, self.side().wait, self.fruitless) = (true, None, 0);
        let done = self.sides[self.current ^ 1].finished;
        // The CPU ends up with side a's identity, which is its own.
        self.give_turn_to(if done { 0 } else { self.current ^ 1 });
        done.then_some(Next::Done)
    }

    fn mark(&mut self, action: Action) -> Result<(), Stop> {
        let again = false;
        let entry = Entry {
            again,
            ..self.entry(action, 0, 0)
        };
        self.trace.add(entry).ok_or(Stop::NoRoom)
    }

    fn now(&self) -> Moment {
        Moment {
            time: self.time,
            points: self.points.len(),
        }
    }

    /// Counts the step that the current side is about to take, which may end its wait.
    #[inline(always)]
    pub(super) fn note_progress(&mut self) -> Result<(), Stop> {
        self.time = self.time.wrapping_add(1);
        let (own, time, began) = (self.current % 2, self.time, self.began);
        let site = self.site();
        let last = core::mem::replace(&mut site.last[own], time);
        if last < began {
            (site.count[own], site.runs) = (0, site.runs.saturating_add(1));
        }
        if last < self.turn.began {
            self.turn.pauses = 0;
        }
        if self
            .side()
            .wait
            .as_ref()
            .is_some_and(|wait| last < wait.since.time)
        {
            (self.side().wait, self.fruitless, self.turn.linger) = (None, 0, 0);
        }
        if time > self.deadline {
            return Err(self.overrun(Stop::Endless));
        }
        Ok(())
    }

    /// Why a schedule has hit a limit: `otherwise`, unless it was spent in waiting.
    #[cold]
    pub(super) fn overrun(&self, otherwise: Stop) -> Stop {
        if self.is_stalled() {
            Stop::Deadlock
        } else {
            otherwise
        }
    }

    fn is_stalled(&self) -> bool {
        self.sides
            .iter()
            .all(|side| side.finished || side.wait.is_some())
    }

    /// The current side changes something that cannot be compared between laps.
    #[inline(always)]
    pub(super) fn change_unseen(&mut self) {
        self.writes.add(u64::MAX, self.time);
    }

    /// The current side has stepped over a write. It has `completed` unless it faulted.
    #[inline(always)]
    pub(super) fn wrote(&mut self, address: usize, size: u8, completed: bool) {
        if self.probing && completed {
            // SAFETY: the side has just written these bytes.
            let byte = |offset| unsafe { ((address + offset) as *const u8).read_volatile() };
            let value = (0..size.into()).fold(0, |hash, offset| mix(hash, byte(offset).into()));
            self.writes.add(address as u64, value);
        } else {
            self.change_unseen();
        }
        if self.turn.linger > 0 {
            self.turn.linger -= 1;
            if self.turn.linger == 0 {
                self.hand_over();
            }
        }
    }

    /// The current side has jumped backwards.
    pub(super) fn end_lap(&mut self, registers: &Registers) -> Result<(), Stop> {
        let seed = mix(self.side().call.into(), registers.flags as u64);
        let state = (registers.general.iter()).fold(seed, |hash, &value| mix(hash, value as u64));
        let (now, turn, writes) = (self.now(), self.turn.began, self.writes);
        let polled = core::mem::take(&mut self.turn.polled);
        match self.site().lap.end(now, turn, state, writes) {
            Verdict::Working => {}
            // The device may end this loop by itself, or only once the other side has acted.
            Verdict::Suspect(since) if polled => {
                self.points.truncate(since.points);
                self.pause(false)?;
            }
            Verdict::Suspect(_) => self.probing = true,
            Verdict::Waiting(wait) => self.wait(wait)?,
        }
        Ok(())
    }

    /// The current side has executed `pause` or `hlt`. No interrupt will come, so both are no-ops. A
    /// loop that `halts` cannot give up without one, so it is not followed.
    pub(super) fn pause(&mut self, halts: bool) -> Result<(), Stop> {
        self.turn.pauses += 1;
        if self.turn.pauses == 2 {
            self.turn.pausing_since = self.now();
        }
        if self.turn.pauses < PATIENCE {
            return Ok(());
        }
        if self.turn.pauses == PATIENCE {
            let frames = self.backtrace(self.current);
            let spin = frames.fold(0, |hash, pc| mix(hash, pc as u64));
            self.turn.spin = (spin, self.time + SPIN_STEPS);
        }
        let (spin, followed_until) = self.turn.spin;
        if !self.endless_spins.contains(&spin) {
            if !halts {
                if self.time < followed_until && !self.trace.entries.is_half_full() {
                    return Ok(());
                }
                self.spins_followed = self.spins_followed.min(self.turn.pauses);
            }
            if self.endless_spins.push(spin).is_ok() {
                self.deadline += SPIN_STEPS;
            }
        }
        self.wait(Wait {
            since: self.turn.pausing_since,
            state: None,
            writes: 0,
        })
    }

    fn wait(&mut self, wait: Wait) -> Result<(), Stop> {
        // A preemption in these laps would add nothing to those before them and to the hand-over.
        self.points.truncate(wait.since.points);
        let before = self.side().wait.replace(wait);
        if before.is_none() {
            self.mark(Action::Waits)?;
        }
        let unchanged = wait.state.is_some() && before.is_some_and(|b| b.state == wait.state);
        self.fruitless = if unchanged { self.fruitless + 1 } else { 0 };
        // A lap that writes may hold a lock for part of its way, so each hand-over comes one write
        // later than the last. It is a deadlock only once all of them have been tried.
        let phases = self
            .sides
            .iter()
            .filter_map(|side| side.wait)
            .map(|wait| wait.writes + 1);
        if self.is_stalled() && self.fruitless > 2 * phases.sum::<u32>() {
            return Err(Stop::Deadlock);
        }
        self.turn.linger = self.side().waits % (wait.writes + 1);
        self.side().waits += 1;
        if self.turn.linger == 0 {
            self.hand_over();
        }
        Ok(())
    }
}
