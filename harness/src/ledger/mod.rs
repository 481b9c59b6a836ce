//! Leak accounting by identity: what a test acquires, it must release.
//!
//! Only what is acquired while a test runs is recorded, so releasing something older never hides
//! a new leak. The heap is covered by [`Tracked`]; the kernel reports everything else:
//!
//! ```
//! use kharness::ledger::Ledger;
//!
//! static TIMERS: Ledger = Ledger::new("timers");
//!
//! fn start_timer(id: u64) {
//!     TIMERS.acquire(id, 1);
//! }
//!
//! fn cancel_timer(id: u64) {
//!     TIMERS.release(id);
//! }
//! ```

mod audit;
mod book;
mod permanent;
mod quarantine;
mod tracked;

pub(crate) use audit::{close_round, close_test, open_round, open_test};
pub use audit::{expect_leak, ignore_leaks};
pub(crate) use book::install;
pub(crate) use permanent::is_permanent;
pub use permanent::permanent;
pub(crate) use quarantine::check_in_crash;
pub use tracked::Tracked;

use crate::base::backtrace::at_this_line;
use crate::test::report::Bucket;

static HEAP: Ledger = Ledger {
    name: "heap",
    unit: " bytes",
    bucket: Bucket::Leaked,
};

/// For the kernel's physical frames.
pub static FRAMES: Ledger = Ledger::new("frames");

/// For the kernel's threads. Release a thread before whoever joins it can go on. A test that
/// leaves one running is followed by a fresh kernel.
pub static THREADS: Ledger = Ledger::new("threads");

/// For the kernel's quota accounts.
pub static QUOTA: Quota = Quota(Ledger {
    bucket: Bucket::QuotaLeaked,
    ..Ledger::new("quota")
});

/// A kind of resource whose items have ids. Declare one as a `static`.
#[derive(Debug)]
pub struct Ledger {
    name: &'static str,
    unit: &'static str,
    bucket: Bucket,
}

impl Ledger {
    /// A ledger that reports call by `name`.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            unit: "",
            bucket: Bucket::Leaked,
        }
    }

    /// Records that the item `id` is taken. Reports show its `size`, and where this was called.
    /// Taking it again before it is given back fails the test.
    #[inline(always)]
    pub fn acquire(&'static self, id: u64, size: usize) {
        if book::is_open() {
            at_this_line(|walk| book::acquire_once(self, id, size, walk));
        }
    }

    /// Records that the item `id` is given back. Giving it back twice fails the test.
    ///
    /// Call it before anyone else can take the item.
    #[inline(always)]
    pub fn release(&'static self, id: u64) {
        if book::is_open() {
            at_this_line(|walk| book::release(self, id, walk));
        }
    }

    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

/// The type of [`QUOTA`]: a balance for each account.
#[derive(Debug)]
pub struct Quota(Ledger);

impl Quota {
    /// Records a charge to `account`. One that outlives the test makes it quota-leaked.
    #[inline(always)]
    pub fn charge(&'static self, account: u64, amount: usize) {
        if book::is_open() {
            at_this_line(|walk| book::charge(&self.0, account, amount, walk));
        }
    }

    /// Records a refund. It cancels what the test has charged so far, and no later charge.
    #[inline(always)]
    pub fn refund(&'static self, account: u64, amount: usize) {
        if book::is_open() {
            book::refund(&self.0, account, amount);
        }
    }
}

/// Checks the freed heap blocks that wait in quarantine, and hands them back to the allocator.
/// Call it before a test reads the allocator's own statistics.
#[inline(always)]
pub fn settle() {
    if crate::ENABLED {
        quarantine::drain();
    }
}
