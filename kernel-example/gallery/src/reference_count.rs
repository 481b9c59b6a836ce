//! Dropping a reference lowers the count and then looks at it, so two can both be the last.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kharness::{check_eq, race};

struct Device {
    references: AtomicU32,
    shutdowns: AtomicU32,
}

fn buggy_put(device: &Device) {
    device.references.fetch_sub(1, SeqCst); // reported
    let left = device.references.load(SeqCst); // reported
    if left == 0 {
        device.shutdowns.fetch_add(1, SeqCst);
    }
}

fn correct_put(device: &Device) {
    if device.references.fetch_sub(1, SeqCst) == 1 {
        device.shutdowns.fetch_add(1, SeqCst);
    }
}

fn drop_both_references(put: fn(&Device)) {
    let setup = || Device {
        references: AtomicU32::new(2),
        shutdowns: AtomicU32::new(0),
    };
    race::explore(setup, put, put, |device| {
        check_eq!(device.shutdowns.load(SeqCst), 1)
    });
}

#[kharness::test(category = "planted")]
fn planted() {
    drop_both_references(buggy_put);
}

#[kharness::test(category = "twin")]
fn twin() {
    drop_both_references(correct_put);
}
