//! The record of an `async` test that has not completed yet. Since version 2.
//!
//! The host reads it from memory after a timeout. It is [`WORDS`] words of the kernel's size, at
//! the indices below.

/// The name of the record's symbol. An image with no `async` test may lack it.
pub const SYMBOL: &str = "KHARNESS_PENDING_FUTURE";

/// How often the running future has returned `Pending`; 0 if none is running.
pub const POLLS: usize = 0;
/// The backtrace of the last clone of its waker, up to a 0 or the record's end.
pub const FRAMES: usize = 1;
/// The record's length.
pub const WORDS: usize = FRAMES + 16;
