//! Branches whose coverage is known: each line that matters says whether it runs.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kernel_example::mm::fallible::try_box;

static STEPS: [AtomicU32; 12] = [const { AtomicU32::new(0) }; 12];

#[inline(always)]
fn step(index: usize) {
    STEPS[index].fetch_add(1, SeqCst); // reached
}

#[inline(never)]
fn choose(value: u32) {
    if value == 1 {
        STEPS[0].fetch_add(1, SeqCst); // reached
    } else if value == 2 {
        STEPS[1].fetch_or(2, SeqCst); // missed
    } else {
        STEPS[2].swap(3, SeqCst); // reached
    }
    for _ in 100..value {
        step(3); // missed
    }
    step(4); // reached
}

#[kharness::test]
fn takes_the_first_branch() {
    choose(black_box(1)); // reached
}

/// No jump lies between the fault and the line after it.
#[kharness::test]
fn faults_within_a_block() {
    step(5); // reached
    // SAFETY: none; the fault is the point.
    unsafe { (8 as *mut u32).write_volatile(1) }; // reached
    step(6); // missed
}

#[kharness::test]
fn takes_the_last_branch_after_a_restart() {
    choose(black_box(3)); // reached
}

#[kharness::test]
#[ignore = "its lines must stay unreached"]
fn never_runs() {
    choose(black_box(2)); // missed
}

#[kharness::test(category = "error_paths")]
fn takes_an_error_path() {
    kharness::fault::sweep(|| {
        if black_box(try_box(1)).is_err() {
            step(7); // reached
        }
    });
    kharness::check!(STEPS[7].load(SeqCst) > 0);
    kharness::check_eq!(STEPS[8].load(SeqCst), 0);
}
