//! Each way to never end. Only the host can notice.

use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use kernel_example::mm::fallible::try_box;
use kernel_example::sched::{Lock, thread};
use kharness::println;
use x86_64::instructions::{hlt, interrupts};

#[kharness::test]
fn loops_with_interrupts_off() {
    interrupts::disable();
    while black_box(true) {} // at: the loop
}

#[kharness::test]
fn halts() {
    interrupts::disable();
    hlt(); // at: the halt
}

#[kharness::test(requires = "smp")]
fn deadlocks() -> kharness::Result {
    let (locks, arrivals) = ([Lock::new(()), Lock::new(())], AtomicUsize::new(0));
    let meet = |expected| {
        arrivals.fetch_add(1, SeqCst);
        while arrivals.load(SeqCst) < expected {
            core::hint::spin_loop();
        }
    };
    Ok(thread::in_parallel::<2>(|side| {
        meet(2);
        let _own = locks[side].lock();
        meet(4);
        interrupts::disable();
        let _other = locks[1 - side].lock(); // at: the deadlock
    })?)
}

#[kharness::test]
fn chatters() {
    while black_box(true) {
        println!("still here");
    }
}

#[kharness::test(timeout_ms = 60_000)]
fn takes_its_own_time() {
    thread::sleep(1_500_000);
}

#[kharness::test(category = "endless_progress", timeout_ms = 500)]
fn sweeps_for_ever() {
    while black_box(true) {
        sweeps_once();
    }
}

#[kharness::test(category = "endless_progress")]
fn sweeps_once() {
    kharness::fault::sweep(|| (0..100).for_each(|n| drop(black_box(try_box(n)))));
}

#[kharness::test(category = "endless", timeout_ms = 600_000)]
fn waits_for_ever() {
    println!("waiting");
    halts();
}

#[kharness::test(category = "endless")]
fn comes_after_the_wait() {}
