//! Tests of what must work at cargo's default, opt-level 0, with the least arena for races.

#![no_std]
#![no_main]

extern crate alloc;

mod machine;

use alloc::boxed::Box;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::alloc::{GlobalAlloc, Layout};
use core::hint::{black_box, spin_loop};
use core::mem::forget;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

use kharness::{Platform, check, check_eq, fault, println, race};
use machine::{HEAP, HEAP_SIZE};

fn main(platform: Platform) -> ! {
    kharness::run(platform, kharness::arena!(2 * 1024 * 1024))
}

#[kharness::test]
fn leaks_two_strings() {
    forget(format!("{:>4}", black_box(1))); // the first string
    forget(format!("{:>4}", black_box(2))); // the second string
}

#[kharness::test]
fn leaks_a_collected_slice() {
    forget((0..50u16).filter(|n| n % 3 > 0).collect::<Box<[_]>>()); // collects
}

#[kharness::test]
fn frees_its_strings() {
    check_eq!(format!("{:>4}", black_box(1)), "   1");
}

#[kharness::test]
fn fails_a_formatted_string() {
    fault::HEAP.fail_next();
    black_box(format!("{:>4}", black_box(3))); // cannot allocate
}

#[kharness::test]
fn a_spin_lock_loses_no_count() {
    let add = |count: &spin::Mutex<u32>| *count.lock() += 1;
    let verify = |count: &spin::Mutex<u32>| check_eq!(*count.lock(), 2);
    race::explore(|| spin::Mutex::new(0), add, add, verify);
}

#[kharness::test]
fn a_queue_loses_no_item() {
    race::explore(
        || crossbeam_queue::ArrayQueue::new(4),
        |queue| check!(queue.push(10u32).is_ok()),
        |queue| check!(queue.push(20).is_ok()),
        |queue| check_eq!(queue.pop().unwrap() + queue.pop().unwrap(), 30),
    );
}

#[kharness::test]
fn a_lock_that_is_not_atomic_loses_a_count() {
    let add = |(held, count): &(AtomicBool, AtomicU32)| {
        while held.load(Acquire) {
            spin_loop();
        }
        held.store(true, Relaxed);
        count.store(count.load(Relaxed) + 1, Relaxed);
        held.store(false, Release);
    };
    race::explore(Default::default, add, add, |(_, count)| {
        check_eq!(count.load(Relaxed), 2)
    });
}

/// Prints the instructions of an allocation and a free. They are exact under `-icount shift=0`.
#[kharness::test]
fn counts_instructions() {
    const PAIRS: u64 = 200;
    let count = |allocator: &dyn GlobalAlloc| {
        let layout = Layout::new::<[u64; 8]>();
        // SAFETY: the counter is readable, and each block is freed as it was allocated.
        unsafe {
            let began = core::arch::x86_64::_rdtsc();
            for _ in 0..PAIRS {
                allocator.dealloc(black_box(allocator.alloc(layout)), layout);
            }
            (core::arch::x86_64::_rdtsc() - began) / PAIRS
        }
    };
    println!("bare: {}", count(&*HEAP));
    println!("tracked: {}", count(&HEAP));
}

#[kharness::test]
fn a_full_heap_gets_the_quarantine_back() {
    for _ in 0..4 {
        black_box(vec![0u8; HEAP_SIZE * 3 / 4]);
    }
}

#[kharness::test]
fn panics_for_want_of_the_red_zones_room() {
    black_box(vec![0u8; HEAP_SIZE - 16]);
}

#[kharness::test]
fn fails_for_want_of_the_red_zones_room() {
    check!(
        black_box(&mut Vec::<u8>::new())
            .try_reserve_exact(HEAP_SIZE - 16)
            .is_ok()
    );
}

#[kharness::test]
fn expects_a_full_heap() {
    check!(
        black_box(&mut Vec::<u8>::new())
            .try_reserve_exact(HEAP_SIZE)
            .is_err()
    );
}

#[kharness::test]
fn fails_after_that_for_another_reason() {
    check!(black_box(false));
}
