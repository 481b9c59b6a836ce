//! `kharness parse`: the verdict of a console log.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::reports::{ReportArgs, Reports};
use crate::config::value::seconds;
use crate::console::{Decoder, Ending, Options};
use crate::error::{Error, Result};
use crate::os;
use crate::outcome::Update;

/// Give the verdict of a console log: ZTest, KTAP, TAP, or kharness's own text
#[derive(clap::Args)]
#[command(mut_arg("linger", |linger| linger.hide(true).env(None)))]
pub struct Args {
    /// The log; standard input if it is absent or -
    log: Option<PathBuf>,
    #[command(flatten)]
    console: ConsoleArgs,
    #[command(flatten)]
    report: ReportArgs,
}

/// The flags that say how a console that is not ours is judged.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ConsoleArgs {
    /// Text that must appear for a pass, in place of PROJECT EXECUTION SUCCESSFUL
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = crate::config::value::signature)]
    pub success_signature: Option<String>,
    /// Let tests pass though the console shows a panic, an oops or a sanitizer's report
    #[arg(long)]
    pub ignore_faults: bool,
    /// Let a test reset the machine and start again, as a watchdog's test does
    #[arg(long)]
    pub expect_reboot: bool,
    /// How long the guest may run on after its verdict [default: 2 for run, the timeout for exec]
    #[arg(long, value_name = "SECONDS", env = "KHARNESS_LINGER", value_parser = seconds)]
    pub linger: Option<Duration>,
}

impl ConsoleArgs {
    /// These flags, with the default time limits.
    pub fn options(&self) -> Options {
        Options {
            success_signature: self.success_signature.clone(),
            ignore_faults: self.ignore_faults,
            expect_reboot: self.expect_reboot,
            linger: self.linger,
            ..Options::default()
        }
    }
}

/// Runs the subcommand.
pub fn run(args: Args) -> Result<u8> {
    if args.console.linger.is_some() {
        let cause = "--linger cannot work: `parse` always reads a log to its end";
        return Err(Error::usage(cause, "leave it out, or use `exec` or `run`"));
    }
    let path = args.log.as_deref().filter(|&path| path != Path::new("-"));
    let shown = path.unwrap_or(Path::new("/dev/stdin"));
    // Opening a named pipe waits for its writer, and Ctrl-C must still work then.
    let log = match path {
        Some(path) => File::open(path),
        None if args.log.is_none() && io::stdin().is_terminal() => {
            Err(io::Error::other("it is a terminal"))
        }
        None => os::stdin_file(),
    };
    let mut reports = Reports::open(&args.report, &[shown])?;
    let options = args.console.options();
    match log.and_then(|log| decode(log, &options, &mut |update| reports.update(update))) {
        Ok(()) => reports.finish(),
        Err(error) => Err(reports.abort(Error::usage(
            format!("cannot read {}: {error}", shown.display()),
            "name a console log, or pipe one to `kharness parse`",
        ))),
    }
}

fn decode(mut log: File, options: &Options, updates: &mut dyn FnMut(Update)) -> io::Result<()> {
    let (mut decoder, mut buffer) = (Decoder::new(options, updates), vec![0; 64 * 1024]);
    let ending = loop {
        if os::interrupted() {
            break Ending::Interrupted;
        } else if os::wait_to_read(&log, Duration::from_millis(100))? {
            let count = log.read(&mut buffer)?;
            if count == 0 {
                break Ending::EndOfLog;
            }
            decoder.feed(&buffer[..count]);
        }
    };
    decoder.finish(ending, false);
    Ok(())
}
