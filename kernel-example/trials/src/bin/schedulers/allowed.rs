//! Leaks from `grow_queue`, which the agent's tests allow, beside leaks that they do not.

use core::hint::black_box;
use core::mem::{ManuallyDrop, forget};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kernel_example::mm::fallible::try_box;
use kharness::ledger::Ledger;
use kharness::{fault, race};

static TIMERS: Ledger = Ledger::new("timers");

#[inline(never)]
fn grow_queue() {
    forget(black_box(try_box([0u8; 24])));
}

#[inline(never)]
fn lose_a_block() {
    forget(black_box(try_box([0u8; 40]))); // at: the lost block
}

#[kharness::test]
fn grows() {
    grow_queue();
}

#[kharness::test]
fn grows_and_fails() {
    grow_queue();
    kharness::check!(black_box(false));
}

/// Calls `leaf` by `4 ^ depth` backtraces.
#[inline(never)]
fn fan_out(depth: u32, leaf: fn()) {
    if depth == 0 {
        leaf();
    } else {
        fan_out(black_box(depth - 1), leaf);
        fan_out(black_box(depth - 1), leaf);
        fan_out(black_box(depth - 1), leaf);
        fan_out(black_box(depth - 1), leaf);
    }
    black_box(depth);
}

#[kharness::test(cases(alone = false, and_leaks = true))]
fn grows_from_many_places(leaks: bool) {
    fan_out(4, grow_queue);
    if leaks {
        lose_a_block();
    }
}

#[kharness::test]
fn leaks_in_another_ledger() {
    #[inline(never)]
    fn grow_queue() {
        TIMERS.acquire(7, 1);
    }
    grow_queue();
}

/// The store of origins fills up, so the last records have none.
#[kharness::test]
fn leaks_with_no_origin() {
    fan_out(7, || drop(black_box(try_box(1u8))));
    grow_queue();
}

#[kharness::test(cases(sound = false, leaks = true))]
fn sweeps(leaks: bool) {
    fault::sweep(|| {
        grow_queue();
        let first = ManuallyDrop::new(black_box(try_box(1u64))); // at: the first box
        if black_box(try_box(2u64)).is_ok() || !leaks {
            drop(ManuallyDrop::into_inner(first));
        }
    });
}

#[kharness::test(cases(sound = false, racy = true))]
fn races(racy: bool) {
    let setup = || {
        grow_queue();
        AtomicU32::new(0)
    };
    let count = move |hits: &AtomicU32| match racy {
        true => hits.store(hits.load(SeqCst) + 1, SeqCst),
        false => _ = hits.fetch_add(1, SeqCst),
    };
    race::explore(setup, count, count, |hits| {
        if hits.load(SeqCst) != 2 {
            lose_a_block();
        }
    });
}
