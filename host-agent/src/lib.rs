//! Write system tests with [`system`]: Rust functions that drive a container, a virtual machine, a
//! board or a kharness kernel. [`target`] is what they drive, and how to add a kind of your own.
//!
//! This package also holds the `kharness` command, which is not part of the library's API.
//!
//! | Feature | On by default | Adds |
//! |---|---|---|
//! | `disk` | yes | Kernel targets that boot from a disk image: under UEFI, a BIOS or GRUB |
//! | `cli` | yes | The `kharness` command. No system test needs it |
// The build with the command uses all of the code, and finds what is dead.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod backends;
mod bazel;
mod cli;
mod clipped;
mod config;
#[cfg(feature = "cli")]
mod console;
#[cfg(feature = "cli")]
mod coverage;
mod disk;
pub mod error;
mod image;
mod machine;
mod native;
mod os;
mod outcome;
mod plain_text;
#[cfg(feature = "cli")]
mod policy;
mod report;
#[cfg(feature = "cli")]
mod run;
mod shell;
mod symbols;
pub mod system;
mod uefi;

/// The thing that a system test drives: a container, a virtual machine or a board.
///
/// To add a kind, implement [`Launcher`](target::Launcher) and [`Backend`](target::Backend). A
/// [`Target`](target::Target) wraps a backend in all that is the same for every kind.
pub mod target {
    pub use crate::backends::{
        BOOT_TIMEOUT, Backend, Capability, Console, EXECUTE_TIMEOUT, Launcher, Sftp, Ssh, Target,
        Upload,
    };
    pub use crate::os::{Deadline, Output, Streams, run_program};
}

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::subcommands::main;
