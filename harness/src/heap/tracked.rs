//! `Tracked`: joins a Rust allocator to the heap layer.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Deref;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::{Allocator, allocate, free, reallocate};
use crate::ENABLED;
use crate::base::race_markers::HeapCall;
use crate::detect::red_zones;
use crate::test::registry;

/// Wraps a kernel's allocator, so that tests can make it fail and its leaks are found. It derefs
/// to the allocator. Without the feature `enabled` it only forwards.
///
/// ```
/// # use std::alloc::System as KernelHeap;
/// #[global_allocator]
/// static HEAP: kharness::Tracked<KernelHeap> = kharness::Tracked::new(KernelHeap);
/// ```
///
/// Keep it in a `static`. Freed blocks wait a while, and any CPU may then hand them back, so the
/// allocator must be `Sync`:
///
/// ```compile_fail,E0277
/// # use core::alloc::{GlobalAlloc, Layout};
/// struct Bump(core::cell::Cell<usize>);
/// # unsafe impl GlobalAlloc for Bump {
/// #     unsafe fn alloc(&self, _: Layout) -> *mut u8 { core::ptr::null_mut() }
/// #     unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
/// # }
/// fn allocate_from(_: &impl GlobalAlloc) {}
/// allocate_from(&kharness::Tracked::new(Bump(0.into())));
/// ```
#[derive(Debug)]
pub struct Tracked<A> {
    allocator: A,
    /// The allocator's address as the waiting blocks know it, or 0 before its first use.
    known_address: [AtomicUsize; ENABLED as usize],
}

impl<A> Tracked<A> {
    /// Wraps `allocator`.
    pub const fn new(allocator: A) -> Self {
        Self {
            allocator,
            known_address: [const { AtomicUsize::new(0) }; _],
        }
    }

    /// Keeps the quarantine from calling the allocator at an address that it has been moved from.
    #[inline(always)]
    fn notice_move(&self) {
        // A race search must not take this for the sides' own shared memory or first-use code.
        let _call = HeapCall::allocating();
        let address = (&raw const self.allocator).addr();
        if let [known] = &self.known_address as &[AtomicUsize]
            && known.load(Ordering::Relaxed) != address
        {
            let old = known.swap(address, Ordering::Relaxed);
            if old != 0 && old != address {
                red_zones::forget_allocator(old);
            }
        }
    }
}

impl<A: GlobalAlloc + Sync + 'static> Tracked<A> {
    /// The allocator, for a call after which the quarantine may keep a pointer to it.
    #[inline(always)]
    fn for_heap_layer(&self) -> Allocator {
        self.notice_move();
        &self.allocator
    }
}

impl<A> Drop for Tracked<A> {
    fn drop(&mut self) {
        self.notice_move();
        red_zones::settle();
    }
}

impl<A> Deref for Tracked<A> {
    type Target = A;

    #[inline(always)]
    fn deref(&self) -> &A {
        &self.allocator
    }
}

// SAFETY: every block comes from `A` and goes back to it with the same, padded, layout.
unsafe impl<A: GlobalAlloc + Sync + 'static> GlobalAlloc for Tracked<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        registry::declare_tracked_heap();
        // SAFETY: the caller promises a layout that is not empty.
        unsafe {
            if ENABLED {
                allocate(self.for_heap_layer(), layout)
            } else {
                self.allocator.alloc(layout)
            }
        }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        registry::declare_tracked_heap();
        // SAFETY: the layout is not empty, and a block that is not null has the layout's size.
        unsafe {
            if !ENABLED {
                return self.allocator.alloc_zeroed(layout);
            }
            let block = allocate(self.for_heap_layer(), layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises a live block of this allocator and layout.
        unsafe {
            if ENABLED {
                free(self.for_heap_layer(), block, layout);
            } else {
                self.allocator.dealloc(block, layout);
            }
        }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block of this allocator and layout.
        unsafe {
            if ENABLED {
                reallocate(self.for_heap_layer(), block, layout, new_size)
            } else {
                self.allocator.realloc(block, layout, new_size)
            }
        }
    }
}
