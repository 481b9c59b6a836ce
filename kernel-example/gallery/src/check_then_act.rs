//! A worker sees that the queue has a job, and takes it after it has let go of the lock.

use alloc::vec::Vec;

use kernel_example::sched::Lock;
use kharness::{check, race};

type Queue = Lock<Vec<u32>>;

fn buggy_take(queue: &Queue) -> Option<u32> {
    if queue.lock().is_empty() {
        return None;
    }
    Some(queue.lock().pop().expect("a job was there")) // reported
}

fn correct_take(queue: &Queue) -> Option<u32> {
    queue.lock().pop()
}

fn compete_for_a_job(take: fn(&Queue) -> Option<u32>) {
    let work = |queue: &Queue| _ = take(queue);
    let verify = |queue: &Queue| check!(queue.lock().is_empty());
    race::explore(|| Lock::new(Vec::from([7])), work, work, verify);
}

#[kharness::test(category = "planted")]
fn planted() {
    compete_for_a_job(buggy_take);
}

#[kharness::test(category = "twin")]
fn twin() {
    compete_for_a_job(correct_take);
}
