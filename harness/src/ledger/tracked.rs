//! The allocator wrapper: the heap's fault site, its ledger and its red zones.
//!
//! The inner allocator is never called under a lock of ours, so it may use ledgers itself.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Deref;
use core::ptr;

use super::HEAP;
use super::book::{self, BOOK, Record};
use super::quarantine::{self, Freed, RED_ZONE, RedZone};
use crate::base::backtrace::Walk;
use crate::base::signal::HeapCall;
use crate::test::registry;
use crate::{ENABLED, fault};

/// Wraps a kernel's allocator, so that tests can make it fail and its leaks are found. It derefs
/// to the allocator. Without the feature `enabled` it only forwards.
///
/// ```
/// # use std::alloc::System as KernelHeap;
/// #[global_allocator]
/// static HEAP: kharness::Tracked<KernelHeap> = kharness::Tracked::new(KernelHeap);
/// ```
///
/// Keep it in a `static`: freed blocks wait a while before they go back to the allocator.
#[derive(Debug)]
pub struct Tracked<A>(A);

impl<A> Tracked<A> {
    /// Wraps `allocator`.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }
}

impl<A> Deref for Tracked<A> {
    type Target = A;

    #[inline(always)]
    fn deref(&self) -> &A {
        &self.0
    }
}

// SAFETY: every block comes from `A` and goes back to it with the same, padded, layout.
unsafe impl<A: GlobalAlloc + 'static> GlobalAlloc for Tracked<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        registry::declare_tracked_heap();
        // SAFETY: the caller's promises are those that both need.
        unsafe {
            if ENABLED {
                allocate(&self.0, layout)
            } else {
                self.0.alloc(layout)
            }
        }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        registry::declare_tracked_heap();
        // SAFETY: as in `alloc`, and a block that is not null has the layout's size.
        unsafe {
            if !ENABLED {
                return self.0.alloc_zeroed(layout);
            }
            let block = allocate(&self.0, layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe {
            if ENABLED {
                free(&self.0, block, layout);
            } else {
                self.0.dealloc(block, layout);
            }
        }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe {
            if ENABLED {
                reallocate(&self.0, block, layout, new_size)
            } else {
                self.0.realloc(block, layout, new_size)
            }
        }
    }
}

/// The allocator inside a [`Tracked`]. The functions that take one are not generic, so they are
/// compiled once, with this crate.
pub type Inner = *const dyn GlobalAlloc;

/// A block with its red zone, not yet in the ledger.
///
/// # Safety
/// As for [`GlobalAlloc::alloc`], and `inner` is live.
#[inline(always)]
unsafe fn obtain(inner: Inner, layout: Layout) -> *mut u8 {
    let call = HeapCall::allocating();
    let padded = Layout::from_size_align(layout.size().wrapping_add(RED_ZONE), layout.align());
    let Some(padded) = padded.ok().filter(|_| !fault::HEAP.should_fail()) else {
        return ptr::null_mut();
    };
    loop {
        // SAFETY: the padded size is not 0, and leaves room for the red zone.
        unsafe {
            let block = (*inner).alloc(padded);
            if !block.is_null() {
                quarantine::paint_red_zone(block.wrapping_add(layout.size()));
                call.yields(block, layout.size());
                return block;
            }
        }
        if !quarantine::drain() {
            return ptr::null_mut();
        }
    }
}

/// # Safety
/// As for [`obtain`].
#[inline(never)]
unsafe fn allocate(inner: Inner, layout: Layout) -> *mut u8 {
    // SAFETY: the caller's promise.
    let block = unsafe { obtain(inner, layout) };
    if !block.is_null() && book::is_open() {
        let id = block.expose_provenance() as u64;
        book::acquire(&HEAP, id, layout.size(), Walk::here());
    }
    block
}

/// Always moves the block, so that a stale pointer meets poison.
///
/// # Safety
/// As for [`GlobalAlloc::realloc`], and `old` came from `inner` through [`obtain`].
#[inline(never)]
unsafe fn reallocate(inner: Inner, old: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
    // SAFETY: the caller promises a valid new layout and a live old block.
    let (new, record) = unsafe {
        let new = obtain(
            inner,
            Layout::from_size_align_unchecked(new_size, layout.align()),
        );
        if new.is_null() {
            return new;
        }
        ptr::copy(old, new, layout.size().min(new_size));
        (new, free(inner, old, layout))
    };
    if let Some(record) = record {
        let growth = if super::is_permanent() && record.amount <= 0 {
            0
        } else {
            new_size as isize - layout.size() as isize
        };
        BOOK.lock().carry_over(
            record,
            new.expose_provenance() as u64,
            growth,
            new_size,
            Walk::here(),
        );
    }
    new
}

/// Gives the block's record, if a test is running and the free was sound.
///
/// # Safety
/// `block` came from `inner` through [`obtain`] with this layout, and `inner` is in a static.
#[inline(never)]
unsafe fn free(inner: Inner, block: *mut u8, layout: Layout) -> Option<Record> {
    let _call = HeapCall::freeing(block, layout.size());
    // SAFETY: the caller's promise: `obtain` made this layout, and a red zone at `end`.
    unsafe {
        let (size, end) = (layout.size(), block.wrapping_add(layout.size()));
        let layout = Layout::from_size_align_unchecked(size.wrapping_add(RED_ZONE), layout.align());
        if !book::is_open() {
            quarantine::retire_red_zone(end);
            (*inner).dealloc(block, layout);
            return None;
        }
        let id = block.addr() as u64;
        let mut book = BOOK.lock();
        let record = book.release(&HEAP, id, Walk::here())?;
        let zone = quarantine::retire_red_zone(end);
        if zone != RedZone::Intact {
            // The block stays out of the allocator, whose own data may be what was overwritten.
            book.report_red_zone(zone, id, size, Some(Walk::here()));
        } else if quarantine::ON {
            let freed = Freed {
                block,
                layout,
                inner,
            };
            freed.poison();
            let leaving = book.quarantine.push(freed);
            drop(book);
            leaving.inspect(|freed| freed.let_go());
        } else {
            drop(book);
            (*inner).dealloc(block, layout);
        }
        Some(record)
    }
}
