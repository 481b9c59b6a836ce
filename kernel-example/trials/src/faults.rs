//! Fault injection: exact counting, and each mistake that a test or a sweep can make.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kernel_example::arch::traps;
use kernel_example::mm::fallible::try_box;
use kernel_example::sched::{Lock, thread};
use kharness::fault::{self, Site};
use kharness::{check, check_eq, defer, ledger};

static DISK: Site = Site::new("disk");

fn failures<const N: usize>() -> [bool; N] {
    core::array::from_fn(|_| DISK.should_fail())
}

#[kharness::test]
fn counts_down_and_stops() {
    DISK.times(2).fail_nth(3);
    check_eq!(failures(), [false, false, true, true, false]);
}

#[kharness::test]
fn leaves_a_fault_armed() {
    DISK.times(100).fail_next();
    defer(|| check!(!DISK.should_fail()));
    check!(DISK.should_fail());
}

#[kharness::test]
fn finds_nothing_armed() {
    check_eq!(failures(), [false; 3]);
}

#[kharness::test]
fn others_do_not_use_up_the_countdown() -> kharness::Result {
    DISK.fail_next();
    check_eq!(thread::spawn(failures::<2>)?.join(), [false; 2]);
    traps::run_in_interrupt(|| check!(!DISK.should_fail()));
    ledger::permanent(|| check!(!DISK.should_fail()));
    check!(DISK.should_fail());
    Ok(())
}

#[kharness::test(requires = "smp")]
fn counts_exactly_on_all_cpus() -> kharness::Result {
    let failed = AtomicU32::new(0);
    DISK.any_task().times(u32::MAX).fail_nth(30_001);
    thread::in_parallel::<4>(|_| {
        (0..10_000).for_each(|_| _ = failed.fetch_add(DISK.should_fail().into(), SeqCst));
    })?;
    check_eq!(failed.into_inner(), 10_000);
    Ok(())
}

#[kharness::test]
fn never_fires() {
    DISK.fail_nth(3); // at: the unfired fault
    failures::<2>();
}

#[kharness::test]
fn counts_from_zero() {
    DISK.fail_nth(0);
}

#[kharness::test]
fn fails_under_a_fault() {
    fault::HEAP.fail_next();
    let block = black_box(try_box(1u64)); // at: the call that was made to fail
    check!(block.is_ok());
}

#[kharness::test]
fn sweeps_every_call_both_ways() {
    let mut rounds = [[false; 2]; 6];
    let mut next = rounds.iter_mut();
    fault::sweep(|| *next.next().unwrap() = failures());
    let (no, yes) = (false, true);
    check_eq!(
        rounds,
        [
            [no, no],
            [yes, no],
            [yes, yes],
            [no, yes],
            [no, yes],
            [no, no]
        ]
    );
}

#[kharness::test]
fn sweeps_with_cleanup_in_each_round() {
    let _older = black_box(Box::new(1));
    fault::sweep(|| {
        let block = black_box(try_box(1u64));
        defer(move || drop(block));
    });
}

#[kharness::test]
fn sweeps_nothing() {
    fault::sweep(|| {});
}

#[kharness::test]
fn sweeps_an_infallible_allocation() {
    fault::sweep(|| {
        let Ok(_first) = black_box(try_box(1u64)) else {
            return;
        };
        black_box(Vec::<u8>::with_capacity(24)); // at: the infallible allocation
    });
}

#[kharness::test]
fn sweeps_a_bug_that_needs_two_failures() {
    fault::sweep(|| {
        let block = black_box(try_box([0u8; 40])); // at: the block that two failures leak
        if failures() == [true, true] {
            core::mem::forget(block);
        }
    });
}

#[kharness::test]
fn sweeps_an_endless_retry() {
    fault::sweep(|| while DISK.should_fail() {});
}

#[kharness::test(cases(more = 1, fewer = -1))]
fn sweeps_calls_that_grow(step: i32) {
    let mut calls = 5;
    fault::sweep(|| {
        (0..calls).for_each(|_| _ = DISK.should_fail());
        calls += step;
    });
}

#[kharness::test(category = "slow", timeout_ms = 1000)]
fn sweeps_for_longer_than_its_timeout() {
    fault::sweep(|| {
        failures::<15>();
        thread::sleep(50_000);
    });
}

#[kharness::test(category = "silent", timeout_ms = 500)]
fn sweeps_a_deadlock() {
    let lock = Lock::new(0);
    fault::sweep(|| {
        let _held = lock.lock();
        let first = black_box(try_box(1));
        let second = black_box(try_box(2)); // at: the call before the deadlock
        if first.is_ok() && second.is_err() {
            *lock.lock() += 1;
        }
    });
}

#[kharness::test(category = "silent")]
fn sweeps_in_peace() {
    fault::sweep(|| _ = DISK.should_fail());
}

#[kharness::test(category = "silent")]
fn exits_after_a_sweep() {
    kernel_example::arch::exit(true);
}
