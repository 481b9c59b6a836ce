//! The quota ledger. Unlike an item, a charge has no id of its own: each account has a balance.

use super::balances::Balances;
use crate::base::arena::StaticArena;
use crate::base::backtrace::{DEPTH, StackWalk, at_this_line};
use crate::base::lock::Lock;
use crate::test::permanent::is_permanent;
use crate::test::records::{self, Ledger, RECORDS};
use crate::test::report::{Bucket, Note, Place};
use crate::test::{fresh_kernel, platform};

/// For the kernel's quota accounts.
pub static QUOTA: Quota = Quota(Ledger {
    bucket: Bucket::QuotaLeaked,
    ..Ledger::new("quota")
});

/// Room for about 290 accounts, or 36 on a microcontroller.
const ROOM: usize = if cfg!(target_arch = "arm") {
    1024
} else {
    8192
};

/// All charges since the boot. They begin before there is an arena, so they have their own memory.
static BALANCES: Lock<Option<Balances>> = Lock::new(None);

fn with_balances<T>(change: impl FnOnce(&mut Balances) -> T) -> T {
    static MEMORY: StaticArena<ROOM> = StaticArena::new();
    let mut balances = BALANCES.lock();
    change(balances.get_or_insert_with(|| Balances::new(MEMORY.take())))
}

/// The type of [`QUOTA`]: a balance for each account.
#[derive(Debug)]
pub struct Quota(Ledger);

impl Quota {
    /// Records a charge to `account`. One that outlives the test makes it quota-leaked.
    #[inline(always)]
    pub fn charge(&'static self, account: u64, amount: usize) {
        if crate::ENABLED && amount > 0 {
            at_this_line(|walk| self.record_charge(account, amount, walk));
        }
    }

    /// Records a refund. It cancels what the test has charged so far, and no later charge. A refund
    /// of more than the account holds fails the test.
    #[inline(always)]
    pub fn refund(&'static self, account: u64, amount: usize) {
        if crate::ENABLED {
            at_this_line(|walk| self.record_refund(account, amount, walk));
        }
    }

    /// Declares that charges of exactly `amount` in all outlive this test, or this round of a sweep.
    #[track_caller]
    pub fn expect_leak(&'static self, amount: usize, why: &str) {
        self.0.expect_leak(amount, why);
    }

    fn record_charge(&'static self, account: u64, amount: usize, walk: StackWalk) {
        with_balances(|balances| balances.charge(account, amount));
        let may_stay = is_permanent();
        let mut records = RECORDS.lock();
        if records::is_open() && !may_stay {
            records.charge(&self.0, account, amount, walk);
        }
    }

    fn record_refund(&'static self, account: u64, amount: usize, walk: StackWalk) {
        let (refunded, left) =
            with_balances(|balances| (balances.refund(account, amount), balances.at_most(account)));
        if let (Err(held), Some(_)) = (refunded, platform::active()) {
            Note::new(Bucket::Failed, Place::UNKNOWN)
                .text(format_args!(
                    "double refund: a refund of {amount} takes quota account {account} below zero, since it held {held}"
                ))
                .frames(walk.take(DEPTH));
            fresh_kernel::request();
        }
        let is_background = is_permanent();
        let mut records = RECORDS.lock();
        // A refund inside `permanent` is for older charges, as far as the account has any.
        let for_the_test = match is_background {
            true => records
                .owed(&self.0, account)
                .saturating_sub(left)
                .min(amount),
            false => amount,
        };
        records.refund(&self.0, account, for_the_test);
    }
}
