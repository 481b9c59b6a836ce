//! Where the kernel joins the harness: the hooks that it offers, and the call that runs the tests.
//!
//! The rest is spread over the kernel, a line at a time. Search for `kharness::` to find it.

use core::mem::MaybeUninit;

use crate::arch::{self, clock, cpu, serial, smp};
use crate::sched::thread;

/// Runs the image's tests. The harness keeps its records in `arena`, never on the heap.
#[inline]
pub(crate) fn run(boot_conf: &'static [u8], arena: &'static mut [MaybeUninit<u8>]) -> ! {
    let platform = kharness::Platform {
        read: Some(serial::read),
        micros: Some(clock::micros),
        boot_conf,
        cpus: smp::cpu_count(),
        current_cpu: Some(cpu::index),
        current_task: Some(cpu::task),
        in_interrupt: Some(cpu::in_interrupt),
        threads: Some(kharness::Threads {
            spawn: |entry, argument, cpu| thread::spawn_raw(entry, argument, cpu).ok(),
            join: thread::join_raw,
            yield_now: thread::yield_now,
        }),
        settle: Some(thread::wait_for_detached),
        cpu_state: &[("the preemption count", || cpu::preemption_holds() as usize)],
        features: &[("rdrand", cpu::has_rdrand)],
        remote: Some(&crate::remote::REMOTE),
        ..kharness::Platform::new(serial::write, arch::exit)
    };
    kharness::run(platform, arena)
}
