//! What a race search costs. `bench/src/workloads/races.rs` times these tests.

#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kernel_example as _;
use kharness::{check_ge, race};

/// Searches two sides of four atomic additions each, until `schedules` have run.
fn search(schedules: u32) {
    let runs = AtomicU32::new(0);
    let add = |sum: &AtomicU32| (0..4).for_each(|_| _ = sum.fetch_add(1, SeqCst));
    while runs.load(SeqCst) < schedules {
        race::Explorer::new()
            .preemptions(6)
            .explore(AtomicU32::default, add, add, |sum| {
                check_ge!(sum.load(SeqCst), 8);
                runs.fetch_add(1, SeqCst);
            });
    }
}

#[kharness::test]
fn many_schedules() {
    search(100_000);
}

#[kharness::test]
fn few_schedules() {
    search(1);
}
