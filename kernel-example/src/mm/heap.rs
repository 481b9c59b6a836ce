//! The kernel's heap. `Tracked` gives the harness its leak ledger and its fault site.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{self, NonNull};

use linked_list_allocator::Heap;

use crate::sched::Lock;

#[global_allocator]
static HEAP: kharness::Tracked<LockedHeap> =
    kharness::Tracked::new(LockedHeap(Lock::new(Heap::empty())));

struct LockedHeap(Lock<Heap>);

// SAFETY: `Heap` hands out each block once, and the lock gives it one caller at a time.
unsafe impl GlobalAlloc for LockedHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = self.0.lock().allocate_first_fit(layout);
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller got this block from `alloc`, with this layout.
        unsafe {
            self.0
                .lock()
                .deallocate(NonNull::new_unchecked(block), layout)
        }
    }
}

/// # Safety
/// `range` must be free memory, and this must be called once.
pub(super) unsafe fn init(range: Range<usize>) {
    // SAFETY: The caller vouches for the memory.
    unsafe { HEAP.0.lock().init(range.start as *mut u8, range.len()) }
}

/// The heap's size in bytes.
pub fn size() -> usize {
    HEAP.0.lock().size()
}

/// Calls `inspect` with the number of bytes in use. The heap stays locked meanwhile, so `inspect`
/// must not allocate.
pub fn with_usage<T>(inspect: impl FnOnce(usize) -> T) -> T {
    let heap = HEAP.0.lock();
    inspect(heap.used())
}

/// The allocator itself. It derefs to the heap without its tracking.
pub fn allocator() -> &'static kharness::Tracked<impl GlobalAlloc> {
    &HEAP
}
