//! A counter goes up in one instruction, but without `lock`. No interrupt can split that, so no
//! test on one CPU ever sees it fail.

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use kernel_example::mm::Shared;
use kernel_example::sched::thread;
use kharness::{Result, check_eq, race};

fn buggy_count(hits: &AtomicU64) {
    // SAFETY: The counter is valid. This is what the compiler makes of `*hits += 1`.
    unsafe { asm!("inc qword ptr [{}]", in(reg) hits.as_ptr()) }; // reported
}

fn correct_count(hits: &AtomicU64) {
    hits.fetch_add(1, SeqCst);
}

fn count_twice(count: fn(&AtomicU64)) {
    let verify = |hits: &AtomicU64| check_eq!(hits.load(SeqCst), 2);
    race::explore(AtomicU64::default, count, count, verify);
}

#[kharness::test(category = "stress")]
fn a_million_rounds_on_one_cpu_find_nothing() -> Result {
    const ROUNDS: u64 = 1_000_000;
    let hits = Shared::new(AtomicU64::new(0))?;
    let hammer = |hits: Shared<AtomicU64>| move || (0..ROUNDS).for_each(|_| buggy_count(&hits));
    let other = thread::spawn_on(0, hammer(hits.clone()))?;
    hammer(hits.clone())();
    other.join();
    check_eq!(hits.load(SeqCst), 2 * ROUNDS);
    Ok(())
}

#[kharness::test(category = "planted")]
fn planted() {
    count_twice(buggy_count);
}

#[kharness::test(category = "twin")]
fn twin() {
    count_twice(correct_count);
}
