//! The command line: one file for each subcommand. Nothing outside this module prints.
//!
//! Without the feature `cli`, only what a program of system tests needs is left.

mod buffered_output;
#[cfg(feature = "cli")]
mod cargo;
#[cfg(feature = "cli")]
mod completions;
#[cfg(feature = "cli")]
mod coverage;
#[cfg(feature = "cli")]
mod disk;
#[cfg(feature = "cli")]
mod doctor;
#[cfg(feature = "cli")]
mod exec;
mod failure_summary;
mod libtest;
#[cfg(feature = "cli")]
mod list;
#[cfg(feature = "cli")]
mod new;
#[cfg(feature = "cli")]
mod parse;
#[cfg(feature = "cli")]
mod policy;
mod reports;
#[cfg(feature = "cli")]
mod run;
#[cfg(feature = "cli")]
mod runner;
#[cfg(feature = "cli")]
pub mod subcommands;
mod system;
#[cfg(feature = "cli")]
mod target;
mod target_flags;
mod terminal;

use std::io::Write;

use anstyle::AnsiColor;

use crate::error::{Error, Result};
use crate::report::text;

const EXIT_CODES: &str = "Exit codes: 0 passed; 1 a test failed, leaked, crashed or timed out; \
                          2 wrong use; 3 the tests could not be run";

/// Prints each of `lines` on standard output as inert text. A reader that has gone is no error.
fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    let mut lines = lines.into_iter();
    let printed = lines.try_for_each(|line| writeln!(out, "{}", text::inline(line.as_ref())));
    match printed.and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Error::cannot_run(
            format!("cannot write to standard output: {error}"),
            "send it to a file that has room",
        )),
        _ => Ok(()),
    }
}

/// Prints `error` on standard error. The later lines of a cause often quote a console.
fn print_error(error: &Error) {
    let (Error::Usage { cause, help } | Error::CannotRun { cause, help }) = error;
    let (first, rest) = cause.split_once('\n').unwrap_or((cause, ""));
    let red = AnsiColor::Red.on_default().bold();
    let mut message = format!("{red}error{red:#}: {}\n", text::inline(first));
    text::quote(&mut message, crate::plain_text::GUTTER, rest);
    let mut lead = "  help: ";
    for line in help.lines() {
        message.extend([lead, &text::inline(line), "\n"]);
        lead = "        ";
    }
    // There is nowhere left to complain of a closed standard error.
    let _ = anstream::stderr().write_all(message.as_bytes());
}
