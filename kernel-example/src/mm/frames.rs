//! The frame allocator. Freed frames form a list; fresh ones are cut from the loader's ranges on
//! demand, so the boot touches none of them.

use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut, Range};

use super::PAGE_SIZE;
use crate::sched::Lock;
use crate::{Error, Result};

static POOL: Lock<Pool> = Lock::new(Pool {
    untouched: heapless::Vec::new(),
    last_freed: 0,
    available: 0,
});

struct Pool {
    /// None of these is empty.
    untouched: heapless::Vec<Range<usize>, 64>,
    /// Each freed frame starts with the address of the one freed before it. Zero ends the list.
    last_freed: usize,
    available: usize,
}

impl Pool {
    fn take(&mut self) -> Option<usize> {
        let mut address = self.last_freed;
        if address != 0 {
            // SAFETY: The pool owns the frames on its list, and `give_back` wrote the link.
            self.last_freed = unsafe { *(address as *const usize) };
        } else {
            let range = self.untouched.last_mut()?;
            address = range.start;
            range.start += PAGE_SIZE;
            if range.start == range.end {
                self.untouched.pop();
            }
        }
        self.available -= 1;
        Some(address)
    }

    fn give_back(&mut self, frame: &mut Frame) {
        frame[..size_of::<usize>()].copy_from_slice(&self.last_freed.to_ne_bytes());
        self.last_freed = frame.0;
        self.available += 1;
    }
}

/// Hands `range` to the allocator, which uses the latest range first. Ranges beyond the 64th stay
/// unused.
///
/// # Safety
/// `range` must be whole pages of free, mapped memory.
pub(super) unsafe fn add(range: Range<usize>) {
    let frames = range.len() / PAGE_SIZE;
    if frames > 0 {
        let mut pool = POOL.lock();
        if pool.untouched.push(range).is_ok() {
            pool.available += frames;
        }
    }
}

/// How many frames are free.
pub fn available() -> usize {
    POOL.lock().available
}

/// A page of physical memory, which derefs to its bytes and is freed when dropped.
#[derive(Debug)]
pub struct Frame(usize);

impl Frame {
    /// Allocates a frame of zeros.
    pub fn zeroed() -> Result<Self> {
        let frame = Self::dirty()?;
        // SAFETY: The frame is ours, and aligned. `fill` would go byte by byte in an emulator.
        unsafe {
            core::arch::asm!("rep stosq", in("rax") 0, inout("rdi") frame.0 => _,
                inout("rcx") PAGE_SIZE / 8 => _, options(nostack, preserves_flags));
        }
        Ok(frame)
    }

    /// Allocates a frame that holds whatever it held before.
    pub fn dirty() -> Result<Self> {
        if kharness::fault::FRAMES.should_fail() {
            return Err(Error::NoMemory);
        }
        let address = POOL.lock().take().ok_or(Error::NoMemory)?;
        kharness::ledger::FRAMES.acquire(address as u64, PAGE_SIZE);
        Ok(Self(address))
    }

    /// The frame's physical address.
    pub fn address(&self) -> usize {
        self.0
    }

    /// Gives up ownership without freeing the frame, as for an entry of a page table.
    pub fn into_address(self) -> usize {
        ManuallyDrop::new(self).0
    }

    /// Takes ownership back.
    ///
    /// # Safety
    /// `address` must come from [`Self::into_address`], and nothing else may use the frame.
    pub unsafe fn from_address(address: usize) -> Self {
        Self(address)
    }
}

impl Deref for Frame {
    type Target = [u8; PAGE_SIZE];

    fn deref(&self) -> &Self::Target {
        // SAFETY: The frame is ours, and mapped at its physical address.
        unsafe { &*(self.0 as *const _) }
    }
}

impl DerefMut for Frame {
    fn deref_mut(&mut self) -> &mut Self::Target {
        // SAFETY: The frame is ours, and mapped at its physical address.
        unsafe { &mut *(self.0 as *mut _) }
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        // The ledger comes first: once the frame is in the pool, another CPU may acquire it.
        kharness::ledger::FRAMES.release(self.0 as u64);
        POOL.lock().give_back(self);
    }
}
