//! `kharness exec`: runs a program on the host, and gives the verdict of its output.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::parse::ConsoleArgs;
use super::reports::{ReportArgs, Reports};
use super::terminal::Style;
use crate::bazel::Selection;
use crate::config::value::seconds;
use crate::console::{self, zephyr_simulator};
use crate::error::Result;
use crate::machine::Stop;
use crate::machine::process::Process;

/// The simulator may write coverage or look for leaks as it exits.
const SIMULATOR_LINGER: Duration = Duration::from_secs(10);

/// Run a simulator or any other program, and give the verdict of its output
#[derive(clap::Args)]
pub struct Args {
    /// The time for each test [default: 60]
    #[arg(long, value_name = "SECONDS", env = "KHARNESS_TIMEOUT", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The time until the first test [default: the timeout]
    #[arg(long, value_name = "SECONDS", env = "KHARNESS_BOOT_TIMEOUT", value_parser = seconds)]
    boot_timeout: Option<Duration>,
    /// PROGRAM is Zephyr's simulator, which has to exit: give it only the tests of Bazel's filter and shard
    #[arg(long)]
    native_sim: bool,
    #[command(flatten)]
    console: ConsoleArgs,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    report: ReportArgs,
}

/// Runs the subcommand.
pub fn run(args: Args) -> Result<u8> {
    // Any argument may name a file that the program needs.
    let mut inputs: Vec<_> = args.command.iter().map(Path::new).collect();
    inputs.push(Path::new("/dev/stdin"));
    let mut reports = Reports::open(&args.report, &inputs)?;
    reports.set_style(Style::Relay);
    let stop = execute(args, &mut reports);
    match stop {
        Ok(stop) => reports.finish().map(|verdict| match stop {
            Some(Stop::Exited(code @ 1..=255)) => code as u8,
            Some(Stop::Killed(signal)) => 128 + signal as u8,
            _ => verdict,
        }),
        Err(error) => Err(reports.abort(error)),
    }
}

fn execute(args: Args, reports: &mut Reports) -> Result<Option<Stop>> {
    let mut options = args.console.options();
    options.timeout = args.timeout.unwrap_or(options.timeout);
    options.boot_timeout = args.boot_timeout.unwrap_or(options.timeout);
    // ZTest always ends the simulator. An application with a signature of its own may not.
    options.must_exit = args.native_sim && options.success_signature.is_none();
    if options.must_exit {
        let linger = SIMULATOR_LINGER.max(options.timeout);
        options.linger.get_or_insert(linger);
    }

    let (mut command, selection) = (args.command, Selection::from_environment()?);
    if args.native_sim && selection.narrows() {
        match zephyr_simulator::selected_tests(&command, &selection, options.boot_timeout)? {
            Some(tests) if tests.is_empty() => {
                reports.allow_empty();
                return Ok(None);
            }
            Some(tests) => command.push(format!("-test={tests}").into()),
            None => {}
        }
    }
    reports.report_only(selection);
    let mut program = Process::new(command);
    console::run_program(&mut program, &options, &mut |update| reports.update(update))
}
