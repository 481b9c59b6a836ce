//! The state in which the boot leaves the machine.

use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kernel_example::arch::{clock, cpu, smp};
use kernel_example::mm::{frames, heap};
use kernel_example::sched::thread;
use kharness::{Result, check, check_eq, check_ge, check_gt};

#[kharness::test]
fn statics_hold_their_initial_values() {
    static ZEROED: [AtomicU32; 4] = [const { AtomicU32::new(0) }; 4];
    static PRESET: AtomicU32 = AtomicU32::new(0xc0ffee);
    check!(
        black_box(&ZEROED)
            .iter()
            .all(|word| word.load(Relaxed) == 0)
    );
    check_eq!(black_box(&PRESET).load(Relaxed), 0xc0ffee);
}

#[kharness::test]
fn tests_run_in_an_ordinary_thread() {
    check_eq!(cpu::index(), 0);
    check_eq!(cpu::preemption_holds(), 0);
    check!(!cpu::in_interrupt());
    check!(x86_64::instructions::interrupts::are_enabled());
}

#[kharness::test]
fn heap_and_frames_both_get_memory() {
    check_ge!(heap::size(), 4 << 20);
    check_ge!(frames::available(), 256);
}

#[kharness::test]
fn every_cpu_comes_up() -> Result {
    for index in 0..smp::cpu_count() {
        check_eq!(thread::spawn_on(index, cpu::index)?.join(), index);
    }
    Ok(())
}

#[kharness::test(requires = "clock")]
fn the_clock_runs_forward() {
    let start = clock::micros();
    check_gt!(start, 0);
    let mut last = start;
    while last < start + 50 {
        let now = clock::micros();
        check_ge!(now, last);
        last = now;
    }
}
