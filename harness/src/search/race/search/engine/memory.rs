//! The memory that a side touches: tracing it, preempting at it, and learning what is shared.

use kharness_protocol::event::Action;

use super::{Engine, NEVER, Stop};
use crate::search::race::search::cpu::Registers;
use crate::search::race::search::decode::{Effect, Memory, Segment};
use crate::search::race::search::paging::{Backing, PAGE_SIZE};
use crate::search::race::search::plan::{Origin, Point, Preemption, place_of};
use crate::search::race::search::trace::{DEVICES, Entry};
use crate::search::race::search::waiting::{RECORDED_LAPS, mix};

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
pub struct Access {
    /// 0 for a port.
    address: usize,
    size: u32,
    action: Action,
    is_device: bool,
}

/// An unlocked update whose read has happened, and whose write has not.
#[derive(Clone, Copy)]
pub struct SplitUpdate {
    access: Access,
    /// What it read. A read may change a device, so a register is read only if the other side is
    /// about to overwrite it.
    value: Option<[u64; 2]>,
}

impl Access {
    /// Copies `size` bytes with accesses of that size, which a device may require.
    ///
    /// # Safety
    /// `from` can be read and `to` can be written.
    unsafe fn copy(&self, from: usize, to: usize) {
        // SAFETY: the caller's promise. Assembly allows an address that is not aligned.
        unsafe {
            core::arch::asm!(
                "cmp ecx, 2", "jae 2f", "movsb", "jmp 5f",
                "2: ja 3f", "movsw", "jmp 5f",
                "3: shr ecx, 3", "jnz 4f", "movsd", "jmp 5f",
                "4: rep movsq",
                "5:",
                inout("rsi") from => _, inout("rdi") to => _, inout("ecx") self.size => _,
                options(nostack),
            );
        }
    }

