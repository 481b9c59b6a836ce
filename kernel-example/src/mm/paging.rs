//! Four-level page tables. A table owns the tables below it and the frames that they map.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use x86_64::PhysAddr;
use x86_64::registers::control::Cr3;
use x86_64::structures::paging::page_table::PageTableEntry;
use x86_64::structures::paging::{PageTable, PageTableFlags as Flags};

use super::{Frame, PAGE_SIZE};
use crate::{Error, Result};

/// What may be done with a page. None can be executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A write faults.
    ReadOnly,
    /// Reading and writing.
    ReadWrite,
}

static KERNEL_ROOT: AtomicUsize = AtomicUsize::new(0);

pub(super) fn init() {
    KERNEL_ROOT.store(Cr3::read_raw().0.start_address().as_u64() as usize, Relaxed);
}

/// The address of the kernel's top table. All that the kernel maps is under its first entry.
pub(crate) fn kernel_root() -> usize {
    KERNEL_ROOT.load(Relaxed)
}

/// Whether reading `address` would work, found out by trying.
pub fn is_readable(address: usize) -> bool {
    let mut byte = 0u8;
    x86_64::VirtAddr::try_new(address as u64).is_ok()
        // SAFETY: The address is canonical, and the byte is ours.
        && unsafe { crate::arch::guarded_copy::copy(&raw mut byte as usize, address, 1) }
}

/// The right to change a tree of page tables, in a part of it that has no large pages.
pub(super) struct Tables(usize);

impl Tables {
    /// # Safety
    /// `root` must be a top table, and nothing else may change the parts that this is used on.
    pub(super) unsafe fn at(root: usize) -> Self {
        Self(root)
    }

    /// Maps `page` to `frame`. Tables that were made on the way stay, also after an error.
    pub(super) fn map(&mut self, page: usize, frame: Frame, access: Access) -> Result {
        if kharness::fault::MAPPING.should_fail() {
            return Err(Error::NoMemory);
        }
        let entry = self.walk(page, Frame::zeroed)?;
        if !entry.is_unused() {
            return Err(Error::AlreadyExists);
        }
        let mut flags = Flags::PRESENT | Flags::NO_EXECUTE;
        flags.set(Flags::WRITABLE, access == Access::ReadWrite);
        set(entry, frame, flags);
        Ok(())
    }

    pub(super) fn is_mapped(&mut self, page: usize) -> bool {
        self.existing(page).is_some()
    }

    /// Frees the frame at `page`, if there is one. No CPU may have the page in its TLB.
    pub(super) fn unmap(&mut self, page: usize) {
        if let Some(entry) = self.existing(page) {
            free(entry, 0);
        }
    }

    /// Frees all that lies under the top-level entry for `page`. No CPU may be using it.
    pub(super) fn free_branch(&mut self, page: usize) {
        free(&mut table(self.0)[index(page, 3)], 3);
    }

    fn existing(&mut self, page: usize) -> Option<&mut PageTableEntry> {
        let entry = self.walk(page, || Err(Error::NotFound)).ok()?;
        (!entry.is_unused()).then_some(entry)
    }

    /// The lowest entry for `page`. Each missing table comes from `new_table`.
    fn walk(
        &mut self,
        page: usize,
        new_table: fn() -> Result<Frame>,
    ) -> Result<&mut PageTableEntry> {
        let (mut address, mut level) = (self.0, 3);
        loop {
            let entry = &mut table(address)[index(page, level)];
            if level == 0 {
                return Ok(entry);
            }
            if entry.is_unused() {
                set(entry, new_table()?, Flags::PRESENT | Flags::WRITABLE);
            }
            (address, level) = (target(entry), level - 1);
        }
    }
}

fn index(page: usize, level: u32) -> usize {
    (page / PAGE_SIZE).wrapping_shr(level.wrapping_mul(9)) % 512
}

fn table<'a>(address: usize) -> &'a mut PageTable {
    // SAFETY: Each caller has a `Tables`, and got the address from its tree.
    unsafe { &mut *(address as *mut PageTable) }
}

fn target(entry: &PageTableEntry) -> usize {
    entry.addr().as_u64() as usize
}

fn set(entry: &mut PageTableEntry, frame: Frame, flags: Flags) {
    entry.set_addr(PhysAddr::new_truncate(frame.into_address() as u64), flags);
}

fn free(entry: &mut PageTableEntry, level: u32) {
    if entry.is_unused() {
        return;
    }
    if level > 0 {
        for below in table(target(entry)).iter_mut().filter(|it| !it.is_unused()) {
            free(below, level - 1);
        }
    }
    // SAFETY: `set` gave this entry the frame, and the entry is cleared next.
    drop(unsafe { Frame::from_address(target(entry)) });
    entry.set_unused();
}
