//! Runs tests inside a real kernel at boot, and reaches code that a normal boot never does:
//! failed allocations, chosen thread interleavings and leaks.
//!
//! ```
//! use kharness::{check_eq, fault};
//! # fn open(_: &str) -> Result<(), ()> { Err(()) }
//! # fn close_all() {}
//!
//! #[kharness::test(category = "ob")]
//! fn open_survives_low_memory() {
//!     kharness::defer(close_all);
//!     fault::HEAP.fail_nth(2);
//!     check_eq!(open("a"), Err(()));
//! }
//! ```
//!
//! A kernel wraps its allocator in [`Tracked`], describes itself in a [`Platform`], calls [`run`],
//! and forwards panics to [`on_panic`]. The cargo feature `enabled` turns all of it on; without
//! the feature the same code builds, and the kernel holds nothing of the harness.
//!
//! The harness never uses the kernel's heap or locks, because it must report when those are
//! broken. All of it may be called from any CPU and from interrupt handlers.
#![no_std]

// The layers, lowest first. Each uses only those before it.
mod base;

mod test;

mod detect;

mod heap;

mod search;

mod runner;

pub use detect::leaks::declared::{expect_leak, ignore_leaks};
pub use detect::logs::suppress_log;
pub use detect::mocks::Mock;
pub use detect::scratch::{Scratch, scratch};
pub use heap::Tracked;
pub use kharness_macros::{mock, mockable, setup, teardown, test};
pub use runner::crash::{Fault, on_fault, on_panic};
pub use runner::reboot::{power_cut, reboot, reboots};
pub use runner::run;
pub use search::race;
pub use test::check::{Conclusion, Result, Stop};
pub use test::cleanup::defer;
pub use test::platform::{CpuState, Feature, Platform, Threads};
pub use test::qemu;
#[cfg(feature = "remote")]
pub use test::remote;

/// Fault injection: make a chosen call fail, or [`sweep`](fault::sweep) through all of them.
///
/// ```
/// use kharness::fault;
///
/// static DISK_READ: fault::Site = fault::Site::new("disk read");
///
/// fn read_sector() -> Result<(), ()> {
///     if DISK_READ.should_fail() {
///         return Err(());
///     }
///     Ok(())
/// }
///
/// #[kharness::test]
/// fn a_failed_read_is_reported() {
///     DISK_READ.fail_next();
///     kharness::check!(read_sector().is_err());
/// }
/// ```
///
/// Calls from interrupt handlers and from inside [`ledger::permanent`]
/// are neither counted nor failed.
pub mod fault {
    pub use crate::detect::faults::{FRAMES, HEAP, MAPPING, Options, Site, USER_COPY};
    pub use crate::search::sweep::{Sweep, sweep};
}

/// Leak accounting by identity: what a test acquires, it must release.
///
/// Only what is acquired while a test runs is recorded, so releasing something older never hides
/// a new leak. The heap is covered by [`Tracked`]; the kernel reports everything else:
///
/// ```
/// use kharness::ledger::Ledger;
///
/// static TIMERS: Ledger = Ledger::new("timers");
///
/// fn start_timer(id: u64) {
///     TIMERS.acquire(id, 1);
/// }
///
/// fn cancel_timer(id: u64) {
///     TIMERS.release(id);
/// }
/// ```
pub mod ledger {
    pub use crate::detect::leaks::FRAMES;
    pub use crate::detect::leaks::declared::{expect_leak, ignore_leaks};
    pub use crate::detect::leaks::quota::{QUOTA, Quota};
    pub use crate::detect::red_zones::settle;
    pub use crate::heap::Tracked;
    pub use crate::test::permanent::permanent;
    pub use crate::test::records::{Ledger, THREADS};
}

/// The kernel's log during a run.
pub mod log {
    pub use crate::detect::logs::{suppress_log, write};
}

/// Whether this is a test build, that is, whether the cargo feature `enabled` is on.
pub const ENABLED: bool = cfg!(feature = "enabled");

/// What the macros expand to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use kharness_protocol::registry::flags;

    pub use crate::base::arena::StaticArena;
    pub use crate::detect::logs::{check_logged, print};
    pub use crate::detect::mocks::{Call, Mockable};
    pub use crate::runner::executor::run_async;
    pub use crate::runner::expected_fault::expect_fault;
    pub use crate::runner::fixtures::run_stage;
    pub use crate::test::callback::Callback;
    pub use crate::test::check::{Check, Leave, compared, failed, pending, skip};
    pub use crate::test::registry::{Fixture, Stage, Test};
}
