//! State that only a fresh kernel has. A case `racy` has a race, and its twin `sound` has none.

use core::hint::{black_box, spin_loop};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kharness::race::explore;
use kharness::{check, check_eq};

const RUNNING: u32 = 1;
const DONE: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// Two callers can both claim the work.
    RunsTwice,
    /// The second caller does not wait for the first.
    ReturnsEarly,
}

struct Once {
    state: AtomicU32,
    runs: AtomicU32,
}

impl Once {
    const fn new() -> Self {
        Self {
            state: AtomicU32::new(0),
            runs: AtomicU32::new(0),
        }
    }

    fn get(&self, flaw: Flaw) -> u32 {
        if self.state.load(SeqCst) == 0
            && (self.state.fetch_max(RUNNING, SeqCst) == 0 || flaw == Flaw::RunsTwice)
        {
            self.runs.fetch_add(1, SeqCst);
            self.state.store(DONE, SeqCst);
        }
        while flaw != Flaw::ReturnsEarly && self.state.load(SeqCst) != DONE {
            spin_loop();
        }
        self.runs.load(SeqCst)
    }
}

fn search(once: &Once, flaw: Flaw) {
    let get = |_: &()| check_eq!(once.get(flaw), 1);
    explore(|| (), get, get, |_| ());
}

#[kharness::test(cases(
    runs_twice = Flaw::RunsTwice,
    returns_early = Flaw::ReturnsEarly,
    sound = Flaw::None
))]
fn a_once(flaw: Flaw) {
    static ONCE: [Once; 3] = [const { Once::new() }; 3];
    search(&ONCE[flaw as usize], flaw);
}

#[kharness::test(cases(racy = Flaw::RunsTwice, sound = Flaw::None))]
fn the_second_of_two_statics(flaw: Flaw) {
    static FIRST: [Once; 3] = [const { Once::new() }; 3];
    static SECOND: [Once; 3] = [const { Once::new() }; 3];
    search(&FIRST[flaw as usize], Flaw::None);
    search(&SECOND[flaw as usize], flaw);
}

/// No schedule without a preemption gets to the static.
#[kharness::test(cases(racy = Flaw::RunsTwice, sound = Flaw::None))]
fn a_static_on_a_slow_path(flaw: Flaw) {
    static ONCE: [Once; 3] = [const { Once::new() }; 3];
    let side = |inside: &AtomicU32| {
        if inside.fetch_add(1, SeqCst) + inside.load(SeqCst) > 1 {
            check_eq!(ONCE[flaw as usize].get(flaw), 1);
        }
        inside.fetch_sub(1, SeqCst);
    };
    explore(AtomicU32::default, side, side, |_| ());
}

/// Correct: after the search, the test still sees what every schedule did.
#[kharness::test]
fn a_test_can_count_its_schedules() {
    static ONCE: Once = Once::new();
    let winners = AtomicU32::new(0);
    let side = |bit: u32| {
        move |last: &AtomicU32| last.store(bit * black_box(ONCE.get(Flaw::None)), SeqCst)
    };
    explore(AtomicU32::default, side(1), side(2), |last| {
        winners.fetch_or(last.load(SeqCst), SeqCst);
    });
    check!(winners.load(SeqCst) == 3);
}
