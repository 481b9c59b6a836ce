//! Sweeps of code as real kernels have it: with allocations that cannot fail, threads and first uses.

use alloc::boxed::Box;
use core::hint::black_box;
use core::mem::forget;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use kernel_example::mm::{fallible::try_box, frames::Frame};
use kernel_example::sched::thread;
use kharness::fault::{self, Sweep};
use kharness::{check, ledger};

/// Two allocations, of which the first leaks if the second fails and this `is_buggy`.
#[inline(never)]
fn attach(is_buggy: bool) {
    let first = black_box(try_box([0u8; 40])); // at: the block that leaks
    if black_box(try_box(2u64)).is_err() && is_buggy {
        forget(first);
    }
}

#[inline(never)]
fn name() -> Box<u64> {
    black_box(Box::new(1)) // at: the infallible allocation
}

fn attach_with_names(is_buggy: bool) {
    let _names = (name(), name());
    for _ in 0..black_box(250) {
        black_box(Box::new(1u8)); // at: the one in a loop
    }
    attach(is_buggy);
}

#[kharness::test]
fn lists_infallible_allocations() {
    fault::sweep(|| drop((name(), attach(false), name())));
}

#[kharness::test(cases(planted = true, twin = false))]
fn goes_on_past_them(is_buggy: bool) {
    Sweep::new()
        .allow_infallible()
        .run(|| attach_with_names(is_buggy));
}

#[kharness::test]
fn follows_a_sweep_that_restarted() {
    Sweep::new().allow_infallible().run(|| drop(name()));
    Sweep::new()
        .allow_infallible()
        .run(|| drop((name(), attach(true))));
}

#[kharness::test]
fn allows_no_other_panic() {
    Sweep::new().allow_infallible().run(|| {
        black_box(alloc::vec::Vec::<u8>::new())
            .try_reserve(8)
            .unwrap();
    });
}

#[kharness::test]
fn fails_a_check_before_the_panic() {
    Sweep::new().allow_infallible().run(|| {
        check!(black_box(try_box(1)).is_ok());
        drop(name());
    });
}

#[kharness::test]
fn chooses_its_sites() {
    Sweep::new().sites(&[&fault::FRAMES]).run(|| {
        let _name = name();
        drop(ledger::permanent(Frame::dirty));
        drop(Frame::dirty());
    });
}

#[kharness::test(cases(planted = true, twin = false))]
fn follows_a_new_thread(is_buggy: bool) {
    fault::sweep(|| drop(thread::spawn(move || attach(is_buggy))));
}

#[kharness::test(cases(left_out = (false, true), planted = (true, true), twin = (true, false)))]
fn reaches_a_worker(any_task: bool, is_buggy: bool) -> kharness::Result {
    const IDLE: u32 = 0;
    const WORK: u32 = 1;
    const EXIT: u32 = 2;
    static ORDER: AtomicU32 = AtomicU32::new(IDLE);
    ORDER.store(IDLE, SeqCst);
    let _worker = thread::spawn(move || {
        while ORDER.load(SeqCst) != EXIT {
            if ORDER.load(SeqCst) == WORK {
                attach(is_buggy);
                ORDER.store(IDLE, SeqCst);
            }
            thread::yield_now();
        }
    })?;
    let sweep = if any_task {
        Sweep::new().any_task()
    } else {
        Sweep::new()
    };
    sweep.run(|| {
        drop(Frame::dirty());
        ORDER.store(WORK, SeqCst);
        while ORDER.load(SeqCst) == WORK {
            thread::yield_now();
        }
    });
    ORDER.store(EXIT, SeqCst);
    Ok(())
}

/// With `as_many`, a later run makes as many calls as the first, at other places.
#[kharness::test(cases(planted = (true, false), as_many = (true, true), twin = (false, false)))]
fn fails_a_first_use(is_buggy: bool, as_many: bool) {
    static IS_READY: [AtomicBool; 4] = [const { AtomicBool::new(false) }; 4];
    let is_ready = &IS_READY[usize::from(is_buggy) + 2 * usize::from(as_many)];
    fault::sweep(|| {
        if !is_ready.swap(true, SeqCst) {
            attach(is_buggy);
        } else if as_many {
            drop(black_box((try_box(1), try_box(2))));
        }
    });
}
