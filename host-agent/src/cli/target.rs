//! `kharness target`: a target's operations from the shell.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgMatches, Parser};

use super::target_flags::{Chosen, TargetArgs};
use crate::backends::{Streams, Target};
use crate::config::Given;
use crate::error::{Error, Result, exit};
use crate::os;

/// Run a command on a target, copy a file to or from it, or restart it
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(subcommand)]
    request: Request,
}

#[derive(clap::Subcommand)]
enum Request {
    #[command(flatten)]
    One(Operation),
    /// Do several operations, one a line, on one target, until one fails
    Script {
        /// The file that lists them
        #[arg(default_value = "/dev/stdin")]
        file: PathBuf,
    },
    /// List what the target can do
    Capabilities,
}

#[derive(Parser)]
#[command(name = "", no_binary_name = true)]
enum Operation {
    /// Run a program on the target, and exit with its code
    Exec {
        /// How long it may take
        #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = crate::config::value::seconds)]
        timeout: Duration,
        /// The program and its arguments. No shell reads them
        #[arg(required = true, trailing_var_arg = true, value_name = "WORD")]
        words: Vec<String>,
    },
    /// Copy a file to the target
    Upload {
        #[arg(allow_hyphen_values = true)]
        local: PathBuf,
        #[arg(allow_hyphen_values = true)]
        remote: String,
    },
    /// Copy a file from the target
    Download {
        #[arg(allow_hyphen_values = true)]
        remote: String,
        #[arg(allow_hyphen_values = true)]
        local: PathBuf,
    },
    /// Restart the target, and wait for it
    Restart,
    /// Go on with a fresh target, as the next test would
    Fresh,
    /// Print what the target has logged
    Log,
}

/// Runs `kharness target`.
pub fn run(args: Args, matches: &ArgMatches) -> Result<u8> {
    let command = <Args as clap::Args>::augment_args(clap::Command::default());
    let chosen = args.target.choose(&Given::all(&command, matches, &[]))?;
    serve(args.request, &chosen).map_err(|error| chosen.secrets.mask_error(error))
}

fn serve(request: Request, chosen: &Chosen) -> Result<u8> {
    let mut launcher = chosen.launcher(&[])?;
    let operations = match request {
        Request::One(operation) => vec![operation],
        Request::Script { file } => read_script(&file)?,
        Request::Capabilities => {
            let capabilities = Target::capabilities_of(&*launcher);
            super::print_lines(capabilities.iter().map(ToString::to_string))?;
            return Ok(exit::PASSED);
        }
    };
    os::catch_interrupts();
    let mut target = Target::attach(&mut *launcher, chosen.boot_timeout)?;
    for operation in operations {
        match operation {
            Operation::Exec { timeout, words } => {
                let (stdout, stderr) = (&mut io::stdout(), &mut io::stderr());
                let code = target.stream(words, Streams { stdout, stderr }, timeout)?;
                if code != 0 {
                    // Cut to a byte, 256 would mean success.
                    return Ok(code.try_into().unwrap_or(u8::MAX));
                }
            }
            Operation::Upload { local, remote } => target.upload(local, &remote)?,
            Operation::Download { remote, local } => target.download(&remote, local)?,
            Operation::Restart => target.restart()?,
            Operation::Fresh => target = target.renew(&mut *launcher)?,
            Operation::Log => {
                let mut log = target.take_log()?;
                chosen.secrets.mask(&mut log);
                super::print_lines(crate::report::text::plain_lines(&log))?;
            }
        }
    }
    Ok(exit::PASSED)
}

/// Reads all of it first, so that a slip in the last line costs no boot.
fn read_script(file: &Path) -> Result<Vec<Operation>> {
    let script = std::fs::read_to_string(file).map_err(|error| {
        let cause = format!("cannot read the script {}: {error}", file.display());
        Error::usage(cause, "name a text file, saved as UTF-8")
    })?;
    let mut operations = Vec::new();
    let script = script.replace("\r\n", "\n");
    for (line, number) in script.split(['\n', '\r']).zip(1..) {
        let refused = |why: &str| {
            let help = "write exec, upload, download, restart, fresh or log, quoted as for a shell";
            Error::usage(format!("line {number} of the script: {why}"), help)
        };
        let words = shlex::split(line.trim_start_matches('\u{feff}'));
        let mut words = words.ok_or_else(|| refused("a quote is not closed"))?;
        let Some(verb) = words.first_mut() else {
            continue;
        };
        verb.make_ascii_lowercase();
        operations.push(
            Operation::try_parse_from(words).map_err(|error| {
                refused(error.kind().as_str().unwrap_or("this is no operation"))
            })?,
        );
    }
    Ok(operations)
}
