//! The base layer: the processor, the lock, the arena, tables and backtraces. It uses no other.

pub mod arch;
pub mod arena;
pub mod backtrace;
#[cfg(test)]
pub mod host_tests;
pub mod lock;
pub mod once;
pub mod race_markers;
pub mod table;
