//! Sweeps, and allocations with and without tracking. The benchmark's driver knows the two counts.

#![no_std]
#![no_main]

extern crate alloc;

use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;

use kernel_example::Result;
use kernel_example::mm::{fallible::try_box, heap};
use kharness::{check_eq, fault, require};

const ROUNDS: u32 = 50_000;
const PAIRS: u32 = 500_000;

/// What the others take besides their work.
#[kharness::test]
fn only_boots() {}

fn allocate_blocks(count: u32) -> Result {
    if count == 0 {
        return Ok(());
    }
    let _block = black_box(try_box([count; 16])?);
    allocate_blocks(count - 1)
}

#[kharness::test(timeout_ms = 60_000)]
fn sweeps() {
    let (mut rounds, mut sweeps, mut whole) = (0, 0, 0);
    while rounds < ROUNDS {
        fault::sweep(|| {
            rounds += 1;
            whole += u32::from(allocate_blocks(10).is_ok());
        });
        sweeps += 1;
    }
    check_eq!(
        rounds - whole,
        20 * sweeps,
        "each call fails alone, and from there on"
    );
}

#[kharness::test]
fn past_infallible_allocations() {
    let sweep = fault::Sweep::new().allow_infallible();
    sweep.run(|| (0..100).for_each(|number| drop(black_box(alloc::boxed::Box::new(number)))));
}

fn allocate_and_free(allocator: &impl GlobalAlloc) {
    let layout = Layout::new::<[u64; 8]>();
    for _ in 0..PAIRS {
        // SAFETY: the layout is not empty.
        let block = black_box(unsafe { allocator.alloc(layout) });
        require!(!block.is_null());
        // SAFETY: the block has just come from this allocator, with this layout.
        unsafe { allocator.dealloc(block, layout) };
    }
}

#[kharness::test(timeout_ms = 60_000)]
fn with_tracking() {
    allocate_and_free(heap::allocator());
}

#[kharness::test(timeout_ms = 60_000)]
fn untracked() {
    allocate_and_free(&**heap::allocator());
}
