//! User address spaces: mapping ranges, and copying to and from addresses that may be bad.
//!
//! A space is active only during a copy, which borrows it. So whoever may change it knows that no
//! CPU has its pages in a TLB.

use core::arch::asm;
use core::iter::StepBy;
use core::ops::Range;

use super::paging::{self, Access, Tables};
use super::{Frame, PAGE_SIZE};
use crate::arch::guarded_copy;
use crate::sched::NoPreemption;
use crate::{Error, Result};

/// The first user address. User memory is what the second top-level entry maps.
pub const USER_START: usize = 1 << 39;
/// The end of the user addresses.
pub const USER_END: usize = 2 << 39;

/// The memory of one process. Dropping it frees its pages and page tables.
#[derive(Debug)]
pub struct AddressSpace {
    root: Frame,
}

impl AddressSpace {
    /// A space with no user pages.
    pub fn new() -> Result<Self> {
        let mut root = Frame::zeroed()?;
        // SAFETY: The first entry of the kernel's top table never changes.
        let kernel_entry = unsafe { *(paging::kernel_root() as *const [u8; 8]) };
        root[..8].copy_from_slice(&kernel_entry);
        Ok(Self { root })
    }

    /// Maps `count` pages of zeros from `start` on: all of them, or none.
    pub fn map(&mut self, start: usize, count: usize, access: Access) -> Result {
        let mut tables = self.tables();
        for page in pages(start, count)? {
            if let Err(error) = Frame::zeroed().and_then(|frame| tables.map(page, frame, access)) {
                (start..page)
                    .step_by(PAGE_SIZE)
                    .for_each(|done| tables.unmap(done));
                return Err(error);
            }
        }
        Ok(())
    }

    /// Unmaps `count` pages from `start` on, or none if one of them is not mapped.
    pub fn unmap(&mut self, start: usize, count: usize) -> Result {
        let mut tables = self.tables();
        if !pages(start, count)?.all(|page| tables.is_mapped(page)) {
            return Err(Error::BadAddress);
        }
        pages(start, count)?.for_each(|page| tables.unmap(page));
        Ok(())
    }

    /// Whether `address` lies in a mapped user page.
    pub fn is_mapped(&mut self, address: usize) -> bool {
        user_range(address, 1).is_ok() && self.tables().is_mapped(address)
    }

    /// Fills `buffer` from the user address `from`.
    pub fn copy_from_user(&self, buffer: &mut [u8], from: usize) -> Result {
        user_range(from, buffer.len())?;
        // SAFETY: The buffer is ours to overwrite.
        unsafe { self.copy(buffer.as_mut_ptr() as usize, from, buffer.len()) }
    }

    /// Writes `bytes` to the user address `to`. After an error, the first part may be written.
    pub fn copy_to_user(&self, to: usize, bytes: &[u8]) -> Result {
        user_range(to, bytes.len())?;
        // SAFETY: The kernel holds no reference into user memory.
        unsafe { self.copy(to, bytes.as_ptr() as usize, bytes.len()) }
    }

    /// # Safety
    /// As for [`guarded_copy::copy`].
    unsafe fn copy(&self, to: usize, from: usize, length: usize) -> Result {
        if kharness::fault::USER_COPY.should_fail() {
            return Err(Error::BadAddress);
        }
        let _stay = NoPreemption::new();
        // SAFETY: Both top tables map the kernel alike, and the caller vouches for the copy.
        let complete = unsafe {
            asm!("mov cr3, {}", in(reg) self.root.address(), options(nostack));
            let complete = guarded_copy::copy(to, from, length);
            asm!("mov cr3, {}", in(reg) paging::kernel_root(), options(nostack));
            complete
        };
        complete.then_some(()).ok_or(Error::BadAddress)
    }

    fn tables(&mut self) -> Tables {
        // SAFETY: The user part of the tree is this space's own, and the space is borrowed.
        unsafe { Tables::at(self.root.address()) }
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        self.tables().free_branch(USER_START);
    }
}

fn user_range(start: usize, length: usize) -> Result<Range<usize>> {
    match start.checked_add(length) {
        Some(end) if start >= USER_START && end <= USER_END => Ok(start..end),
        _ => Err(Error::BadAddress),
    }
}

fn pages(start: usize, count: usize) -> Result<StepBy<Range<usize>>> {
    if count == 0 || !start.is_multiple_of(PAGE_SIZE) {
        return Err(Error::InvalidArgument);
    }
    Ok(user_range(start, count.saturating_mul(PAGE_SIZE))?.step_by(PAGE_SIZE))
}
