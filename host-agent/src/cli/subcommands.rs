//! The `kharness` command: parses its arguments and calls one subcommand.

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use super::{
    EXIT_CODES, cargo, completions, coverage, disk, doctor, exec, list, new, parse, policy,
    print_error, run, runner, target,
};
use crate::error::Result;

/// Runs tests inside a real kernel, and gives a verdict that can be trusted
#[derive(Parser)]
#[command(name = "kharness", version, after_help = EXIT_CODES)]
pub(super) struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    List(list::Args),
    Coverage(coverage::Args),
    Disk(disk::Args),
    /// Is the runner of cargo and nextest: like `run`, with libtest's arguments
    Runner(Box<runner::Args>),
    New(new::Args),
    #[command(hide = true)]
    Cargo(cargo::Args),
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
    fn run(self, matches: &ArgMatches, template: &include_dir::Dir) -> Result<u8> {
        match self {
            Self::Run(_) => run::run(run::Args::new(matches)),
            Self::List(args) => list::run(args),
            Self::Coverage(args) => coverage::run(args),
            Self::Disk(args) => disk::run(args),
            Self::Runner(args) => runner::run(*args),
            Self::New(args) => new::run(args, template),
            Self::Cargo(args) => cargo::run(args, template),
            Self::Completions(args) => completions::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Policy(args) => policy::run(args),
            Self::Parse(args) => parse::run(args),
            Self::Exec(args) => exec::run(args),
            Self::Target(args) => target::run(*args, matches),
        }
    }
}

/// Runs the `kharness` command. `template` holds the files that `kharness new` writes.
pub fn main(template: &include_dir::Dir) -> ExitCode {
    let matches = without_empty_variables(CommandLine::command()).get_matches();
    let line = CommandLine::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let (_, matches) = matches.subcommand().expect("clap requires one");
    let ended = line.command.run(matches, template);
    ExitCode::from(ended.unwrap_or_else(|error| {
        print_error(&error);
        error.exit_code()
    }))
}

/// An empty variable counts as unset, since that is how a CI job passes on a setting that it lacks.
pub(super) fn without_empty_variables(command: clap::Command) -> clap::Command {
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
