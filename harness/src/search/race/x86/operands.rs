//! Turns an instruction's operands into the scheduler's accesses, and plays out an unlocked update
//! that is preempted between its read and its write.

use kharness_protocol::event::Action;

use super::Stepper;
use super::cpu::{self, Registers};
use super::decode::{Memory, Segment};
use super::paging::{Backing, PAGE_SIZE};
use crate::search::race::scheduler::{Access, DEVICES, Detail, Permit, Stuck};

/// An unlocked update whose read has happened, and whose write has not.
#[derive(Clone, Copy)]
pub struct SplitUpdate {
    access: Access,
    /// What it read. A read may change a device, so a register is read only if the other side is
    /// about to overwrite it.
    value: Option<[u64; 2]>,
}

/// # Safety
/// The memory of the update `access` is mapped.
unsafe fn read(access: Access) -> [u64; 2] {
    let mut value = [0; 2];
    // SAFETY: the source is mapped, and no update has more than the 16 bytes of `value`.
    unsafe { cpu::copy(access.address, &raw mut value as usize, access.size) };
    value
}

impl Stepper {
    /// Deals with the operands of the instruction that the current side is at. Gives `false` if the
    /// side has been preempted first.
    #[inline(always)]
    pub(super) fn touch_operands(&mut self, registers: &Registers) -> Result<bool, Stuck> {
        let [first, second] = self.scheduler.decoded().1.memory;
        let first = first.and_then(|memory| self.resolve(&memory, registers));
        let second = second.and_then(|memory| self.resolve(&memory, registers));
        if let Some(access) = first.or(second) {
            match self.scheduler.ask(access)? {
                Permit::Proceed => self.record(access)?,
                Permit::Repeat => {}
                Permit::Preempted => return Ok(false),
                Permit::ReadOnly => return self.suspend_update(access).map(|()| false),
                Permit::WriteOnly => self.resume_update(access)?,
            }
            if let Some(second) = first.and(second) {
                self.record(second)?;
            }
        }
        Ok(true)
    }

    /// Gives the operand's access, unless only this side can see it. A port has the address 0.
    #[inline(always)]
    fn resolve(&mut self, memory: &Memory, registers: &Registers) -> Option<Access> {
        let (own, other) = (self.scheduler.current(), self.scheduler.other());
        let address = memory.address(&registers.general, &self.contexts[own].identity);
        let writes = memory.action != Action::Reads;
        let mut access = Access::new(memory.action, address, memory.size.into());
        let is_private =
            self.stacks[own].contains(&address) && !self.scheduler.wants(Detail::Stack(own));
        let backing = match memory.segment {
            Segment::Port => Backing::Device,
            _ if is_private => Backing::Ram,
            _ => {
                let page = self.translations.page(address);
                access.location = page.frame | (address % PAGE_SIZE);
                page.backing
            }
        };
        match backing {
            Backing::LocalApic => self.needs_own_cpu = true,
            Backing::Device => {
                access.location = DEVICES;
                self.scheduler.unknown_effect(!writes);
            }
            _ if writes => self.writing = Some((address, memory.size)),
            _ => {}
        }
        if is_private
            || backing == Backing::LocalApic
            || self.scheduler.is_in_heap()
            || self.one_cpu && matches!(memory.segment, Segment::Fs | Segment::Gs)
        {
            return None;
        }
        if self.stacks[other].contains(&address) {
            self.scheduler.need(Detail::Stack(other));
        }
        Some(access)
    }

    #[inline(always)]
    fn record(&mut self, access: Access) -> Result<(), Stuck> {
        if access.location == DEVICES {
            return self.record_device_access(access);
        }
        let page = self.translations.page(access.address);
        let fits = (access.address % PAGE_SIZE).wrapping_add(access.size as usize) <= PAGE_SIZE;
        // One branch, since an emulator pays for each.
        let is_ordinary = (page.backing == Backing::Ram) & page.writable & fits;
        let is_walked =
            page.recorded[self.scheduler.current()] & !self.scheduler.wants(Detail::PageWalks);
        match is_ordinary & is_walked {
            true => self.scheduler.record(access),
            false => self.record_in_pieces(access),
        }
    }

    /// Records an access in one piece for each page that it touches, with that page's table entries.
    #[inline(always)]
    fn record_in_pieces(&mut self, access: Access) -> Result<(), Stuck> {
        let (scheduler, mut piece, mut left) = (&mut self.scheduler, access, access.size);
        while left > 0 {
            let page = self.translations.page(piece.address);
            piece.location = page.frame + piece.address % PAGE_SIZE;
            piece.size = left.min((PAGE_SIZE - piece.address % PAGE_SIZE) as u32);
            if page.backing == Backing::Unmapped || access.action != Action::Reads && !page.writable
            {
                self.faulting = Some(access);
            }
            let is_recorded = core::mem::replace(&mut page.recorded[scheduler.current()], true);
            if !is_recorded || scheduler.wants(Detail::PageWalks) {
                let mut entries = page.entries.iter().take_while(|&&location| location != 0);
                entries.try_for_each(|&location| scheduler.record_walk(location))?;
            }
            scheduler.record(piece)?;
            piece.address = piece.address.wrapping_add(piece.size as usize);
            left -= piece.size;
        }
        Ok(())
    }

    /// Does the read of the other side's split update first, if `access` is about to overwrite it.
    #[cold]
    fn record_device_access(&mut self, access: Access) -> Result<(), Stuck> {
        if let Some(split) = &mut self.contexts[self.scheduler.other()].split
            && split.access.address == access.address
            && access.action != Action::Reads
        {
            // SAFETY: the address has just been translated to a device, so it is mapped.
            (split.value).get_or_insert_with(|| unsafe { read(split.access) });
        }
        self.scheduler.record(access)
    }

    /// The kernel has handled a page fault, perhaps by mapping other memory for the access.
    #[cold]
    pub(super) fn after_fault(&mut self, access: Access) -> Result<(), Stuck> {
        self.translations.flush();
        self.writing = None;
        self.scheduler.unknown_effect(false);
        self.record(access)
    }

    /// Does the read of an unlocked update, and preempts the side before the write.
    #[cold]
    fn suspend_update(&mut self, mut access: Access) -> Result<(), Stuck> {
        access.action = Action::Reads;
        self.record(access)?;
        let is_ram = access.location != DEVICES && self.faulting.is_none();
        // SAFETY: the read is not going to fault, so its pages are mapped.
        let value = is_ram.then(|| unsafe { read(access) });
        self.context().split = Some(SplitUpdate { access, value });
        self.scheduler.preempt()
    }

    /// Puts back what the update read, so that the instruction overwrites what was stored since.
    #[cold]
    fn resume_update(&mut self, mut access: Access) -> Result<(), Stuck> {
        access.action = Action::Writes;
        self.record(access)?;
        if let Some(value) = self.context().split.take().and_then(|split| split.value)
            && self.faulting.is_none()
        {
            // SAFETY: the side's own instruction is about to write these bytes, and will not fault.
            unsafe { cpu::copy(&raw const value as usize, access.address, access.size) };
        }
        Ok(())
    }
}
