//! Memory: frames, page tables, stacks, the heap and user address spaces.
//!
//! RAM is mapped one to one, so a frame's physical address is also a pointer to it.

pub mod fallible;
pub mod frames;
pub mod heap;
pub mod paging;
mod shared;
mod space;
pub mod stack;

use core::{mem::MaybeUninit, slice};

use kharness_boot::BootInfo;

pub use frames::Frame;
pub use shared::Shared;
pub use space::{AddressSpace, USER_END, USER_START};

/// The size of a page, and of a frame.
pub const PAGE_SIZE: usize = 4096;

/// Enough for the stacks of two CPUs, and their page tables.
const FIRST_FRAMES: usize = 56;

/// Shares out the free memory, and returns the harness's part: none in a kernel without tests.
///
/// The largest range gives 7/16 to the heap and 6/16 to the harness. All the rest becomes frames.
pub(crate) fn init(boot: BootInfo) -> &'static mut [MaybeUninit<u8>] {
    paging::init();
    let mut largest = 0..0;
    boot.for_each_free_range(|mut range| {
        if range.len() > largest.len() {
            core::mem::swap(&mut range, &mut largest);
        }
        // SAFETY: The range is free, and frames are not written to until they are allocated.
        unsafe { frames::add(range) };
    });
    let sixteenth = largest.len() / 16 / PAGE_SIZE * PAGE_SIZE;
    assert!(sixteenth > 0, "the loader reports no free memory");
    // The first frames to be used lie beside the image and the heap's start. A virtual machine's
    // host backs memory 2 MiB at a time, and each first touch can cost more than the whole boot.
    let heap_start = largest.start + sixteenth.min(FIRST_FRAMES * PAGE_SIZE);
    let heap_end = heap_start + 7 * sixteenth;
    let arena_size = if kharness::ENABLED { 6 * sixteenth } else { 0 };
    // SAFETY: The parts are free and apart, and `boot` is not used again.
    unsafe {
        heap::init(heap_start..heap_end);
        frames::add(heap_end + arena_size..largest.end);
        frames::add(largest.start..heap_start);
        slice::from_raw_parts_mut(heap_end as *mut _, arena_size)
    }
}
