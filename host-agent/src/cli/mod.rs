//! The command line: one file for each subcommand. Nothing outside this module prints.

use std::process::ExitCode;

/// Runs the `kharness` command.
pub fn main() -> ExitCode {
    ExitCode::from(crate::error::exit::USAGE)
}
