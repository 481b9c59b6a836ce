//! The barrier: strict in the category `strict`, and misused in the category `barrier`.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kernel_example::arch::smp;
use kernel_example::sched::{Lock, thread};
use kharness::race::{RaceBarrier, pause_point};
use kharness::{Result, check, check_eq, println};

#[kharness::test(category = "strict", timeout_ms = 240_000)]
fn ten_thousand_rounds_of_each_order() {
    const ROUNDS: u32 = 2 * 10_000;
    let (barrier, ticks, misses) = (
        RaceBarrier::with_timeout_ms(20_000),
        AtomicU32::new(0),
        AtomicU32::new(0),
    );
    // Two ticks for each operation, so that an overlap shows as well as a wrong order.
    let tick_from = |expected: u32| {
        for expected in [expected, expected + 1] {
            misses.fetch_add((ticks.fetch_add(1, SeqCst) != expected).into(), SeqCst);
        }
    };
    let play = |parity: u32| {
        for round in 0..ROUNDS {
            match round % 2 == parity {
                true => barrier.first(|| tick_from(4 * round)),
                false => barrier.second(|| tick_from(4 * round + 2)),
            }
        }
    };
    barrier.run(|| play(0), || play(1));
    check_eq!((ticks.load(SeqCst), misses.load(SeqCst)), (4 * ROUNDS, 0));
    println!("{} CPU(s)", smp::cpu_count());
}

#[kharness::test(category = "strict")]
fn a_pause_point_splits_an_operation() {
    let (barrier, value) = (RaceBarrier::new(), AtomicU32::new(0));
    let increment = || {
        let seen = value.load(SeqCst);
        pause_point("elsewhere");
        pause_point("between");
        value.store(seen + 1, SeqCst);
    };
    for round in 1..=3 {
        barrier.run(
            || barrier.first_until("between", increment),
            || barrier.second(increment),
        );
        check_eq!(value.load(SeqCst), round, "one of the two updates is lost");
    }
}

#[kharness::test(category = "strict", requires = "smp")]
fn a_thread_can_pause_with_a_lock_held() {
    let (barrier, lock) = (RaceBarrier::new(), Lock::new(()));
    let hold = || {
        let _held = lock.lock();
        pause_point("held");
    };
    barrier.run(
        || barrier.first_until("held", hold),
        || check!(barrier.second(|| lock.is_locked())),
    );
}

#[kharness::test]
fn nobody_comes() {
    RaceBarrier::with_timeout_ms(20).first(|| ()); // at: alone
}

#[kharness::test]
fn the_partner_exits() {
    let barrier = RaceBarrier::new();
    barrier.run(|| barrier.second(|| ()), || ());
}

#[kharness::test]
fn the_partner_fails() {
    let barrier = RaceBarrier::new();
    barrier.run(
        || barrier.first(|| ()),
        || {
            kharness::require_eq!(1, 2); // at: on the other thread
            barrier.second(|| ());
        },
    );
}

#[kharness::test]
fn both_go_first() -> Result {
    static BARRIER: RaceBarrier = RaceBarrier::new();
    let partner = thread::spawn(|| BARRIER.first(|| ()))?;
    BARRIER.first(|| ());
    partner.join();
    Ok(())
}

#[kharness::test]
fn the_pause_point_is_missed() {
    let barrier = RaceBarrier::new();
    barrier.run(
        || barrier.first_until("nowhere", || ()),
        || barrier.second(|| ()),
    );
}
