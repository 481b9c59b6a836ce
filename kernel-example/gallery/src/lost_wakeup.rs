//! A driver wakes the threads that wait for a transfer before it marks the transfer as done.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use kernel_example::sched::WaitQueue;
use kharness::race;

#[derive(Default)]
struct Transfer {
    done: AtomicBool,
    waiters: WaitQueue,
}

fn buggy_complete(transfer: &Transfer) {
    transfer.waiters.wake_all();
    transfer.done.store(true, SeqCst); // reported
}

fn correct_complete(transfer: &Transfer) {
    transfer.done.store(true, SeqCst);
    transfer.waiters.wake_all();
}

fn wait(transfer: &Transfer) {
    transfer.waiters.wait_until(|| transfer.done.load(SeqCst)); // reported
}

fn wait_and_complete(complete: fn(&Transfer)) {
    race::explore(Transfer::default, wait, complete, |_| ());
}

#[kharness::test(category = "planted", requires = "smp")]
fn planted() {
    wait_and_complete(buggy_complete);
}

#[kharness::test(category = "twin", requires = "smp")]
fn twin() {
    wait_and_complete(correct_complete);
}
