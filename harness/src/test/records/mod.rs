//! What the running test has acquired, and where. Detectors read and write these records.
//!
//! - An *item* is a heap block, a frame, a thread or the like. A [`Ledger`] is one kind of item.
//! - A record's *origin* is the backtrace that acquired it. Each origin is stored once.
//!
//! A released record stays until its id is used again or room runs out, so that a second release
//! is seen.

mod store;

use core::fmt::Arguments;
use core::sync::atomic::{AtomicBool, Ordering};

pub use store::{NO_LAYOUT, Record, Records, Scope};

use super::fresh_kernel;
use super::report::{Bucket, Note, Place};
use crate::base::arena::{Arena, Region};
use crate::base::backtrace::{DEPTH, StackWalk};
use crate::base::lock::Lock;

pub static RECORDS: Lock<Records> = Lock::new(Records::EMPTY);

/// Whether a test is running. It is cleared only under the lock of [`RECORDS`].
static OPEN: AtomicBool = AtomicBool::new(false);

/// The ledger of heap blocks.
pub static HEAP: Ledger = Ledger {
    unit: " bytes",
    ..Ledger::new("heap")
};

/// For the kernel's threads and processes, by the id that `Platform::current_task` gives. Release
/// one before whoever joins it can go on. A test that leaves one running is followed by a fresh kernel.
pub static THREADS: Ledger = Ledger::new("threads");

/// A kind of resource whose items have ids. Declare one as a `static`.
#[derive(Debug)]
pub struct Ledger {
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    /// Where a test that leaks an item is counted.
    pub(crate) bucket: Bucket,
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

    #[inline(always)]
    pub(crate) fn is(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

pub fn install(arena: &mut Arena) {
    *RECORDS.lock() = Records::new(arena.share(2, usize::MAX));
}

/// Lends `borrower` most of the room that the records do not use now.
///
/// # Safety
/// `borrower` does not keep the region, and no other call of this is running.
#[allow(dead_code, reason = "only a race search borrows room")]
pub unsafe fn lend_room(borrower: impl FnOnce(Region)) {
    let (region, capacity) = RECORDS.lock().items.lend_room();
    borrower(region);
    // SAFETY: the borrower has not kept the region, as the caller has promised.
    unsafe { RECORDS.lock().items.take_room_back(capacity) };
}

/// Whether items are recorded now. Ask again under the lock: the test may have ended meanwhile.
#[inline(always)]
pub fn is_open() -> bool {
    crate::ENABLED && OPEN.load(Ordering::Relaxed)
}

#[inline]
pub fn begin(scope: Scope) {
    match scope {
        Scope::Test => OPEN.store(true, Ordering::Relaxed),
        Scope::Round => RECORDS.lock().scope = Scope::Round,
    }
}

/// Ends `scope` in `records`, which the caller has locked.
#[inline]
pub fn end(records: &mut Records, scope: Scope) {
    records.end(scope);
    if scope == Scope::Test {
        OPEN.store(false, Ordering::Relaxed);
    }
}

/// Fails the test for `what` was done to an item, at `walk` if that is known. The kernel's own
/// data may be wrong by now, so the next test gets a fresh kernel.
#[cold]
pub fn report_misuse(
    records: &Records,
    ledger: &'static Ledger,
    id: u64,
    what: Arguments,
    walk: Option<StackWalk>,
) {
    let mut note = Note::new(Bucket::Failed, Place::UNKNOWN);
    note.text(format_args!("{what} ({} {:#x})", ledger.name, id as usize));
    if let Some(walk) = walk {
        note.frames(walk.take(DEPTH));
    }
    if let Some(origin) = records.get(ledger, id).and_then(|it| records.origin_of(it)) {
        note.text(format_args!("\nit was allocated here:"))
            .frames(origin.frames());
    }
    fresh_kernel::request();
}
