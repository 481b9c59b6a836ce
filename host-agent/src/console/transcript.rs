//! What the formats share: the console text that no test has claimed, and the way out for results.

use std::fmt;
use std::time::Duration;

use super::clues;
use crate::clipped::Clipped;
use crate::machine::Stop;
use crate::outcome::{Bucket, Finding, Outcome, Status, Summary, Update};
use crate::report::verdict::is_run_entry;

/// How much of a suite's name is kept, since it is repeated in each of its tests.
pub(super) const LONGEST_SUITE: usize = 256;

/// Why there is no more console.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The log has no more lines.
    EndOfLog,
    /// The machine stopped.
    Stopped(Stop),
    /// Nothing moved for this long.
    TimedOut(Duration),
    /// The guest had said its last word, and we did not wait for it to exit.
    Dismissed,
    /// The user asked us to stop.
    Interrupted,
    /// The console went on to something else.
    MovedOn,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EndOfLog => f.write_str("the log ended"),
            Self::Stopped(Stop::Exited(code)) => write!(f, "the process exited with code {code}"),
            Self::Stopped(Stop::Killed(signal)) => {
                write!(f, "the process was killed by signal {signal}")
            }
            Self::Stopped(stop) => stop.fmt(f),
            Self::TimedOut(limit) => write!(f, "the timeout of {limit:?} passed"),
            Self::Dismissed => f.write_str("the kernel halted"),
            Self::Interrupted => f.write_str("the run was interrupted"),
            Self::MovedOn => f.write_str("the console moved on"),
        }
    }
}

/// The part of a [`Transcript`] that lasts from one line to the next.
#[derive(Default)]
pub(super) struct Record {
    /// The lines since the last result.
    pub log: Clipped,
    /// The lines that speak of a failure or a leak, before any format was known.
    pub alarms: Clipped,
    /// What is wrong with the run as a whole.
    pub problems: Vec<Finding>,
    /// Whether a red test was reported.
    pub red: bool,
    /// Whether a test was reported at all.
    pub any: bool,
    /// Rises whenever a test starts or ends.
    pub steps: u64,
}

pub(super) struct Transcript<'a> {
    pub record: &'a mut Record,
    pub updates: &'a mut dyn FnMut(Update),
}

impl Transcript<'_> {
    pub fn log(&mut self, line: &str) {
        self.record.log.push(line.as_bytes());
        self.record.log.push(b"\n");
    }

    pub fn running(&mut self, name: String) {
        (self.updates)(Update::Running(name));
    }

    /// An outcome that claims the console since the last one, and learns from it if it is red.
    pub fn claim(&mut self, name: String, category: String, status: Status) -> Outcome {
        let mut outcome = Outcome::new(name, category, status);
        outcome.log = self.record.log.take();
        if status.is_red() {
            outcome.findings = clues::failed_checks(&outcome.log);
        }
        outcome
    }

    /// The outcome of a test that was running at `ending`.
    pub fn cut_short(&mut self, name: String, category: String, ending: Ending) -> Outcome {
        let mut outcome = self.claim(name, category, Status::Crashed);
        let fatal = clues::fatal_line(&outcome.log);
        outcome.status = match (ending, fatal) {
            (Ending::Interrupted, _) => Status::Failed,
            (Ending::TimedOut(_), None) => Status::TimedOut,
            _ => Status::Crashed,
        };
        let mut message = format!("{ending} before this test had a result");
        if let Some(fatal) = fatal {
            message = format!("{fatal}\n{message}");
        }
        outcome.findings.insert(0, Finding::problem(message));
        outcome
    }

    /// Reports a test. Text formats plan as they go, since each checks its own plan.
    pub fn report(&mut self, outcome: Outcome) {
        self.record.any = true;
        self.record.red |= outcome.status.is_red();
        if !is_run_entry(&outcome) {
            (self.updates)(Update::Planned(1));
        }
        (self.updates)(Update::Finished(outcome));
    }

    pub fn report_unnamed(&mut self, summary: Summary) {
        self.record.any |= summary.total() > 0;
        self.record.red |= summary.is_red();
        (self.updates)(Update::Planned(summary.total() as usize));
        (self.updates)(Update::Unnamed(summary));
    }

    /// Counts planned tests that are too many to name, or have no names, as failed.
    pub fn report_missing(&mut self, tests: u32) {
        let mut summary = Summary::default();
        summary.add(Bucket::Failed, tests);
        self.report_unnamed(summary);
    }

    /// Fails the run as a whole.
    pub fn problem(&mut self, message: impl Into<String>) {
        const MOST: usize = 10;
        if self.record.problems.len() < MOST {
            self.record.problems.push(Finding::problem(message));
        }
    }
}

/// How far a format has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// Only a line that noise could also be has been seen.
    Doubtful,
    /// Results are owed.
    Open,
    /// The log may end here, or go on.
    Resting,
    /// The verdict is in.
    Closed,
}

impl Standing {
    /// Whether no result is owed.
    pub fn may_end(self) -> bool {
        matches!(self, Self::Resting | Self::Closed)
    }
}

/// One text format.
pub(super) trait Dialect {
    /// Reads a line, and says whether it was the format's own. Others go into the log.
    fn line(&mut self, line: &str, out: &mut Transcript) -> bool;

    fn standing(&self) -> Standing;

    /// The suite that is running, which tells its lines from the like lines of another.
    fn suite(&self) -> Option<&str> {
        None
    }

    /// The user's own success signature was on the last line.
    fn signed(&mut self) {}

    /// Reports all that is still owed.
    fn finish(&mut self, ending: Ending, out: &mut Transcript);
}
