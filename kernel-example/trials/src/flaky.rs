//! Tests whose result depends on what ran before them.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use kharness::{check, check_ne};

static BROKEN: AtomicBool = AtomicBool::new(false);
static RUNS: AtomicU32 = AtomicU32::new(0);

#[kharness::test(cases = [1, 2, 3])]
fn bystander_before(_: u32) {}

#[kharness::test]
fn breaker() {
    BROKEN.store(true, SeqCst);
}

#[kharness::test(cases = [1, 2])]
fn bystander_between(_: u32) {}

#[kharness::test]
fn victim() {
    check!(!BROKEN.load(SeqCst));
}

#[kharness::test]
fn fails_the_third_time() {
    check_ne!(RUNS.fetch_add(1, SeqCst), 2);
}

#[kharness::test(isolate)]
fn isolated_victim() {
    check!(!BROKEN.swap(true, SeqCst));
}

#[kharness::test]
fn after_the_isolated_test() {
    check!(!BROKEN.load(SeqCst));
}
