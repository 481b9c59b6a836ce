//! A test waits for a wake-up while another thread has its CPU.

use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use kernel_example::arch::cpu;
use kernel_example::sched::{WaitQueue, thread};

static DONE: AtomicBool = AtomicBool::new(false);
static QUEUE: WaitQueue = WaitQueue::new();

#[inline(never)]
fn wait_for_worker() {
    QUEUE.wait_until(|| DONE.load(SeqCst)); // at: the wait
    DONE.store(false, SeqCst);
}

/// Leaves a long chain of frames that have returned.
#[inline(never)]
fn descend(depth: u32) {
    if depth > 0 {
        descend(black_box(depth - 1));
    }
    black_box(depth);
}

#[kharness::test(cases(forgets = false, wakes = true), timeout_ms = 2000)]
fn waits_for_a_worker_that(wakes: bool) -> kharness::Result {
    descend(40);
    let worker = thread::spawn_on(cpu::index(), move || {
        while QUEUE.waiters() == 0 {
            thread::yield_now();
        }
        DONE.store(true, SeqCst);
        if wakes {
            QUEUE.wake_all();
        } else {
            WaitQueue::new().wait_until(|| false);
        }
    })?;
    wait_for_worker(); // at: the test's call
    worker.join();
    Ok(())
}
