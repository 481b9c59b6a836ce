//! The command line: one file for each subcommand. Nothing outside this module prints.

mod completions;
mod coverage;
mod disk;
mod doctor;
mod exec;
pub mod libtest;
mod list;
mod new;
mod parse;
mod policy;
mod recap;
pub mod reports;
mod run;
mod runner;
mod screen;
mod system;
mod target;
pub mod terminal;

use std::io::Write;
use std::process::ExitCode;

use anstyle::AnsiColor;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::error::{Error, Result};
use crate::report::text;

/// Runs tests inside a real kernel, and gives a verdict that can be trusted
#[derive(Parser)]
#[command(name = "kharness", version, after_help = EXIT_CODES)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes: 0 passed; 1 a test failed, leaked, crashed or timed out; \
                          2 wrong use; 3 the tests could not be run";

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    List(list::Args),
    Coverage(coverage::Args),
    Disk(disk::Args),
    /// Is the runner of cargo and nextest: like `run`, with libtest's arguments
    Runner(Box<runner::Args>),
    New(new::Args),
    Completions(completions::Args),
    /// Says what this machine lacks, and how to get it
    Doctor(doctor::Args),
    /// Checks that test code calls no live boot code, and has no plain `#[test]`
    Policy(policy::Args),
    Parse(parse::Args),
    Exec(exec::Args),
    Target(Box<target::Args>),
}

impl Command {
    fn run(self, template: &include_dir::Dir) -> Result<u8> {
        match self {
            Self::Run(args) => run::run(*args),
            Self::List(args) => list::run(args),
            Self::Coverage(args) => coverage::run(args),
            Self::Disk(args) => disk::run(args),
            Self::Runner(args) => runner::run(*args),
            Self::New(args) => new::run(args, template),
            Self::Completions(args) => completions::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Policy(args) => policy::run(args),
            Self::Parse(args) => parse::run(args),
            Self::Exec(args) => exec::run(args),
            Self::Target(args) => target::run(*args),
        }
    }
}

/// Runs the `kharness` command. `template` holds the files that `kharness new` writes.
pub fn main(template: &include_dir::Dir) -> ExitCode {
    let matches = without_empty_variables(CommandLine::command()).get_matches();
    let line = CommandLine::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let ended = line.command.run(template);
    ExitCode::from(ended.unwrap_or_else(|error| {
        print_error(&error);
        error.exit_code()
    }))
}

/// An empty variable counts as unset, since that is how a CI job passes on a setting that it lacks.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |name| std::env::var_os(name).is_some_and(|value| value.is_empty());
    command
        .mut_args(
            |arg| match arg.get_env().map(ToOwned::to_owned).is_some_and(is_empty) {
                true => arg.env(None),
                false => arg,
            },
        )
        .mut_subcommands(|subcommand| match subcommand.get_name() {
            // An empty host name must not fall back on another target.
            "target" => subcommand,
            _ => without_empty_variables(subcommand),
        })
}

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
    text::quote(&mut message, text::GUTTER, rest);
    let mut lead = "  help: ";
    for line in help.lines() {
        message.extend([lead, &text::inline(line), "\n"]);
        lead = "        ";
    }
    // There is nowhere left to complain of a closed standard error.
    let _ = anstream::stderr().write_all(message.as_bytes());
}
