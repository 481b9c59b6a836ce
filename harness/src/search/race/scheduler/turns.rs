//! The events that pass the turn on: a side is preempted, waits or ends.

use kharness_protocol::event::Action;

use super::spin::{LONG_SPIN_PAUSES, LapEnd, Moment, SPIN_STEPS, Wait, mix};
use super::{Scheduler, Stuck, Turn};

impl<T: Copy + Default> Scheduler<T> {
    #[inline]
    pub(super) fn give_turn_to(&mut self, next: usize) {
        self.current = next;
        self.time += 1;
        self.turn = Turn {
            began: self.time,
            ..Turn::default()
        };
    }

    /// Lets the other side run, unless it has finished.
    fn hand_over(&mut self) {
        let other = self.other();
        self.give_turn_to(if self.sides[other].finished {
            self.current
        } else {
            other
        });
    }

    /// Takes the turn from the current side, as the plan says.
    pub fn preempt(&mut self) -> Result<(), Stuck> {
        self.mark(Action::IsPreempted)?;
        (self.run.taken, self.run.idle_waits) = (self.run.taken + 1, 0);
        self.hand_over();
        Ok(())
    }

    /// Event: the current side ends. Gives `true` if it was the last.
    pub fn finish_side(&mut self) -> bool {
        (self.side().finished, self.side().wait, self.run.idle_waits) = (true, None, 0);
        self.hand_over();
        self.side().finished
    }

    fn now(&self) -> Moment {
        Moment {
            time: self.time,
            candidates: self.candidates.len(),
        }
    }

    /// Counts the instruction that the current side has reached, which may end its wait.
    #[inline(always)]
    pub(super) fn count_step(&mut self) -> Result<(), Stuck> {
        self.time = self.time.wrapping_add(1);
        let (own, time, began) = (self.current(), self.time, self.run.began);
        let instruction = self.instruction();
        let last = core::mem::replace(&mut instruction.last[own], time);
        if last < began {
            (instruction.count[own], instruction.runs) = (0, instruction.runs.saturating_add(1));
        }
        if last < self.turn.began {
            self.turn.pauses = 0;
        }
        if (self.side().wait.as_ref()).is_some_and(|wait| last < wait.since.time) {
            (self.side().wait, self.run.idle_waits, self.turn.writes_left) = (None, 0, 0);
        }
        if time > self.run.deadline {
            return Err(self.overrun(Stuck::Endless));
        }
        Ok(())
    }

    /// Why a schedule has hit a limit: `otherwise`, unless it was spent in waiting.
    #[cold]
    pub(super) fn overrun(&self, otherwise: Stuck) -> Stuck {
        match self.is_stalled() {
            true => Stuck::Deadlock,
            false => otherwise,
        }
    }

    fn is_stalled(&self) -> bool {
        (self.sides.iter()).all(|side| side.finished || side.wait.is_some())
    }

    /// Event: the current side does something that cannot be compared between laps, such as
    /// reading a clock. It `polls` if it reads a device.
    #[inline(always)]
    pub fn unknown_effect(&mut self, polls: bool) {
        self.turn.polled |= polls;
        self.writes.add(u64::MAX, self.time);
    }

    /// Event: the current side has written at `address`, even in its own stack. `value` gives a
    /// hash of what it wrote, if that is known.
    #[inline(always)]
    pub fn wrote(&mut self, address: usize, value: impl FnOnce() -> Option<u64>) {
        match self.run.wants_values.then(value).flatten() {
            Some(value) => self.writes.add(address as u64, value),
            None => self.unknown_effect(false),
        }
        if self.turn.writes_left > 0 {
            self.turn.writes_left -= 1;
            if self.turn.writes_left == 0 {
                self.hand_over();
            }
        }
    }

    /// Event: the current side has jumped backwards. `registers` is a hash of its state outside
    /// memory.
    pub fn end_lap(&mut self, registers: u64) -> Result<(), Stuck> {
        let state = mix(registers, self.side().call.into());
        let (now, turn, writes) = (self.now(), self.turn.began, self.writes);
        let polled = core::mem::take(&mut self.turn.polled);
        match self.instruction().lap.end(now, turn, state, writes) {
            LapEnd::Working => {}
            // The device may end this loop by itself, or only once the other side has acted.
            LapEnd::Suspect(since) if polled => {
                self.candidates.truncate(since.candidates);
                self.pause(false)?;
            }
            LapEnd::Suspect(_) => self.run.wants_values = true,
            LapEnd::Waiting(wait) => self.wait(wait)?,
        }
        Ok(())
    }

    /// Event: the current side gives a spin hint, or `halts` until an interrupt. None will come, so
    /// it goes on in both cases. A loop that halts cannot give up without one, and is not followed.
    pub fn pause(&mut self, halts: bool) -> Result<(), Stuck> {
        self.turn.pauses += 1;
        let pauses = self.turn.pauses;
        if pauses == 2 {
            self.turn.pausing_since = self.now();
        }
        if pauses < LONG_SPIN_PAUSES {
            return Ok(());
        }
        if pauses == LONG_SPIN_PAUSES {
            let spin = (self.backtrace(self.current())).fold(0, |hash, pc| mix(hash, pc as u64));
            self.turn.spin = (spin, self.time + SPIN_STEPS);
        }
        let (spin, followed_until) = self.turn.spin;
        if !self.endless_spins.contains(&spin) {
            if !halts {
                if self.time < followed_until && !self.log.entries.is_half_full() {
                    return Ok(());
                }
                self.spins_followed = Some(self.spins_followed.unwrap_or(pauses).min(pauses));
            }
            if self.endless_spins.push(spin).is_ok() {
                self.run.deadline += SPIN_STEPS;
            }
        }
        self.wait(Wait {
            since: self.turn.pausing_since,
            state: None,
            writes: 0,
        })
    }

    fn wait(&mut self, wait: Wait) -> Result<(), Stuck> {
        // A preemption in these laps would add nothing to those before them and to the hand-over.
        self.candidates.truncate(wait.since.candidates);
        let before = self.side().wait.replace(wait);
        if before.is_none() {
            self.mark(Action::Waits)?;
        }
        let unchanged = wait.state.is_some() && before.is_some_and(|b| b.state == wait.state);
        self.run.idle_waits = if unchanged {
            self.run.idle_waits + 1
        } else {
            0
        };
        // A lap that writes may hold a lock for part of its way, so each hand-over comes one write
        // later than the last. It is a deadlock only once all of them have been tried.
        let waits = self.sides.iter().filter_map(|side| side.wait);
        let phases = waits.map(|wait| wait.writes + 1).sum::<u32>();
        if self.is_stalled() && self.run.idle_waits > 2 * phases {
            return Err(Stuck::Deadlock);
        }
        self.turn.writes_left = self.side().waits % (wait.writes + 1);
        self.side().waits += 1;
        if self.turn.writes_left == 0 {
            self.hand_over();
        }
        Ok(())
    }
}
