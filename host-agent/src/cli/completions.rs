//! `kharness completions`: the script that makes a shell complete our subcommands and flags.

use std::io::Write;

use clap::CommandFactory;

use crate::error::{Result, exit};

/// Prints the script that makes a shell complete subcommands and flags
#[derive(clap::Args)]
pub struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<u8> {
    let (mut command, mut script) = (super::subcommands::CommandLine::command(), Vec::new());
    clap_complete::generate(args.shell, &mut command, "kharness", &mut script);
    // A reader such as `head` may leave early.
    _ = std::io::stdout().write_all(&script);
    Ok(exit::PASSED)
}
