//! A deposit locks the wallet and then the bank. A withdrawal locks them the other way round.

use kernel_example::sched::Lock;
use kharness::{check_eq, race};

struct Money {
    wallet: Lock<u32>,
    bank: Lock<u32>,
}

fn deposit(money: &Money) {
    let mut wallet = money.wallet.lock();
    *money.bank.lock() += 1; // reported
    *wallet -= 1;
}

fn buggy_withdraw(money: &Money) {
    let mut bank = money.bank.lock();
    *money.wallet.lock() += 2; // reported
    *bank -= 2;
}

fn correct_withdraw(money: &Money) {
    let mut wallet = money.wallet.lock();
    *money.bank.lock() -= 2;
    *wallet += 2;
}

fn move_both_ways(withdraw: fn(&Money)) {
    let setup = || Money {
        wallet: Lock::new(5),
        bank: Lock::new(5),
    };
    race::explore(setup, deposit, withdraw, |money| {
        check_eq!((*money.wallet.lock(), *money.bank.lock()), (6, 4));
    });
}

#[kharness::test(category = "planted")]
fn planted() {
    move_both_ways(buggy_withdraw);
}

#[kharness::test(category = "twin")]
fn twin() {
    move_both_ways(correct_withdraw);
}
