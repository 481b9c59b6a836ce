//! The events for memory: whether a side may access it now, what it has accessed, and what that
//! shows to be shared.

use core::mem;

use kharness_protocol::event::Action;

use super::plan::{Candidate, Point, place_of};
use super::{DEVICES, Detail, NEVER, RECORDED_LAPS, SIDES, Scheduler, Stuck, mix};

/// An access that another side could conflict with.
#[derive(Clone, Copy)]
pub struct Access {
    pub action: Action,
    /// The address that the side uses, which is compared with freed blocks.
    pub address: usize,
    /// The physical address or [`DEVICES`], which is compared with other accesses.
    pub location: usize,
    pub size: u32,
}

/// What the source is to do about an access.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permit {
    /// Record it and do it.
    Proceed,
    /// Only do it: it repeats an access of a spin.
    Repeat,
    /// Nothing: the side has been preempted, and asks again in its next turn.
    Preempted,
    /// Record and do only the read of this update, and then call [`Scheduler::preempt`].
    ReadOnly,
    /// Record and do the write of the update, with the value that was read before the preemption.
    WriteOnly,
}

impl Access {
    /// An access to memory that has one address only.
    #[inline(always)]
    pub fn new(action: Action, address: usize, size: u32) -> Self {
        Self {
            action,
            address,
            location: address,
            size,
        }
    }
}

impl Detail {
    #[inline(always)]
    fn index(self) -> usize {
        match self {
            Self::Stack(side) => side % SIDES,
            Self::PageWalks => SIDES,
        }
    }
}

impl<T: Copy + Default> Scheduler<T> {
    /// Whether the source is to report this kind of access in the current pass.
    #[inline(always)]
    pub fn wants(&self, detail: Detail) -> bool {
        self.needed_in[detail.index()] < self.pass
    }

    /// Asks for this kind of access from the next pass on.
    #[inline(always)]
    pub fn need(&mut self, detail: Detail) {
        if self.needed_in[detail.index()] == NEVER {
            (self.needed_in[detail.index()], self.learned) = (self.pass.min(NEVER), true);
        }
    }

    /// Whether the current side is inside the allocator, whose accesses a source leaves out.
    #[inline(always)]
    pub fn is_in_heap(&self) -> bool {
        self.sides[self.current()].heap_depth > 0
    }

    /// Event: the current side is about to make `access`, the first of its instruction.
    #[inline(always)]
    pub fn ask(&mut self, access: Access) -> Result<Permit, Stuck> {
        let (own, active_in) = (self.current(), self.turn.active_in);
        let instruction = self.instruction();
        let is_same = mem::replace(&mut instruction.address, access.address) == access.address;
        let (shared_in, count) = (instruction.shared_in, instruction.count[own]);
        if is_same && self.turn.pauses.min(count) >= RECORDED_LAPS {
            self.skipped_laps = true;
            return Ok(Permit::Repeat);
        }
        let mut permit = Permit::Proceed;
        if shared_in < self.pass {
            if mem::take(&mut self.side().is_split) {
                permit = Permit::WriteOnly;
            } else if let Some(active_in) = active_in
                && self.preempts(false, shared_in.max(active_in))?
            {
                return self.preempt().map(|()| Permit::Preempted);
            } else if access.action == Action::Updates && self.preempts(true, shared_in)? {
                self.side().is_split = true;
                return Ok(Permit::ReadOnly);
            }
            self.turn.active_in = Some(shared_in.min(active_in.unwrap_or(NEVER)));
            // How often a device is polled may differ from run to run.
            if access.location != DEVICES || access.action != Action::Reads {
                let step = self.side().instruction as usize * SIDES + own;
                self.run.history = mix(self.run.history, step as u64);
            }
        } else {
            self.run.has_private_access = true;
        }
        self.instruction().count[own] = count.wrapping_add(1);
        Ok(permit)
    }

