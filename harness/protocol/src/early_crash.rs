//! The record of a panic or a fault that came before `kharness::run`. Since version 2.
//!
//! The kernel has given the harness no serial line yet, so the host reads the record from its
//! memory. It is [`WORDS`] words of the kernel's size, at the indices below.

/// The name of the record's symbol.
pub const SYMBOL: &str = "KHARNESS_EARLY_CRASH";

/// What [`STATE`] holds once the record is complete.
pub const COMPLETE: u32 = 0x6b68_6563;

/// 0 at first, and [`COMPLETE`] in the end.
pub const STATE: usize = 0;
/// The address of a panic's file name, and then the name's length. A fault leaves both 0.
pub const FILE: usize = 1;
/// A panic's line, or the address of the instruction that faulted.
pub const PLACE: usize = 3;
/// The length of the whole message in bytes, which may be more than fits.
pub const LENGTH: usize = 4;
/// The start of the message, as UTF-8 bytes up to the record's end.
pub const TEXT: usize = 5;
/// The record's length.
pub const WORDS: usize = TEXT + 32;
