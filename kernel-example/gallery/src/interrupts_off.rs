//! Ids are handed out with interrupts off, which keeps out this CPU's threads and no other CPU.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kernel_example::sched::Lock;
use kharness::{check_ne, race};
use x86_64::instructions::interrupts::without_interrupts;

struct Ids {
    next: AtomicU32,
    lock: Lock<()>,
    taken: [AtomicU32; 2],
}

fn buggy_id(ids: &Ids) -> u32 {
    without_interrupts(|| {
        let id = ids.next.load(Relaxed); // reported
        ids.next.store(id + 1, Relaxed); // reported
        id
    })
}

fn correct_id(ids: &Ids) -> u32 {
    let _held = ids.lock.lock();
    buggy_id(ids)
}

fn take_two(new_id: fn(&Ids) -> u32) {
    race::explore(
        || Ids {
            next: AtomicU32::new(1),
            lock: Lock::new(()),
            taken: Default::default(),
        },
        |ids| ids.taken[0].store(new_id(ids), Relaxed),
        |ids| ids.taken[1].store(new_id(ids), Relaxed),
        |ids| check_ne!(ids.taken[0].load(Relaxed), ids.taken[1].load(Relaxed)),
    );
}

#[kharness::test(category = "planted")]
fn planted() {
    take_two(buggy_id);
}

#[kharness::test(category = "twin")]
fn twin() {
    take_two(correct_id);
}
