//! `expect_leak` in each ledger, with the right amount and a wrong one.

use kharness::ledger::{FRAMES, Ledger, QUOTA, THREADS};

static SOCKETS: Ledger = Ledger::new("sockets");

#[kharness::test(cases(right = 2, too_few = 1, too_many = 3))]
fn keeps_sockets(expected: usize) {
    SOCKETS.expect_leak(expected, "they listen for good");
    SOCKETS.acquire(1, 1);
    SOCKETS.acquire(2, 1);
}

#[kharness::test(cases(all = true, but_quota = false))]
fn keeps_one_of_each_and_expects(quota: bool) {
    kharness::expect_leak(8, "a name");
    core::mem::forget(core::hint::black_box(alloc::boxed::Box::new(0u64)));
    FRAMES.expect_leak(4096, "a page table");
    FRAMES.acquire(u64::MAX - 4095, 4096);
    THREADS.expect_leak(1, "a daemon");
    THREADS.acquire(u64::MAX, 1);
    if quota {
        QUOTA.expect_leak(5, "the daemon's share");
    }
    QUOTA.charge(900, 5);
}
