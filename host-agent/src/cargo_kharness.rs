//! `cargo-kharness`, the program that cargo starts for `cargo kharness`.
//!
//! It only hands over to the `kharness` beside it, so that the agent is linked and stored once.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let agent = env::current_exe()
        .unwrap_or_default()
        .with_file_name("kharness");
    let mut arguments = env::args_os().skip(1).peekable();
    let mut command = Command::new(&agent);
    command.arg("cargo");
    // Cargo puts `kharness` first for the subcommand, and a compiler for `RUSTC_WRAPPER`.
    let is_subcommand = arguments.next_if(|first| first == "kharness").is_some();
    if !is_subcommand && env::var_os("KHARNESS_INNER_WRAPPER").is_some() {
        command.args(["rustc", "--"]);
    }
    let error = command.args(arguments).exec();
    eprintln!("error: cannot start {}: {error}", agent.display());
    eprintln!("  help: keep `kharness` and `cargo-kharness` in one folder");
    ExitCode::from(3)
}
