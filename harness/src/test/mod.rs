//! The test layer: the kernel's hooks, the list of tests, and the state of the one that is running.

pub mod check;
pub mod cleanup;
#[cfg(all(feature = "defmt", feature = "enabled"))]
mod defmt_logger;
pub mod platform;
pub mod qemu;
pub mod registry;
pub mod report;
