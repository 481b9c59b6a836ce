//! A cache that is filled on first use, and a true leak through the same allocating function.

use alloc::boxed::Box;
use core::hint::black_box;

use kernel_example::mm::fallible::try_box;
use kernel_example::sched::Lock;

static TABLE: Lock<Option<Box<[u8; 96]>>> = Lock::new(None);

#[inline(never)]
fn look_up() {
    let mut table = TABLE.lock();
    if table.is_none() {
        *table = black_box(try_box([0; 96]).ok());
    }
}

#[kharness::test]
fn fills_a_cache() {
    look_up();
}

#[kharness::test]
fn leaks_each_time() {
    core::mem::forget(black_box(try_box([0u8; 96])));
}
