//! The memory that a side touches: tracing it, preempting at it, and learning what is shared.

use kharness_protocol::event::Action;

use super::{Engine, NEVER, Stop};
use crate::search::race::search::cpu::Registers;
use crate::search::race::search::decode::{Effect, Memory, Segment};
use crate::search::race::search::plan::{Point, Preemption, place_of};
use crate::search::race::search::waiting::mix;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    Memory,
    /// A register of the local APIC.
    OwnCpu,
    /// The instruction has to wait for the side's next turn.
    Preempted,
}

/// An access that the other side could conflict with.
#[derive(Clone, Copy)]
struct Access {
    address: usize,
    size: u32,
    action: Action,
}

impl Engine {
    /// Deals with the operands of the instruction that the current side is at.
    #[inline(always)]
    pub(super) fn touch_operands(&mut self, registers: &Registers) -> Result<Touch, Stop> {
        let mut touch = Touch::Memory;
        let [first, second] = self.site().instruction.memory;
        let first = first.and_then(|memory| self.resolve(&memory, registers, &mut touch));
        let second = second.and_then(|memory| self.resolve(&memory, registers, &mut touch));
        if let Some(access) = first.or(second) {
            if !self.perform(access)? {
                return Ok(Touch::Preempted);
            }
            if let Some(second) = first.and(second) {
                self.record(second)?;
            }
        }
        Ok(touch)
    }

    /// Gives the operand's access, unless only this side can see it.
    #[inline(always)]
    fn resolve(
        &mut self,
        memory: &Memory,
        registers: &Registers,
        touch: &mut Touch,
    ) -> Option<Access> {
        let (own, other) = (self.current % 2, (self.current % 2) ^ 1);
        let address = memory.address(&registers.general, &self.sides[own].identity);
        if address as u32 & !0xfff == self.apic_page && memory.size == 4 {
            *touch = Touch::OwnCpu;
            return None;
        }
        if memory.effect != Effect::Read {
            self.writing = Some((address, memory.size));
        }
        if self.sides[own].heap_depth > 0
            || self.stacks[own].contains(&address) && self.lent_in[own] >= self.pass
            || self.one_cpu && memory.segment != Segment::Flat
        {
            return None;
        }
        if self.stacks[other].contains(&address) && self.lent_in[other] == NEVER {
            (self.lent_in[other], self.learned) = (self.pass.min(NEVER), true);
        }
        let action = match memory.effect {
            Effect::Read => Action::Reads,
            Effect::Write => Action::Writes,
            Effect::Update => Action::Updates,
            Effect::LockedUpdate => Action::UpdatesAtomically,
        };
        let size = memory.size.into();
        Some(Access {
            address,
            size,
            action,
        })
    }

    /// Records an access, or gives `false` if the side is preempted before or inside it.
    #[inline(always)]
    fn perform(&mut self, mut access: Access) -> Result<bool, Stop> {
        let (shared_in, active_in) = (self.site().shared_in, self.turn.active_in);
        if shared_in < self.pass {
            if self.side().stale.is_some() {
                self.resume_update(&mut access)?;
            } else if let Some(active_in) = active_in
                && self.preempts(false, shared_in.max(active_in))?
            {
                return self.preempt().map(|()| false);
            } else if access.action == Action::Updates && self.preempts(true, shared_in)? {
                return self.suspend_update(access).map(|()| false);
            }
            self.turn.active_in = Some(shared_in.min(active_in.unwrap_or(NEVER)));
            let step = u64::from(self.side().site) << 1 | self.current as u64;
            self.history = mix(self.history, step);
        } else {
            self.traced_private = true;
        }
        let own = self.current % 2;
        let count = &mut self.site().count[own];
        *count = count.wrapping_add(1);
        self.record(access).map(|()| true)
    }