    /// # Safety
    /// The address is mapped.
    unsafe fn read(&self) -> [u64; 2] {
        let mut value = [0; 2];
        // SAFETY: the caller's promise, and no update has more than 16 bytes.
        unsafe { self.copy(self.address, &raw mut value as usize) };
        value
    }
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
        let writes = memory.effect != Effect::Read;
        let backing = if memory.segment == Segment::Port {
            Backing::Device
        } else if self.stacks[own].contains(&address) && self.lent_in[own] >= self.pass {
            self.writing = writes.then_some((address, memory.size)).or(self.writing);
            return None;
        } else {
            self.translations.page(address).backing
        };
        match backing {
            Backing::LocalApic => *touch = Touch::OwnCpu,
            Backing::Device => {
                self.turn.polled |= !writes;
                self.change_unseen();
            }
            _ if writes => self.writing = Some((address, memory.size)),
            _ => {}
        }
        if backing == Backing::LocalApic
            || self.sides[own].heap_depth > 0
            || self.one_cpu && matches!(memory.segment, Segment::Fs | Segment::Gs)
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
            is_device: backing == Backing::Device,
        })
    }

    /// Records an access, or gives `false` if the side is preempted before or inside it.
    #[inline(always)]
    fn perform(&mut self, mut access: Access) -> Result<bool, Stop> {
        let own = self.current % 2;
        let is_same =
            core::mem::replace(&mut self.site().address, access.address) == access.address;
        if is_same && self.turn.pauses.min(self.site().count[own]) >= RECORDED_LAPS {
            self.skipped_laps = true;
            return Ok(true);
        }
        let (shared_in, active_in) = (self.site().shared_in, self.turn.active_in);
        if shared_in < self.pass {
            if self.side().split.is_some() {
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
            // How often a device is polled may differ from run to run.
            if !access.is_device || access.action != Action::Reads {
                self.history = mix(self.history, step);
            }
        } else {
            self.traced_private = true;
        }
        let count = &mut self.site().count[own];
        *count = count.wrapping_add(1);
        self.record(access).map(|()| true)
    }

    /// Records an access, in one piece for each page that it touches.
    #[inline(always)]
    fn record(&mut self, access: Access) -> Result<(), Stop> {
        let mut entry = self.entry(access.action, access.address, access.size);
        if access.is_device {
            self.before_device_access(access);
            entry.location = DEVICES;
            return self.add(entry);
        }
        if access.action == Action::Frees {
            return self.add(entry);
        }
        let mut left = access.size;
        while left > 0 {
            entry.size = left.min((PAGE_SIZE - entry.address % PAGE_SIZE) as u32);
            let (own, always) = (self.current % 2, self.remapped_in < self.pass);
            let page = self.translations.page(entry.address);
            entry.location = page.frame + entry.address % PAGE_SIZE;
            if page.backing == Backing::Unmapped || access.action != Action::Reads && !page.writable
            {
                self.faulting = Some(access);
            }
            if !core::mem::replace(&mut page.recorded[own], true) || always {
                self.record_walk(entry)?;
            }
            self.add(entry)?;
            (entry.address, left) = (
                entry.address.wrapping_add(entry.size as usize),
                left - entry.size,
            );
        }
        Ok(())
    }

    /// Records the page table entries that `entry` depends on, so that changing one conflicts.
    #[inline(never)]
    fn record_walk(&mut self, entry: Entry) -> Result<(), Stop> {
        let locations = self.translations.page(entry.address).entries;
        for location in locations.into_iter().take_while(|&location| location != 0) {
            let walk = Entry {
                address: 0,
                location,
                size: size_of::<u64>() as u32,
                action: Action::Reads,
                is_walk: true,
                ..entry
            };
            (self.trace.entries.push(walk)).ok_or_else(|| self.overrun(Stop::NoRoom))?;
        }
        Ok(())
    }

    /// The kernel has handled a page fault, perhaps by mapping other memory for the access.
    #[cold]
    pub(super) fn after_fault(&mut self, access: Access) -> Result<(), Stop> {
        self.translations.flush();
        self.writing = None;
        self.change_unseen();
        self.record(access)?;
        self.faulting = None;
        Ok(())
    }

    /// Does the read of the other side's split update, if `access` is about to overwrite it.
    #[cold]
    fn before_device_access(&mut self, access: Access) {
        if let Some(split) = &mut self.sides[(self.current % 2) ^ 1].split
            && split.access.address == access.address
            && access.action != Action::Reads
        {
            // SAFETY: the address has just been translated to a device.
            (split.value).get_or_insert_with(|| unsafe { split.access.read() });
        }
    }

    #[inline(always)]
    fn add(&mut self, mut entry: Entry) -> Result<(), Stop> {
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
        let planned = self.plan.schedule.points.get(self.taken).copied();
        let collects = planned.map_or(self.collects, |_| self.plan.schedule.on_fresh_kernel);
        if self.sides[own ^ 1].finished || planned.is_none() && !collects {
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
        let is_planned =
            planned == Some(point) && self.plan.origins[self.taken].history.or(history) == history;
        if is_planned || !collects {
            return Ok(is_planned);
        }
        let preemption = Preemption {
            point,
            origin: Origin {
                history,
                learned_in,
            },
            level: self.taken as u8,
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
        // SAFETY: the access is not going to fault, so its pages are mapped.
        let value =
            (!access.is_device && self.faulting.is_none()).then(|| unsafe { access.read() });
        self.side().split = Some(SplitUpdate { access, value });
        self.preempt()
    }

    /// Puts back what the update read, so that the instruction overwrites what was stored since.
    #[cold]
    fn resume_update(&mut self, access: &mut Access) -> Result<(), Stop> {
        access.action = Action::Writes;
        self.record(*access)?;
        if let Some(value) = self.side().split.take().and_then(|split| split.value)
            && self.faulting.is_none()
        {
            // SAFETY: the side's own instruction is about to write these bytes, and will not fault.
            unsafe { access.copy(&raw const value as usize, access.address) };
        }
        Ok(())
    }

    /// Enters the allocator, or gives `false` if the side is preempted before a free.
    pub(super) fn enter_heap(&mut self, block: usize, size: usize) -> Result<bool, Stop> {
        let free = Access {
            address: block,
            size: size.try_into().unwrap_or(u32::MAX),
            action: Action::Frees,
            is_device: false,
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
                let remaps = entry.is_walk && self.remapped_in == NEVER;
                if (site.shared_in == NEVER || remaps) && self.trace.conflicts(entry) {
                    (site.shared_in, self.learned) = (site.shared_in.min(self.pass), true);
                    if remaps {
                        self.remapped_in = self.pass.min(NEVER);
                    }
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
