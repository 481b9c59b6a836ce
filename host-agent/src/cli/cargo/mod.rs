//! `cargo kharness`: adds kharness to a cargo package, and builds and runs the package's tests.

mod arguments;
mod build;
mod dependency;
mod init;
mod manifest;
mod metadata;
mod rustc_wrapper;
mod test;

use std::ffi::OsString;
use std::process::Command;

use crate::error::Result;

/// Builds a kernel with every detector on, and runs its tests
#[derive(clap::Args)]
#[command(override_usage = "cargo kharness <COMMAND>", display_name = "cargo-kharness", version, after_help = super::EXIT_CODES)]
pub struct Args {
    #[command(subcommand)]
    command: Subcommand,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Init(init::Args),
    Test(test::Args),
    /// Is cargo's RUSTC_WRAPPER
    #[command(hide = true)]
    Rustc {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

pub fn run(args: Args, template: &include_dir::Dir) -> Result<u8> {
    match args.command {
        Subcommand::Init(args) => init::run(&args, template),
        Subcommand::Test(args) => test::run(args),
        Subcommand::Rustc { command } => rustc_wrapper::run(&command),
    }
}

/// The cargo that started us, and so the user's toolchain.
fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}
