//! The test layer: the kernel's hooks, the list of tests, and the state of the one that is running.

pub mod callback;
pub mod check;
pub mod cleanup;
#[cfg(all(feature = "defmt", feature = "enabled"))]
mod defmt_logger;
pub mod fresh_kernel;
pub mod halt;
pub mod permanent;
pub mod phase;
pub mod platform;
pub mod qemu;
pub mod records;
pub mod registry;
#[cfg(feature = "remote")]
pub mod remote;
pub mod report;
pub mod timed_wait;