    #[inline(always)]
    fn record(&mut self, access: Access) -> Result<(), Stop> {
        let mut entry = self.entry(access.action, access.address, access.size);
        // The ledger reports a second free, and lets the schedule go on.
        let free = self
            .trace
            .freed(&entry)
            .filter(|_| entry.action != Action::Frees);
        entry.again &= free.is_none();
        self.trace
            .add(entry)
            .ok_or_else(|| self.overrun(Stop::NoRoom))?;
        free.map_or(Ok(()), |free| {
            let offset = entry.address.saturating_sub(free.address);
            Err(Stop::UseAfterFree { free, offset })
        })
    }

    /// Whether the plan preempts the current side here. If a longer plan could, notes the point.
    #[inline(always)]
    fn preempts(&mut self, inside: bool, learned_in: u32) -> Result<bool, Stop> {
        let own = self.current % 2;
        let planned = self.plan.preemptions.get(self.taken).copied();
        if self.sides[own ^ 1].finished || planned.is_none() && !self.collects {
            return Ok(false);
        }
        let site = self.site();
        let point = Point {
            side: own as u8,
            inside,
            place: place_of(site.pc),
            earlier: site.count[own],
        };
        let history = Some((self.history >> 32) as u32);
        if let Some(planned) = planned {
            return Ok(planned.point == point && planned.history.or(history) == history);
        }
        let preemption = Preemption {
            point,
            history,
            learned_in,
        };
        match self.points.push(preemption) {
            Some(()) => Ok(false),
            None => Err(self.overrun(Stop::NoRoom)),
        }
    }

    /// Does the read of an unlocked update, and preempts the side before the write.
    #[cold]
    fn suspend_update(&mut self, mut access: Access) -> Result<(), Stop> {
        access.action = Action::Reads;
        self.record(access)?;
        let mut value = [0; 16];
        for (offset, byte) in value.iter_mut().enumerate().take(access.size as usize) {
            // SAFETY: the side's own instruction is about to read these bytes.
            *byte = unsafe { ((access.address + offset) as *const u8).read_volatile() };
        }
        self.side().stale = Some(value);
        self.preempt()
    }

    /// Puts back what the update read, so that the instruction overwrites what was stored since.
    #[cold]
    fn resume_update(&mut self, access: &mut Access) -> Result<(), Stop> {
        access.action = Action::Writes;
        let value = self.side().stale.take().unwrap_or_default();
        if self
            .trace
            .freed(&self.entry(access.action, access.address, access.size))
            .is_some()
        {
            return self.record(*access);
        }
        for (offset, byte) in value.into_iter().enumerate().take(access.size as usize) {
            // SAFETY: the side's own instruction is about to write these bytes.
            unsafe { ((access.address + offset) as *mut u8).write_volatile(byte) };
        }
        Ok(())
    }

    /// Enters the allocator, or gives `false` if the side is preempted before a free.
    pub(super) fn enter_heap(&mut self, block: usize, size: usize) -> Result<bool, Stop> {
        let free = Access {
            address: block,
            size: size.try_into().unwrap_or(u32::MAX),
            action: Action::Frees,
        };
        let enters = size == 0 || self.side().heap_depth > 0 || self.perform(free)?;
        self.side().heap_depth += u32::from(enters);
        Ok(enters)
    }

    pub(super) fn leave_heap(&mut self, block: usize, size: usize) {
        self.side().heap_depth -= 1;
        self.trace.allocated(block..block.saturating_add(size));
    }

    /// Notes the conflicts of the schedule that has just ended. Gives `None` if there is no room.
    #[inline]
    pub fn learn(&mut self) -> Option<()> {
        if self.traced_private {
            self.trace.index()?;
            for entry in self.trace.entries.iter() {
                let site = &mut self.sites[entry.site as usize];
                if site.shared_in == NEVER && self.trace.conflicts(entry) {
                    (site.shared_in, self.learned) = (self.pass, true);
                }
            }
        }
        Some(())
    }

    /// Whether any conflict has been seen.
    pub fn shares_memory(&self) -> bool {
        (0..self.sites.len()).any(|index| self.sites[index].shared_in != NEVER)
    }
}
