//! Searches that meet a limit: their budget, a loop that gives up, or a hang.

use core::hint::{black_box, spin_loop};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use kharness::check_eq;
use kharness::race::{Explorer, explore};

fn add(counter: &AtomicU32) {
    counter.store(counter.load(SeqCst) + 1, SeqCst);
}

#[kharness::test(cases(refused = Explorer::new(), allowed = Explorer::new().allow_incomplete()))]
fn a_budget_runs_out(explorer: Explorer) {
    let verify = |counter: &AtomicU32| check_eq!(counter.load(SeqCst), 2);
    (explorer.budget(2)).explore(AtomicU32::default, add, add, verify);
}

/// After its last try the lock either goes on regardless, or reports that it has failed.
#[kharness::test(cases(racy = true, sound = false))]
fn a_lock_gives_up(goes_on: bool) {
    type State = (AtomicBool, AtomicU32, AtomicU32);
    let side = |(locked, sum, added): &State| {
        let taken = (0..3000).any(|_| !locked.swap(true, SeqCst) || (spin_loop(), false).1);
        if taken || goes_on {
            add(sum);
            added.fetch_add(1, SeqCst);
            locked.store(false, SeqCst);
        }
    };
    explore(State::default, side, side, |(_, sum, added)| {
        check_eq!(sum.load(SeqCst), added.load(SeqCst));
    });
}

/// The race is in the second lap of a loop whose laps begin with a long delay.
#[kharness::test]
fn a_race_between_delays() {
    let a = |value: &AtomicU32| {
        for lap in 0..black_box(2) {
            (0..black_box(300)).for_each(|_| spin_loop());
            value.store(black_box(lap), SeqCst);
            value.store(0, SeqCst);
        }
    };
    explore(
        AtomicU32::default,
        a,
        |value| check_eq!(value.load(SeqCst), 0),
        |_| (),
    );
}

#[kharness::test(timeout_ms = 3000)]
fn verify_hangs() {
    explore(AtomicU32::default, add, add, |counter| {
        while counter.load(SeqCst) != 2 {}
    });
}

/// It hangs on what the schedule before it left.
#[kharness::test(timeout_ms = 3000)]
fn setup_hangs() {
    let counter = AtomicU32::new(2);
    let setup = || while counter.compare_exchange(2, 0, SeqCst, SeqCst).is_err() {};
    explore(setup, |_| add(&counter), |_| add(&counter), |_| ());
}
