//! The heap layer: the one path that allocates and frees a block, and tells the detectors.
//!
//! The kernel's allocator is never called under a lock of ours, so it may use ledgers itself.

mod tracked;

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

pub use tracked::Tracked;

use crate::base::arch::InterruptsOff;
use crate::base::backtrace::StackWalk;
use crate::base::race_markers::HeapCall;
use crate::detect::{All, Allocation, Block, Detector, Free, faults, red_zones};
use crate::test::records::Record;

/// The kernel's allocator. The functions that take one are not generic, so they are compiled once,
/// with this crate.
type Allocator = *const (dyn GlobalAlloc + Sync);

/// A block with its red zones, of which the detectors do not know yet.
///
/// # Safety
/// As for [`GlobalAlloc::alloc`], and `allocator` is live.
#[inline(always)]
unsafe fn obtain(allocator: Allocator, layout: Layout) -> Option<Block> {
    let call = HeapCall::allocating();
    let padded = red_zones::padded(layout).filter(|_| !faults::HEAP.should_fail())?;
    loop {
        // SAFETY: the allocator is live, and the padded size is not 0.
        let address = unsafe { (*allocator).alloc(padded) };
        if !address.is_null() {
            let mut block = Block {
                address,
                layout,
                allocator,
            };
            // SAFETY: the memory is new, and has the padded layout.
            unsafe { red_zones::add_zones(&mut block) };
            call.yields(block.address, layout.size());
            return Some(block);
        } else if !red_zones::empty_quarantine() {
            red_zones::note_refusal(layout);
            return None;
        }
    }
}

#[inline(always)]
fn announce(block: Block, replaces: Option<(Record, usize)>) -> *mut u8 {
    let walk = StackWalk::here();
    All::on_alloc(&Allocation {
        block,
        walk,
        replaces,
    });
    block.address
}

/// # Safety
/// As for [`obtain`].
#[inline(never)]
unsafe fn allocate(allocator: Allocator, layout: Layout) -> *mut u8 {
    // SAFETY: the caller has promised the same.
    match unsafe { obtain(allocator, layout) } {
        Some(block) => announce(block, None),
        None => ptr::null_mut(),
    }
}

/// Always moves the block, so that a stale pointer meets poison.
///
/// # Safety
/// As for [`GlobalAlloc::realloc`] and [`free`].
#[inline(never)]
unsafe fn reallocate(allocator: Allocator, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
    // SAFETY: the caller promises a valid new layout, and a live old block that it gives up.
    unsafe {
        let new_layout = Layout::from_size_align_unchecked(size, layout.align());
        let Some(new) = obtain(allocator, new_layout) else {
            return ptr::null_mut();
        };
        ptr::copy(old, new.address, layout.size().min(size));
        let record = free(allocator, old, layout);
        announce(new, record.map(|record| (record, layout.size())))
    }
}

/// Gives the block's record, if a test is running and has not freed the block already.
///
/// # Safety
/// `address` came from [`obtain`] with this allocator and layout. The allocator stays valid until
/// the quarantine is emptied, or has been told to forget it.
#[inline(never)]
unsafe fn free(allocator: Allocator, address: *mut u8, layout: Layout) -> Option<Record> {
    let _call = HeapCall::freeing(address, layout.size());
    let interrupts_off = InterruptsOff::new();
    let mut free = Free {
        hand_back: Some(Block {
            address,
            layout,
            allocator,
        }),
        record: None,
        walk: StackWalk::here(),
        interrupts_off: &interrupts_off,
    };
    All::on_free(&mut free);
    let (hand_back, record) = (free.hand_back, free.record);
    drop(interrupts_off);
    if let Some(block) = hand_back {
        // SAFETY: it is this block or one from the quarantine, and nobody uses either.
        unsafe { red_zones::hand_back(block) };
    }
    record
}
