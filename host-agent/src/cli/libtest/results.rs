//! What libtest's arguments add to a run's results: its counts, `--ensure-time` and `--logfile`.

use std::path::Path;
use std::time::Duration;

use super::json::result_word;
use crate::error::{Error, Result};
use crate::outcome::{Bucket, Finding, Outcome, Status, Summary};
use crate::report::destination::Destination;
use crate::report::text::inline;

/// A run's totals in libtest's terms.
#[derive(Clone, Copy)]
pub struct Counts {
    pub passed: u64,
    pub failed: u64,
    pub ignored: u64,
    pub filtered_out: u64,
}

impl Counts {
    /// The totals of a run of some of a program's `all_tests`.
    pub fn of(summary: Summary, all_tests: usize) -> Self {
        let count = |bucket| u64::from(summary.count(bucket));
        Self {
            passed: count(Bucket::Passed),
            failed: count(Bucket::Failed) + count(Bucket::Leaked) + count(Bucket::QuotaLeaked),
            ignored: count(Bucket::Skipped) + count(Bucket::Pending),
            filtered_out: (all_tests as u64).saturating_sub(summary.total().into()),
        }
    }
}

/// The limits of `--ensure-time`.
pub struct TimeLimits {
    unit: Duration,
    integration: Duration,
}

impl TimeLimits {
    /// Reads libtest's variables. The defaults are libtest's too.
    pub fn from_environment() -> Result<Self> {
        let limit = |name, default| {
            let text = std::env::var(name).unwrap_or(format!("0,{default}"));
            let millis = text
                .split_once(',')
                .and_then(|(_, limit)| limit.trim().parse().ok());
            millis.map(Duration::from_millis).ok_or_else(|| {
                let help =
                    "give the time for a warning and the limit in milliseconds, as in 500,2000";
                Error::usage(format!("{name} is {text:?}"), help)
            })
        };
        Ok(Self {
            unit: limit("RUST_TEST_TIME_UNIT", 100)?,
            integration: limit("RUST_TEST_TIME_INTEGRATION", 1000)?,
        })
    }

    /// Fails a test that passed too slowly.
    pub fn enforce(&self, outcome: &mut Outcome) {
        let in_src = |file: &str| Path::new(file).iter().any(|folder| folder == "src");
        let is_unit = outcome.place.as_ref().is_some_and(|at| in_src(&at.file));
        let limit = if is_unit { self.unit } else { self.integration };
        if outcome.status.bucket() == Bucket::Passed && outcome.time >= limit {
            outcome.status = Status::Failed;
            let why = format!("time limit exceeded: --ensure-time allows {limit:?}");
            outcome.findings.push(Finding::problem(why));
        }
    }
}

/// The file of `--logfile`.
pub struct LogFile(Destination, String);

fn unwritable(error: std::io::Error) -> Error {
    Error::usage(
        format!("cannot write the --logfile: {error}"),
        "name another file",
    )
}

impl LogFile {
    /// Checks the path, which may be none of `inputs`.
    pub fn open(path: &Path, inputs: &[&Path]) -> Result<Self> {
        let (destination, _) = Destination::open(path, inputs).map_err(unwritable)?;
        Ok(Self(destination, String::new()))
    }

    /// Adds a result.
    pub fn add(&mut self, outcome: &Outcome) {
        self.1
            .extend([result_word(outcome), " ", &inline(&outcome.name), "\n"]);
    }

    /// Writes the file.
    pub fn finish(self) -> Result<()> {
        let Self(destination, lines) = self;
        destination
            .write(|out| out.write_all(lines.as_bytes()))
            .map_err(unwritable)
    }
}
