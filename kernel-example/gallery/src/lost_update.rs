//! A deposit reads the balance and writes it back under two separate holds of the lock.

use kernel_example::sched::Lock;
use kharness::{check_eq, race};

fn buggy_deposit(balance: &Lock<u32>) {
    let seen = *balance.lock();
    *balance.lock() = seen + 10; // reported
}

fn correct_deposit(balance: &Lock<u32>) {
    *balance.lock() += 10;
}

fn deposit_twice(deposit: fn(&Lock<u32>)) {
    let verify = |balance: &Lock<u32>| check_eq!(*balance.lock(), 20);
    race::explore(|| Lock::new(0), deposit, deposit, verify);
}

#[kharness::test(category = "planted")]
fn planted() {
    deposit_twice(buggy_deposit);
}

#[kharness::test(category = "twin")]
fn twin() {
    deposit_twice(correct_deposit);
}
