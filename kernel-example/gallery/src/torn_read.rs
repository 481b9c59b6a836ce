//! The reader of a sequence lock checks that no write began or ended, but not that none is under
//! way.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kharness::{check_matches, race};

#[derive(Default)]
struct Clock {
    /// Odd during a write.
    sequence: AtomicU32,
    hours: AtomicU32,
    minutes: AtomicU32,
}

fn set(clock: &Clock) {
    clock.sequence.fetch_add(1, SeqCst);
    clock.hours.store(12, SeqCst); // reported
    clock.minutes.store(30, SeqCst);
    clock.sequence.fetch_add(1, SeqCst);
}

/// Whether a reading between these two looks at the sequence number is whole.
type Validate = fn(before: u32, after: u32) -> bool;

fn buggy_validate(before: u32, after: u32) -> bool {
    before == after
}

fn correct_validate(before: u32, after: u32) -> bool {
    before == after && before.is_multiple_of(2)
}

fn read(clock: &Clock, is_whole: Validate) -> (u32, u32) {
    loop {
        let before = clock.sequence.load(SeqCst);
        let time = (clock.hours.load(SeqCst), clock.minutes.load(SeqCst)); // reported
        if is_whole(before, clock.sequence.load(SeqCst)) {
            return time;
        }
    }
}

fn read_while_setting(is_whole: Validate) {
    let reader = |clock: &Clock| check_matches!(read(clock, is_whole), (0, 0) | (12, 30));
    race::explore(Clock::default, set, reader, |_| ());
}

#[kharness::test(category = "planted")]
fn planted() {
    read_while_setting(buggy_validate);
}

#[kharness::test(category = "twin")]
fn twin() {
    read_while_setting(correct_validate);
}
