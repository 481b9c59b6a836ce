//! Sides that a search cannot judge, and must not pass.

use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kernel_example::arch::traps;
use kernel_example::ob::Event;
use kernel_example::sched::thread;
use kharness::race::explore;

fn count(counter: &AtomicU32) {
    counter.fetch_add(1, SeqCst);
}

fn against_a_counter(side: impl Fn(&AtomicU32) + Sync) {
    explore(AtomicU32::default, side, count, |_| ());
}

#[kharness::test]
fn a_side_leaves_interrupts_off() {
    against_a_counter(|counter| {
        x86_64::instructions::interrupts::disable();
        if counter.fetch_add(1, SeqCst) == 0 {
            x86_64::instructions::interrupts::enable();
        }
    });
}

#[kharness::test]
fn nothing_is_shared() {
    let (a, b) = (AtomicU32::new(0), AtomicU32::new(0));
    let work = |counter: &AtomicU32| {
        count(counter);
        drop(black_box(alloc::boxed::Box::new(1)));
        kharness::println!("only the harness and the allocator are shared");
    };
    explore(|| (), |_| work(&a), |_| work(&b), |_| ());
}

#[kharness::test]
fn a_side_never_ends() {
    against_a_counter(|_| (0..u64::MAX).for_each(|lap| _ = black_box(lap)));
}

#[kharness::test]
fn a_side_differs_each_time() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let setup = || (AtomicU32::new(0), RUNS.fetch_add(1, SeqCst));
    let erratic = |(counter, run): &(AtomicU32, u32)| {
        if run % 2 == 0 {
            counter.fetch_or(1, SeqCst);
        }
        count(counter);
        count(counter);
    };
    explore(setup, erratic, erratic, |_| ());
}

#[kharness::test]
fn a_side_switches_threads() {
    against_a_counter(|_| _ = thread::spawn_on(0, || ()).map(|thread| thread.join())); // at: joins
}

#[kharness::test]
fn a_side_raises_an_interrupt() {
    against_a_counter(|_| traps::run_in_interrupt(|| ()));
}

#[kharness::test]
fn a_side_overflows_its_stack() {
    against_a_counter(|_| _ = black_box(&mut core::mem::MaybeUninit::<[u8; 1 << 20]>::uninit()));
}

#[kharness::test(category = "one_cpu")]
fn a_side_halts_the_only_cpu() {
    explore(Event::new, Event::wait, Event::signal, |_| ());
}
