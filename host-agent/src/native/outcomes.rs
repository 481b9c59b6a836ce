//! Combines the attempts of each test, over repeats and retries, into its one outcome.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::Options;
use super::attempt::Attempt;
use super::render::Renderer;
use super::replay::Replay;
use super::transcript::Evidence;
use crate::image::Test;
use crate::outcome::{Finding, FindingKind, Outcome, RUN, Status};

/// The shell command that runs one test again, or one round of it.
pub type Rerun<'a> = &'a dyn Fn(&str, Option<&Replay>) -> String;

/// The outcomes that are not final yet.
pub struct Outcomes<'a> {
    renderer: Renderer<'a>,
    options: &'a Options,
    rerun: Rerun<'a>,
    open: HashMap<u32, Attempts>,
    finished: Vec<bool>,
    /// The entry for faults that belong to no test.
    run: Outcome,
    said: HashSet<String>,
}

#[derive(Default)]
struct Attempts {
    /// The attempt to show: the first of the worst.
    shown: Option<Attempt>,
    /// The first failure that a retry followed.
    retried: Option<Attempt>,
    retries: u32,
    runs: u32,
    red_runs: u32,
    time: Duration,
}

impl<'a> Outcomes<'a> {
    /// No test has had an attempt yet.
    pub fn new(renderer: Renderer<'a>, options: &'a Options, rerun: Rerun<'a>) -> Self {
        Self {
            finished: vec![false; renderer.kernel.tests.len()],
            renderer,
            options,
            rerun,
            open: HashMap::new(),
            run: Outcome::new(RUN, RUN, Status::Failed),
            said: HashSet::new(),
        }
    }

    /// Takes in an attempt, and gives its test's outcome if that is now final.
    pub fn attempt(&mut self, attempt: Attempt) -> Option<Outcome> {
        let job = attempt.job;
        let mut attempts = self.open.remove(&job.test).unwrap_or_default();
        attempts.time += attempt.time;
        let red = attempt.status.is_red();
        if red && job.retries < self.options.retries {
            attempts.retries += 1;
            attempts.retried.get_or_insert(attempt);
        } else {
            // A retry that skips has not shown that the test can pass.
            let unproven = job.retries > 0 && attempt.status.bucket() != Status::Passed.bucket();
            let attempt = attempts
                .retried
                .take_if(|_| unproven && !red)
                .unwrap_or(attempt);
            attempts.runs += 1;
            attempts.red_runs += u32::from(attempt.status.is_red());
            let worse = |shown: &Attempt| attempt.status.bucket() < shown.status.bucket();
            if attempts.shown.as_ref().is_none_or(worse) {
                attempts.shown = Some(attempt);
            }
        }
        if attempts.runs == self.options.repeat || attempts.red_runs > 0 && self.options.fail_fast {
            return self.conclude(job.test, attempts);
        }
        self.open.insert(job.test, attempts);
        None
    }

    fn conclude(&mut self, test: u32, attempts: Attempts) -> Option<Outcome> {
        let Attempts {
            shown,
            retried,
            retries,
            runs,
            red_runs,
            time,
        } = attempts;
        let (status, attempt) = match (shown, retried) {
            (Some(shown), Some(failure)) if !shown.status.is_red() => (Status::Flaky, failure),
            (Some(shown), _) | (None, Some(shown)) => (shown.status, shown),
            (None, None) => return None,
        };
        let mut outcome = self.outcome(test, status, attempt.evidence)?;
        outcome.time = time;
        let mut remark = |text| {
            outcome
                .findings
                .push(Finding::new(FindingKind::Remark, text))
        };
        if retries > 0 && status == Status::Flaky {
            remark(format!(
                "flaky: it failed {retries} time(s), and passed on a fresh kernel"
            ));
        } else if retries > 0 {
            remark(format!("it was retried {retries} time(s)"));
        }
        let was_only_interrupted = status == Status::NotRun && red_runs == 1;
        if was_only_interrupted && runs > 1 {
            remark(format!("{} run(s) before that did not fail", runs - 1));
        } else if !was_only_interrupted && red_runs > 0 && self.options.repeat > 1 {
            remark(format!("it failed in {red_runs} of {runs} runs"));
        }
        Some(outcome)
    }

    /// The final outcome of a test, unless it has had one.
    fn outcome(&mut self, index: u32, status: Status, mut evidence: Evidence) -> Option<Outcome> {
        if std::mem::replace(&mut self.finished[index as usize], true) {
            return None;
        }
        let test: &Test = &self.renderer.kernel.tests[index as usize];
        let mut outcome = Outcome::new(&test.name, test.category, status);
        let mut replay = None;
        let mut places = HashSet::new();
        for note in evidence.notes {
            let (is_once_per_place, is_red) = (note.is_once_per_place, note.is_red());
            let finding = self.renderer.finding(note, Some(test), &mut replay);
            let place = finding.place.as_ref().filter(|_| is_once_per_place);
            if place.is_none_or(|place| places.insert((place.file.clone(), place.line, is_red))) {
                outcome.findings.push(finding);
            }
        }
        outcome.log = evidence.log.take();
        outcome.place = Some(self.renderer.place_of(test));
        if status.is_red() || status == Status::Flaky {
            outcome.rerun = Some((self.rerun)(&test.name, replay.as_ref()));
        }
        Some(outcome)
    }

    /// The outcome of a test that is judged without running.
    pub fn without_running(&mut self, test: u32, status: Status, why: &str) -> Option<Outcome> {
        let mut outcome = self.outcome(test, status, Evidence::default())?;
        let kind = match status.is_red() {
            true => FindingKind::Problem,
            false => FindingKind::Reason,
        };
        outcome.findings.push(Finding::new(kind, why));
        Some(outcome)
    }

    /// The outcome of a test when the run has ended early, unless it has had one.
    pub fn cut_short(&mut self, test: u32, why: &str) -> Option<Outcome> {
        match self.open.remove(&test) {
            Some(mut attempts) if attempts.red_runs > 0 || attempts.retried.is_some() => {
                attempts.shown.take_if(|shown| !shown.status.is_red());
                self.conclude(test, attempts)
            }
            Some(Attempts { runs, .. }) => {
                let why = format!("{why}, after {runs} run(s) of this test that did not fail");
                self.without_running(test, Status::NotRun, &why)
            }
            None => self.without_running(test, Status::NotRun, why),
        }
    }

    /// Renders what was said outside any test.
    pub fn findings(&self, evidence: &mut Evidence) -> Vec<Finding> {
        let notes = evidence.notes.drain(..);
        notes
            .map(|note| self.renderer.finding(note, None, &mut None))
            .collect()
    }

    /// Takes in what one boot said outside any test, and gives the remarks that are new.
    pub fn outside(&mut self, mut evidence: Evidence) -> Vec<String> {
        const MOST_FINDINGS: usize = 100;
        let mut remarks = Vec::new();
        for finding in self.findings(&mut evidence) {
            if self.said.len() >= MOST_FINDINGS && !self.run.findings.is_empty()
                || !self.said.insert(finding.message.clone())
            {
                continue;
            } else if finding.kind != FindingKind::Problem {
                remarks.push(finding.message);
                continue;
            }
            self.run.findings.push(finding);
            if self.run.log.is_empty() {
                self.run.log = evidence.log.take();
            }
        }
        remarks
    }

    /// The `(run)` entry, if anything went wrong outside a test.
    pub fn run_failure(self) -> Option<Outcome> {
        (!self.run.findings.is_empty()).then_some(self.run)
    }
}
