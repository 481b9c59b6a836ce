//! Tests that leave the CPU in another state, and their twins that restore it. After each comes a
//! test that needs the usual state.

use kernel_example::sched::{Lock, thread};
use kharness::{check, defer, fault, require};
use x86_64::instructions::interrupts;
use x86_64::registers::control::{Cr0, Cr0Flags};

fn flip_write_protection() {
    // SAFETY: Nothing here depends on write protection.
    unsafe { Cr0::update(|flags| flags.toggle(Cr0Flags::WRITE_PROTECT)) };
}

fn needs_the_usual_state() {
    check!(interrupts::are_enabled());
    thread::sleep(2_000);
}

#[kharness::test]
fn leaves_interrupts_off() {
    interrupts::disable();
}

#[kharness::test]
fn follows_interrupts_off() {
    needs_the_usual_state();
}

#[kharness::test]
fn returns_early_with_interrupts_off() {
    interrupts::disable();
    require!(core::hint::black_box(false));
    interrupts::enable();
}

#[kharness::test]
fn follows_an_early_return() {
    needs_the_usual_state();
}

#[kharness::test]
fn restores_interrupts_in_its_cleanup() {
    interrupts::disable();
    defer(interrupts::enable);
}

#[kharness::test(cases(once = 1, twice = 2))]
fn flips_write_protection(times: u32) {
    (0..times).for_each(|_| flip_write_protection());
}

#[kharness::test]
fn keeps_a_spin_lock() {
    static LOCK: Lock<()> = Lock::new(());
    core::mem::forget(LOCK.lock());
}

#[kharness::test]
fn follows_a_kept_lock() {
    needs_the_usual_state();
}

#[kharness::test(cases(forgets = false, remembers = true))]
fn sweeps_an_error_path(remembers: bool) {
    fault::sweep(|| {
        interrupts::disable();
        if !fault::FRAMES.should_fail() || remembers {
            interrupts::enable();
        }
    });
    // Only the check after each round can see it.
    interrupts::enable();
}
