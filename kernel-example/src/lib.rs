//! A small x86_64 kernel that shows how to test with kharness.
//!
//! This library is the whole kernel, with its entry point and panic handler. A binary that links
//! it adds only tests. [`testing`] is where the kernel joins the harness.

#![no_std]
// `cargo test NAME` would otherwise make a test program of this library.
#![crate_type = "lib"]

extern crate alloc;

pub mod arch;
pub mod boot;
mod error;
pub mod fs;
mod greeting;
pub mod log;
pub mod mm;
pub mod ob;
pub mod pipe;
pub mod quota;
mod remote;
pub mod sched;
pub mod syscall;
pub mod testing;

pub use error::{Error, Result};
