//! The verdict: a pure function of a run's updates. A pass needs one outcome for each planned test.

use super::text::shorten;
use crate::error::exit;
use crate::outcome::{BUCKETS, Bucket, Finding, Outcome, Status, Summary};

/// The category of the entries for tests that a summary line counts but does not name.
pub const UNNAMED: &str = "(unnamed)";

/// The bytes of log and findings that are kept in all. Red tests have their own, larger share.
const RED_TEXT: usize = 64 << 20;
const GREEN_TEXT: usize = 16 << 20;
/// What is kept of each finding, and of a red test's log, once that share is spent.
const EXCERPT: usize = 512;

/// What the caller counts as red.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// A skipped test fails.
    pub deny_skips: bool,
    /// A run in which every test skipped is wrong use.
    pub all_skipped_is_error: bool,
    /// A run that planned no test passes.
    pub empty_passes: bool,
}

/// One entry of a report.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The outcome, as the rules left it.
    pub outcome: Outcome,
    /// How many tests it stands for, if they have no names.
    pub unnamed: Option<u32>,
}

/// The count of a run so far.
#[derive(Debug, Default)]
pub struct Verdict {
    /// What counts as red.
    pub rules: Rules,
    summary: Summary,
    planned: u64,
    ended: u64,
    passed_over: u64,
    run_failed: bool,
    misused: bool,
    red_text: usize,
    green_text: usize,
}

impl Verdict {
    /// Plans more tests.
    pub fn plan(&mut self, tests: usize) {
        self.planned = self.planned.saturating_add(tests as u64);
    }

    /// Takes tests that have ended out of the plan, since they are another shard's to report.
    pub fn pass_over(&mut self, tests: u32) {
        self.ended += u64::from(tests);
        self.passed_over += u64::from(tests);
    }

    /// Counts one outcome.
    pub fn record(&mut self, outcome: Outcome) -> Entry {
        self.count(outcome, None)
    }

    /// Counts tests that have no names: one entry for each bucket that holds any.
    pub fn record_unnamed(&mut self, summary: Summary) -> Vec<Entry> {
        let filled = BUCKETS.into_iter().filter(|&b| summary.count(b) > 0);
        let entry = |bucket| {
            let (status, tests) = (Status::from(bucket), summary.count(bucket));
            let name = format!("({} {})", count_of(tests.into()), status.word());
            let mut outcome = Outcome::new(name, UNNAMED, status);
            if status.is_red() {
                let message = "the console counts these tests but does not name them";
                outcome.findings.push(Finding::problem(message));
            }
            self.count(outcome, Some(tests))
        };
        filled.map(entry).collect()
    }

    fn count(&mut self, mut outcome: Outcome, unnamed: Option<u32>) -> Entry {
        if outcome.status == Status::Skipped && self.rules.deny_skips {
            outcome.status = Status::Failed;
            let message = "skipped, which --deny-skips counts as a failure";
            outcome.findings.insert(0, Finding::problem(message));
        }
        let tests = unnamed.unwrap_or(1);
        if outcome.is_run_entry() {
            self.run_failed = true;
        } else {
            self.ended += u64::from(tests);
        }
        self.summary.add(outcome.status.bucket(), tests);
        self.bound_text(&mut outcome);
        Entry { outcome, unnamed }
    }

    fn bound_text(&mut self, outcome: &mut Outcome) {
        let (spent, share, excerpt) = if outcome.status.is_red() {
            (&mut self.red_text, RED_TEXT, EXCERPT)
        } else {
            (&mut self.green_text, GREEN_TEXT, 0)
        };
        let findings = outcome.findings.iter().map(|f| f.message.len());
        *spent = spent.saturating_add(outcome.log.len() + findings.sum::<usize>());
        if *spent > share && !outcome.is_run_entry() {
            shorten(&mut outcome.log, excerpt);
            for finding in &mut outcome.findings {
                shorten(&mut finding.message, EXCERPT);
            }
        }
    }

    /// Ends the run, and gives the `(run)` entry if something is amiss that no entry tells yet.
    pub fn conclude(&mut self, interrupted: bool) -> Option<Entry> {
        let (planned, ended) = (self.planned, self.ended);
        let skipped = u64::from(self.summary.count(Bucket::Skipped));
        let message = if self.run_failed {
            return None;
        } else if interrupted {
            "the run was interrupted".to_owned()
        } else if ended != planned {
            let planned = count_of(planned);
            format!("the plan had {planned}, but the results number {ended}")
        } else if ended == 0 && !self.rules.empty_passes {
            "no test ran".to_owned()
        } else if skipped > 0
            && skipped == ended - self.passed_over
            && self.rules.all_skipped_is_error
        {
            self.misused = true;
            "every test was skipped, so nothing was checked\n\
             help: select other tests, or give these what their skip reasons ask for"
                .to_owned()
        } else {
            return None;
        };
        Some(self.record(Outcome::run_failure(message)))
    }

    /// The counts so far.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// The exit code of a run that has been concluded.
    pub fn exit_code(&self) -> u8 {
        match (self.misused, self.summary.is_red()) {
            (true, _) => exit::USAGE,
            (false, true) => exit::FAILED,
            (false, false) => exit::PASSED,
        }
    }
}

/// "1 test" or "N tests".
pub fn count_of(tests: u64) -> String {
    format!("{tests} test{}", if tests == 1 { "" } else { "s" })
}
