//! Quotas: an account limits how many bytes of kernel memory its owner may tie up.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::mm::Shared;
use crate::{Error, Result, log};

/// A limit and what is used of it. Clones are the same account.
#[derive(Clone, Debug)]
pub struct Account(Shared<Balance>);

#[derive(Debug)]
struct Balance {
    id: u64,
    limit: usize,
    used: AtomicUsize,
}

impl Account {
    /// An account of `limit` bytes.
    pub fn new(limit: usize) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let used = AtomicUsize::new(0);
        Shared::new(Balance { id, limit, used }).map(Self)
    }

    /// An account that refuses nothing.
    pub fn unlimited() -> Result<Self> {
        Self::new(usize::MAX)
    }

    /// How many bytes are charged.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// Charges `amount` bytes until the returned [`Charge`] is dropped.
    pub fn charge(&self, amount: usize) -> Result<Charge> {
        self.debit(amount)?;
        let account = self.clone();
        Ok(Charge { account, amount })
    }

    /// Charges `amount` bytes, which the caller must [`Self::refund`] itself.
    pub fn debit(&self, amount: usize) -> Result {
        let Balance { id, limit, used } = &*self.0;
        let add = |used: usize| used.checked_add(amount).filter(|total| total <= limit);
        if let Err(used) = used.fetch_update(Relaxed, Relaxed, add) {
            log!(
                "quota",
                "refused {amount} bytes: {used} of {limit} are in use"
            );
            return Err(Error::QuotaExceeded);
        }
        kharness::ledger::QUOTA.charge(*id, amount);
        Ok(())
    }

    /// Undoes a [`Self::debit`].
    pub fn refund(&self, amount: usize) {
        kharness::ledger::QUOTA.refund(self.0.id, amount);
        let before = self.0.used.fetch_sub(amount, Relaxed);
        assert!(before >= amount, "refunded more than was charged");
    }
}

/// Bytes that are charged to an account for as long as this exists.
#[derive(Debug)]
#[must_use = "dropping a charge refunds it"]
pub struct Charge {
    account: Account,
    amount: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.refund(self.amount);
    }
}
