//! What the formats share: the console text that no test has claimed, and the way out for results.

use std::fmt;
use std::time::Duration;

use super::{Options, clues, crash_patterns};
use crate::clipped::Clipped;
use crate::machine::Stop;
use crate::outcome::{Bucket, Finding, Outcome, Status, Summary, Update};
use crate::report::verdict::is_run_entry;

/// How much of a suite's name is kept, since it is repeated in each of its tests.
pub(super) const LONGEST_SUITE: usize = 256;

pub(super) const FAULT_HELP: &str = "help: if the tests mean to fault, pass --ignore-faults";
const REBOOT_HELP: &str = "help: if a test means to reboot, pass --expect-reboot";

/// Why there is no more console.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The log has no more lines.
    EndOfLog,
    /// The machine stopped.
    Stopped(Stop),
    /// Nothing moved for this long.
    TimedOut(Duration),
    /// The console says that a time limit of the guest's own has passed.
    OutOfTime,
    /// The guest started again.
    Rebooted,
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
            Self::OutOfTime => f.write_str("the guest's own time limit passed"),
            Self::Rebooted => f.write_str("the guest rebooted"),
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
    /// The first fault report among those lines. It fails the next result, or else the run.
    pub fault: Option<String>,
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
    pub options: &'a Options,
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

    /// Drops the lines since the last result, which belong to no test. A fault among them fails the run.
    pub fn discard_log(&mut self) {
        self.blame_run_for_fault();
        self.record.log.take();
    }

    /// Fails the run if a fault was reported since the last result.
    pub fn blame_run_for_fault(&mut self) {
        if let Some(fault) = self.record.fault.take() {
            self.problem(format!(
                "a fatal error outside any test: {fault}\n{FAULT_HELP}"
            ));
        }
    }

    /// An outcome that claims the console since the last one. A fault in it makes the test red.
    pub fn claim(&mut self, name: String, category: String, status: Status) -> Outcome {
        let mut outcome = Outcome::new(name, category, status);
        outcome.log = self.record.log.take();
        if status.is_red() {
            outcome.findings = clues::failed_checks(&outcome.log);
        }
        self.blame_for_fault(&mut outcome);
        outcome
    }

    /// Makes `outcome` a crash if a fault was reported since the last result, and nothing else explains it.
    pub fn blame_for_fault(&mut self, outcome: &mut Outcome) {
        let Some(mut fault) = self.record.fault.take() else {
            return;
        };
        if !outcome.status.is_red() {
            fault = format!("{fault}\n{FAULT_HELP}");
            outcome.status = Status::Crashed;
        } else if outcome.status == Status::Failed && outcome.findings.is_empty() {
            outcome.status = Status::Crashed;
        }
        outcome.findings.push(Finding::problem(fault));
    }

    /// The outcome of a test that was running at `ending`.
    pub fn cut_short(&mut self, name: String, category: String, ending: Ending) -> Outcome {
        let reported = self.record.fault.take();
        let mut outcome = self.claim(name, category, Status::Crashed);
        let fatal = reported
            .as_deref()
            .or_else(|| crash_patterns::fatal_line(&outcome.log));
        outcome.status = match (ending, fatal) {
            (Ending::Interrupted, _) => Status::Failed,
            (Ending::TimedOut(_) | Ending::OutOfTime, None) => Status::TimedOut,
            _ => Status::Crashed,
        };
        let mut message = format!("{ending} before this test had a result");
        if let Some(fatal) = fatal {
            message = format!("{fatal}\n{message}");
        }
        if ending == Ending::Rebooted && !self.options.expect_reboot {
            message = format!("{message}\n{REBOOT_HELP}");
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

    /// Fails the run for a reboot before the verdict, unless the user expects one.
    pub fn rebooted(&mut self) {
        if !self.options.expect_reboot {
            self.problem(format!(
                "the guest restarted before its verdict\n{REBOOT_HELP}"
            ));
        }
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

/// How a text format is recognised.
pub(super) struct Format {
    /// A reader for the output that a line begins. The flag allows a line that noise could also be.
    pub begun_by: fn(&str, bool) -> Option<Box<dyn Dialect>>,
    /// Whether a line is a failing result. It then fails the run even if no reader took it.
    pub is_failure: fn(&str) -> bool,
}

/// Reads one run in one text format.
pub(super) trait Dialect {
    /// Reads a line, and says whether it was the format's own. Others go into the log.
    fn line(&mut self, line: &str, out: &mut Transcript) -> bool;

    fn standing(&self) -> Standing;

    /// The suite that is running, which tells its lines from the like lines of another.
    fn suite(&self) -> Option<&str> {
        None
    }

    /// Whether each test prints a line, so that the timeout for one test can apply between lines.
    fn shows_each_test(&self) -> bool {
        true
    }

    /// The user's own success signature was on the last line.
    fn signed(&mut self) {}

    /// Reports all that is still owed.
    fn finish(&mut self, ending: Ending, out: &mut Transcript);
}
