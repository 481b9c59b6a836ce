//! Turns what a parser finds into outcomes, and gives each the console lines that led up to it.

use super::across_boots::AcrossBoots;
use super::ending::Ending;
use super::failed_checks::failed_checks;
use super::{Options, crash_patterns};
use crate::clipped::Clipped;
use crate::outcome::{Bucket, Finding, Outcome, Status, Summary, Update};

pub(super) const FAULT_HELP: &str = "help: if the tests mean to fault, pass --ignore-faults";
const REBOOT_HELP: &str = "help: if a test means to reboot, pass --expect-reboot";

/// Collects the lines between results, and sends outcomes on.
pub(super) struct Reporter<'a> {
    pub options: &'a Options,
    pub updates: &'a mut dyn FnMut(Update),
    /// The lines since the last result.
    pub log: Clipped,
    /// The first fault report among those lines. It fails the next result, or else the run.
    pub fault: Option<String>,
    /// The report after that one, which counts if the first turns out to be expected.
    second_fault: Option<String>,
    /// The results that a later boot may repeat, if a reboot is expected.
    across_boots: Option<AcrossBoots>,
    /// The lines that hold `FAIL` or `LEAK`, for a console that does not name its tests.
    pub failure_lines: Clipped,
    /// What is wrong with the run as a whole.
    pub problems: Vec<Finding>,
    /// Whether a red test was reported.
    pub any_red: bool,
    /// Whether a test was reported at all.
    pub any_test: bool,
}

impl<'a> Reporter<'a> {
    pub fn new(options: &'a Options, updates: &'a mut dyn FnMut(Update)) -> Self {
        Self {
            options,
            updates,
            log: Clipped::default(),
            fault: None,
            second_fault: None,
            across_boots: options.expect_reboot.then(AcrossBoots::default),
            failure_lines: Clipped::default(),
            problems: Vec::new(),
            any_red: false,
            any_test: false,
        }
    }

    /// Adds a line to the log of the next result.
    pub fn log(&mut self, line: &str) {
        self.log.push(line.as_bytes());
        self.log.push(b"\n");
    }

    /// Says that a test has started.
    pub fn running(&mut self, name: String) {
        (self.updates)(Update::Running(name));
    }

    /// Notes a fault's report.
    pub fn add_fault(&mut self, text: impl FnOnce() -> String) {
        match self.fault {
            Some(_) => _ = self.second_fault.get_or_insert_with(text),
            None => (self.fault, self.second_fault) = (Some(text()), None),
        }
    }

    /// Forgets the first fault since the last result, if it holds `text`.
    pub fn excuse_fault(&mut self, text: &str) {
        if self
            .fault
            .as_ref()
            .is_some_and(|fault| fault.contains(text))
        {
            self.fault = self.second_fault.take();
        }
    }

    /// Drops the lines since the last result, which belong to no test. A fault among them fails the run.
    pub fn discard_log(&mut self) {
        self.blame_run_for_fault();
        self.log.take();
    }

    /// Fails the run if a fault was reported since the last result.
    pub fn blame_run_for_fault(&mut self) {
        if let Some(fault) = self.fault.take() {
            self.problem(format!(
                "a fatal error outside any test: {fault}\n{FAULT_HELP}"
            ));
        }
    }

    /// An outcome whose log is the lines since the last one. A fault in them makes the test red.
    pub fn outcome(&mut self, name: String, category: String, status: Status) -> Outcome {
        let mut outcome = Outcome::new(name, category, status);
        outcome.log = self.log.take();
        if status.is_red() {
            outcome.findings = failed_checks(&outcome.log);
        }
        self.blame_for_fault(&mut outcome);
        outcome
    }

    /// Makes `outcome` a crash if a fault was reported since the last result, and nothing else explains it.
    pub fn blame_for_fault(&mut self, outcome: &mut Outcome) {
        let Some(mut fault) = self.fault.take() else {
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
        let reported = self.fault.take();
        let mut outcome = self.outcome(name, category, Status::Crashed);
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

    /// Reports a test. It is planned only now, since each parser checks its own plan.
    pub fn report(&mut self, outcome: Outcome) {
        self.any_test = true;
        self.any_red |= outcome.status.is_red();
        let due = match &mut self.across_boots {
            Some(across_boots) => across_boots.add(outcome),
            None => Some(outcome),
        };
        due.into_iter().for_each(|outcome| self.send(outcome));
    }

    /// Reports the tests that a further boot could still have changed.
    pub fn report_held(&mut self) {
        let held = self.across_boots.as_mut().map(std::mem::take);
        for outcome in held.into_iter().flat_map(AcrossBoots::finish) {
            self.send(outcome);
        }
    }

    fn send(&mut self, outcome: Outcome) {
        if !outcome.is_run_entry() {
            (self.updates)(Update::Planned(1));
        }
        (self.updates)(Update::Finished(outcome));
    }

    /// Reports tests that are counted but have no names.
    pub fn report_unnamed(&mut self, summary: Summary) {
        self.any_test |= summary.total() > 0;
        self.any_red |= summary.is_red();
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
        if let Some(across_boots) = &mut self.across_boots {
            across_boots.next_boot();
        } else {
            self.problem(format!(
                "the guest restarted before its verdict\n{REBOOT_HELP}"
            ));
        }
    }

    /// Fails the run as a whole.
    pub fn problem(&mut self, message: impl Into<String>) {
        const MOST: usize = 10;
        if self.problems.len() < MOST {
            self.problems.push(Finding::problem(message));
        }
    }
}
