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

mod base;
mod fatal;
pub mod fault;
pub mod ledger;
pub mod log;
mod runner;
mod scratch;
mod search;
mod test;

pub use fatal::{Fault, on_fault, on_panic};
pub use kharness_macros::{setup, teardown, test};
pub use ledger::{Tracked, expect_leak, ignore_leaks};
pub use log::suppress_log;
#[cfg(feature = "remote")]
pub use runner::remote;
pub use runner::run;
pub use scratch::{Scratch, scratch};
pub use search::race;
pub use test::check::{Conclusion, Result, Stop};
pub use test::cleanup::defer;
pub use test::platform::{Feature, Platform, Threads};
pub use test::qemu;

/// Whether this is a test build, that is, whether the cargo feature `enabled` is on.
pub const ENABLED: bool = cfg!(feature = "enabled");

/// What the macros expand to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use kharness_protocol::registry::flags;

    pub use crate::base::arena::StaticArena;
    pub use crate::log::{check_logged, print};
    pub use crate::runner::run_stage;
    pub use crate::test::check::{Leave, Site, compared, failed, pending, skip};
    pub use crate::test::registry::{Fixture, Stage, Test};
}
