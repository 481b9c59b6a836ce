//! Boots a kernel's test image, steers the run and gives the verdict.
//!
//! Data flows one way: a [`machine::Machine`] gives bytes, a decoder turns them into
//! [`outcome::Outcome`]s, and reports are written from those. Only [`cli`] prints.

pub mod cli;

pub mod bazel;
pub mod clipped;
pub mod console;
pub mod coverage;
pub mod error;
pub mod image;
pub mod native;
pub mod outcome;
pub mod policy;
pub mod report;
pub mod run;
pub mod shell;
pub mod symbols;

pub mod config;
pub mod disk;
pub mod machine;
pub mod os;
pub mod uefi;

pub mod backends;
pub mod system;
pub use backends as target;