    /// Event: the current side makes `access`.
    #[inline(always)]
    pub fn record(&mut self, access: Access) -> Result<(), Stuck> {
        let mut entry = self.entry(access);
        // The ledger reports a second free, and lets the schedule go on.
        let free = (self.log.freed(&entry)).filter(|_| entry.action != Action::Frees);
        entry.again &= free.is_none();
        (self.log.add(entry)).ok_or_else(|| self.overrun(Stuck::NoRoom))?;
        free.map_or(Ok(()), |free| {
            let offset = entry.address.saturating_sub(free.address);
            Err(Stuck::UseAfterFree { free, offset })
        })
    }

    /// Event: the current side's access depends on the page table entry at `location`.
    #[inline]
    pub fn record_walk(&mut self, location: usize) -> Result<(), Stuck> {
        let mut entry = self.entry(Access::new(Action::Reads, 0, size_of::<u64>() as u32));
        (entry.location, entry.is_walk) = (location, true);
        (self.log.entries.push(entry)).ok_or_else(|| self.overrun(Stuck::NoRoom))
    }

    /// Event: the current side enters the allocator, to free `block` if that has a `size`. Gives
    /// `false` if it has been preempted first.
    pub fn enter_heap(&mut self, block: usize, size: usize) -> Result<bool, Stuck> {
        if size > 0 && !self.is_in_heap() {
            let free = Access::new(Action::Frees, block, size.try_into().unwrap_or(u32::MAX));
            match self.ask(free)? {
                Permit::Preempted => return Ok(false),
                Permit::Repeat => {}
                _ => self.record(free)?,
            }
        }
        self.side().heap_depth += 1;
        Ok(true)
    }

    /// Event: the current side leaves the allocator, with a new `block` if that has a `size`.
    pub fn leave_heap(&mut self, block: usize, size: usize) {
        self.side().heap_depth -= 1;
        self.log.allocated(block..block.saturating_add(size));
    }

    /// Whether the plan preempts the current side here. If another plan could, notes a candidate.
    #[inline(always)]
    fn preempts(&mut self, inside: bool, learned_in: u32) -> Result<bool, Stuck> {
        let (own, taken) = (self.current(), self.run.taken);
        let planned = self.plan.schedule.points.get(taken).copied();
        // A fresh kernel has no candidates from earlier schedules, so it collects them on its way.
        let collects = planned.map_or(self.collects, |_| self.plan.schedule.on_fresh_kernel);
        if self.sides[self.other()].finished || planned.is_none() && !collects {
            return Ok(false);
        }
        let point = Point {
            side: own as u8,
            inside,
            place: place_of(self.instruction().pc),
            earlier: self.instruction().count[own],
        };
        let history = (self.run.history >> 32) as u32;
        let is_alike = |chosen: Candidate| chosen.history == history;
        let is_planned = planned == Some(point) && self.plan.chosen[taken].is_none_or(is_alike);
        if !is_planned && collects {
            let candidate = Candidate {
                point,
                history,
                learned_in,
                level: taken as u8,
            };
            (self.candidates.push(candidate)).ok_or_else(|| self.overrun(Stuck::NoRoom))?;
        }
        Ok(is_planned)
    }

    /// Notes the conflicts of the schedule that has just ended. Gives `None` if there is no room.
    #[inline]
    pub(super) fn learn(&mut self) -> Option<()> {
        if self.run.has_private_access {
            self.log.index()?;
            let mut is_remapped = self.needed_in[Detail::PageWalks.index()] != NEVER;
            for entry in self.log.entries.iter() {
                let instruction = &mut self.instructions[entry.instruction as usize];
                instruction.writes |= entry.size > 0 && entry.action != Action::Reads;
                let shared_in = &mut instruction.shared_in;
                let is_news = *shared_in == NEVER || entry.is_walk && !is_remapped;
                if is_news && self.log.conflicts(entry) {
                    (*shared_in, self.learned) = (self.pass.min(*shared_in), true);
                    is_remapped |= entry.is_walk;
                }
            }
            if is_remapped {
                self.need(Detail::PageWalks);
            }
        }
        Some(())
    }
}
