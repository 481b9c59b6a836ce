//! A reader keeps a pointer to the settings past the lock, and a writer replaces them.

use alloc::boxed::Box;

use kernel_example::sched::Lock;
use kharness::{check_matches, race};

type Settings = Lock<Box<u32>>;

fn buggy_read(settings: &Settings) -> u32 {
    let current = core::ptr::from_ref::<u32>(&settings.lock());
    // SAFETY: None, which is the bug: the lock is free again.
    unsafe { *core::hint::black_box(current) } // reported
}

fn correct_read(settings: &Settings) -> u32 {
    **settings.lock()
}

fn replace(settings: &Settings) {
    let new = Box::new(2);
    let old = core::mem::replace(&mut *settings.lock(), new);
    drop(old); // reported
}

fn read_while_replacing(read: fn(&Settings) -> u32) {
    let reader = |settings: &Settings| check_matches!(read(settings), 1 | 2);
    race::explore(|| Lock::new(Box::new(1)), reader, replace, |_| ());
}

#[kharness::test(category = "planted")]
fn planted() {
    read_while_replacing(buggy_read);
}

#[kharness::test(category = "twin")]
fn twin() {
    read_while_replacing(correct_read);
}
