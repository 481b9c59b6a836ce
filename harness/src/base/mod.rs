//! The base layer: the processor, the lock, the arena, stacks, tables and backtraces.

pub mod arch;
pub mod arena;
pub mod backtrace;
#[cfg(test)]
pub mod host_tests;
pub mod lock;
pub mod once;
pub mod origins;
pub mod own_stack;
pub mod race_markers;
pub mod table;
