//! System tests: Rust functions on this machine that drive a [`Target`].
//!
//! ```no_run
//! use kharness_host::system::{Capability, Result, Suite, Target, Test};
//!
//! fn greets(target: &Target) -> Result {
//!     assert_eq!(target.execute(["echo", "hello"])?.success()?, "hello\n");
//!     Ok(())
//! }
//!
//! fn has_a_home(target: &Target) -> Result {
//!     assert_eq!(target.ssh()?.execute("cd ~")?.code, 0);
//!     Ok(())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Suite::new([Test::new(greets), Test::new(has_a_home).requires([Capability::Ssh])]).main()
//! }
//! ```

mod log_plugin;
mod panics;
pub(crate) mod runner;
mod suite;
mod test;
mod test_log;

/// The parser that custom targets and plugins declare their flags with.
pub use clap;

pub use crate::backends::{Capability, Target};
pub use suite::{Plugin, Suite};
pub use test::{Test, TestResult};

/// What a test may return, so that `?` works on any error.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
