//! What became of each test. Every decoder produces these, and every report is written from them.
//!
//! The text in here is the kernel's, unescaped: each report escapes it for its own format.

use std::fmt;
use std::time::Duration;

pub use kharness_protocol::summary::{Bucket, Summary};
use serde::{Deserialize, Serialize};

/// The name of the entry for a fault that belongs to no test.
pub const RUN: &str = "(run)";

/// Every bucket, in the order of their entries in a report.
pub const BUCKETS: [Bucket; 6] = {
    use Bucket::*;
    [Passed, Skipped, Pending, Failed, Leaked, QuotaLeaked]
};

/// How a test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It passed.
    Passed,
    /// It failed, then passed on a retry that the user asked for.
    Flaky,
    /// A check failed, or the test made a mistake.
    Failed,
    /// The kernel panicked.
    Panicked,
    /// The kernel faulted, reset or stopped.
    Crashed,
    /// It did not end in time.
    TimedOut,
    /// It was planned, and never started.
    NotRun,
    /// A resource outlived it.
    Leaked,
    /// A quota charge outlived it.
    QuotaLeaked,
    /// It states a contract for something that is not built yet.
    Pending,
    /// It was skipped or ignored.
    Skipped,
}

impl Status {
    /// Where the summary line counts this status.
    pub fn bucket(self) -> Bucket {
        match self {
            Self::Passed | Self::Flaky => Bucket::Passed,
            Self::Failed | Self::Panicked | Self::Crashed | Self::TimedOut | Self::NotRun => {
                Bucket::Failed
            }
            Self::Leaked => Bucket::Leaked,
            Self::QuotaLeaked => Bucket::QuotaLeaked,
            Self::Pending => Bucket::Pending,
            Self::Skipped => Bucket::Skipped,
        }
    }

    /// The status as reports spell it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Flaky => "flaky",
            Self::Failed => "failed",
            Self::Panicked => "panicked",
            Self::Crashed => "crashed",
            Self::TimedOut => "timed-out",
            Self::NotRun => "not-run",
            Self::Leaked => "leaked",
            Self::QuotaLeaked => "quota-leaked",
            Self::Pending => "pending",
            Self::Skipped => "skipped",
        }
    }

    /// Whether this status fails the run.
    pub fn is_red(self) -> bool {
        self.bucket().is_red()
    }
}

impl From<Bucket> for Status {
    fn from(bucket: Bucket) -> Self {
        match bucket {
            Bucket::Failed => Self::Failed,
            Bucket::Leaked => Self::Leaked,
            Bucket::QuotaLeaked => Self::QuotaLeaked,
            Bucket::Pending => Self::Pending,
            Bucket::Skipped => Self::Skipped,
            Bucket::Passed => Self::Passed,
        }
    }
}

/// A line of source code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The path as the compiler saw it.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// What a [`Finding`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    /// Why the test is red, or was on an earlier try.
    Problem,
    /// Why the test is skipped or pending.
    Reason,
    /// Worth showing on a pass too: an expected leak, the number of schedules searched.
    Remark,
    /// A remark that even a quiet run shows, such as that a search left work undone.
    #[serde(rename(serialize = "remark"), skip_deserializing)]
    Warning,
}

/// One thing that is known about a test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// What it is for.
    pub kind: FindingKind,
    /// A headline, then any further lines: values, backtraces, a schedule.
    pub message: String,
    /// The source line that it is about.
    #[serde(flatten)]
    pub place: Option<Place>,
}

impl Finding {
    /// A finding about no source line in particular.
    pub fn new(kind: FindingKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            place: None,
        }
    }

    /// A [`FindingKind::Problem`].
    pub fn problem(message: impl Into<String>) -> Self {
        Self::new(FindingKind::Problem, message)
    }
}

/// The final result of one test.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The test's full name.
    pub name: String,
    /// Its category or suite.
    pub category: String,
    /// How it ended.
    pub status: Status,
    /// How long it took.
    pub time: Duration,
    /// Where it is defined.
    pub place: Option<Place>,
    /// What is known about it, in the order found.
    pub findings: Vec<Finding>,
    /// What the console showed while it ran, bounded by [`crate::clipped::Clipped`].
    pub log: String,
    /// The shell command that runs it again. Red tests have one.
    pub rerun: Option<String>,
}

impl Outcome {
    /// An outcome with nothing known but its status.
    pub fn new(name: impl Into<String>, category: impl Into<String>, status: Status) -> Self {
        Self {
            name: name.into(),
            category: category.into(),
            status,
            time: Duration::ZERO,
            place: None,
            findings: Vec::new(),
            log: String::new(),
            rerun: None,
        }
    }

    /// Whether this stands for a fault of the run, and not for a test.
    pub fn is_run_entry(&self) -> bool {
        self.name == RUN && self.status.is_red()
    }

    /// The failed entry for a fault that belongs to no test.
    pub fn run_failure(message: impl Into<String>) -> Self {
        let mut outcome = Self::new(RUN, RUN, Status::Failed);
        outcome.findings.push(Finding::problem(message));
        outcome
    }
}

/// What a run tells whoever reports on it.
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// This many more tests are planned.
    Planned(usize),
    /// The selection leaves this run no test, as a shard may, and that is no failure.
    NoneToRun,
    /// The image runs all its tests, so Bazel's filter and shard are left to the reports.
    Unfiltered,
    /// The test of this name is running. For live progress only: quick tests may have none.
    Running(String),
    /// Console bytes as they arrive, without protocol frames.
    Console(Vec<u8>),
    /// A word for the user on standard error, such as why the run was narrowed.
    Notice(String),
    /// A test's final result.
    Finished(Outcome),
    /// Tests that a summary line counts but does not name.
    Unnamed(Summary),
    /// What the console showed of the red tests in the [`Self::Unnamed`] that follows.
    UnnamedLog(String),
}
