//! Zephyr's ZTest. A test can run many times and be listed again at the end; its worst result counts.

mod syntax;

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;

use indexmap::IndexMap;

use crate::console::ending::Ending;
use crate::console::formats::{Format, LONGEST_SUITE, Parser, Progress};
use crate::console::reporter::Reporter;
use crate::outcome::{Outcome, Status};
use syntax::{Line, classify};

pub(super) const FORMAT: Format = Format {
    begun_by: |line, may_be_noise| {
        let begins = match classify(line)? {
            Line::Suite(_) | Line::Verdict { .. } => true,
            Line::Start(_) => may_be_noise,
            Line::Result { .. } => may_be_noise && line.ends_with(" seconds"),
            _ => false,
        };
        begins.then(|| Box::<Ztest>::default() as _)
    },
    keywords: " - |suite |project execution",
    is_failure: |line| match classify(line) {
        Some(Line::Result { status, .. }) => status.is_red() && line.ends_with(" seconds"),
        Some(Line::SuiteEnd { failed } | Line::SuiteTotal { failed }) => failed,
        Some(Line::Verdict { passed }) => !passed,
        _ => false,
    },
};

/// ZTest's success signature.
pub const SUCCESS: &str = "PROJECT EXECUTION SUCCESSFUL";
/// The category of a test outside any suite.
const NO_SUITE: &str = "ztest";
/// Results wait for the verdict, since a repeat may change them, until they take this much memory.
const MOST_HELD: usize = 8 << 20;

/// Reports a program whose only result is its success signature as one test.
pub fn report_signature(out: &mut Reporter) {
    let name = "(success signature)".into();
    let outcome = out.outcome(name, NO_SUITE.into(), Status::Passed);
    out.report(outcome);
}

#[derive(Default)]
pub(super) struct Ztest {
    suite: Option<String>,
    /// The suite that a guest which has rebooted begins with.
    first_suite: Option<String>,
    /// Whether the suite has begun and not ended.
    in_suite: bool,
    running: Option<String>,
    /// What the console has shown that would end the running test, if no result follows.
    interruption: Option<Ending>,
    /// Whether more was seen than noise could be.
    certain: bool,
    closed: bool,
    /// A line in which ZTest says that the run failed. It counts even if no test failed.
    failure_line: Option<String>,
    /// The results that a later line may still change.
    held: IndexMap<String, Outcome>,
    held_bytes: usize,
    /// The held tests whose result was garbled or cut off by an expected reboot. They count as
    /// crashed, unless a result comes after all.
    unconfirmed: HashSet<String>,
    /// Whether each test that could not be held was red, by the hash of its name.
    released: HashMap<u64, bool>,
    red: bool,
}

impl Ztest {
    fn name_and_category(&self, suite: Option<&str>, test: &str) -> (String, String) {
        match suite.or(self.suite.as_deref()) {
            Some(suite) => ([suite, ".", test].concat(), suite.to_owned()),
            None => (test.to_owned(), NO_SUITE.to_owned()),
        }
    }

    fn abandon_running(&mut self, ending: Ending, out: &mut Reporter) {
        let ending = self.interruption.take().unwrap_or(ending);
        let Some(test) = self.running.take() else {
            return;
        };
        let (name, category) = self.name_and_category(None, &test);
        let excusable =
            ending == Ending::MovedOn || ending == Ending::Rebooted && out.options.expect_reboot;
        let failed_before = self.held.get(&name).is_some_and(|old| old.status.is_red());
        if !excusable || out.fault.is_some() {
            self.confirm(&name);
        } else if !failed_before {
            self.unconfirmed.insert(name.clone());
        }
        let outcome = out.cut_short(name, category, ending);
        self.hold(outcome, out);
    }

    /// Lets the next outcome of the test `name` replace the crash that was assumed for it.
    fn confirm(&mut self, name: &str) {
        if !self.unconfirmed.is_empty()
            && self.unconfirmed.remove(name)
            && let Some(assumed) = self.held.get_mut(name)
        {
            assumed.status = Status::Skipped;
            assumed.findings.clear();
        }
    }

    /// The guest has started again. In a test, that is the test's crash; else it fails the run.
    fn rebooted(&mut self, out: &mut Reporter) {
        self.in_suite = false;
        match self.running {
            Some(_) => self.interruption = Some(Ending::Rebooted),
            None => out.rebooted(),
        }
    }

    fn hold(&mut self, new: Outcome, out: &mut Reporter) {
        let red = new.status.is_red();
        let was_red = self
            .released
            .get(&self.released.hasher().hash_one(&new.name));
        if was_red.is_some_and(|&was_red| was_red || !red) {
            return;
        }
        let size = size_of::<Outcome>() + 4 * new.name.len() + 2 * new.log.len();
        match self.held.get_mut(&new.name) {
            Some(old) if !old.status.is_red() && (red || old.status == Status::Skipped) => {
                if red || new.status == Status::Passed {
                    *old = new;
                    self.held_bytes += size;
                }
            }
            Some(_) => {}
            None => {
                self.held.insert(new.name.clone(), new);
                self.held_bytes += size;
            }
        }
        if self.held_bytes > MOST_HELD {
            for (name, outcome) in &self.held {
                self.released.insert(
                    self.released.hasher().hash_one(name),
                    outcome.status.is_red(),
                );
            }
            self.release(out);
        }
    }

    fn release(&mut self, out: &mut Reporter) {
        for (_, outcome) in self.held.drain(..) {
            self.red |= outcome.status.is_red();
            out.report(outcome);
        }
        self.held_bytes = 0;
        self.unconfirmed.clear();
    }

    /// A further run begins after a verdict, and its tests count anew.
    fn reopen(&mut self, out: &mut Reporter) {
        if std::mem::take(&mut self.closed) {
            self.release(out);
            self.released.clear();
            (self.first_suite, self.in_suite) = (None, false);
        }
    }
}

impl Parser for Ztest {
    fn line(&mut self, line: &str, out: &mut Reporter) -> bool {
        let Some(kind) = classify(line) else {
            return false;
        };
        match kind {
            Line::Suite(suite) => {
                // Before the first suite, what looked like a test's start was noise.
                self.running.take_if(|_| !self.certain);
                self.reopen(out);
                let suite = &suite[..suite.floor_char_boundary(LONGEST_SUITE)];
                let began_before = [&self.suite, &self.first_suite]
                    .iter()
                    .any(|name| name.as_deref() == Some(suite));
                if self.in_suite && began_before {
                    self.rebooted(out);
                }
                self.abandon_running(Ending::MovedOn, out);
                self.first_suite.get_or_insert_with(|| suite.to_owned());
                (self.suite, self.in_suite, self.certain) = (Some(suite.to_owned()), true, true);
                out.discard_log();
            }
            // A test may run a suite of its own.
            Line::SuiteEnd { .. }
                if self.running.is_some() && !line.contains(self.suite().unwrap_or_default()) =>
            {
                return false;
            }
            Line::SuiteEnd { failed } | Line::SuiteTotal { failed } => {
                self.abandon_running(Ending::MovedOn, out);
                self.in_suite = false;
                if failed {
                    self.failure_line.get_or_insert_with(|| line.to_owned());
                }
            }
            Line::Start(test) => {
                self.abandon_running(Ending::MovedOn, out);
                self.reopen(out);
                out.discard_log();
                let (name, _) = self.name_and_category(None, test);
                out.running(name);
                self.running = Some(test.to_owned());
            }
            Line::Result {
                suite,
                test,
                status,
                time,
            } => {
                let ends_running = self
                    .running
                    .as_ref()
                    .map(|running| running == test && suite.is_none());
                if ends_running == Some(false) {
                    return false;
                }
                self.certain |=
                    ends_running.is_some() || !time.is_zero() || line.ends_with(" seconds");
                if !self.certain {
                    return false;
                }
                let (name, category) = self.name_and_category(suite, test);
                let outcome = match suite {
                    Some(_) => Outcome::new(name, category, status),
                    None => out.outcome(name, category, status),
                };
                // A later attempt says nothing of a garbled one, but the closing list does.
                if suite.is_some() || out.options.expect_reboot {
                    self.confirm(&outcome.name);
                }
                (self.running, self.interruption) = (None, None);
                self.hold(Outcome { time, ..outcome }, out);
            }
            Line::Verdict { passed: true } if self.running.is_some() && self.certain => {
                return false;
            }
            Line::Verdict { passed } => {
                self.abandon_running(Ending::MovedOn, out);
                if !passed {
                    self.failure_line = Some(line.to_owned());
                }
                (self.closed, self.certain) = (true, true);
                self.release(out);
            }
            Line::Boot | Line::OutOfTime | Line::ExpectedAssertion => {
                match kind {
                    Line::Boot if self.progress() == Progress::Running => self.rebooted(out),
                    Line::OutOfTime => self.interruption = Some(Ending::OutOfTime),
                    Line::ExpectedAssertion => out.excuse_fault("ASSERTION FAIL"),
                    _ => {}
                }
                return false;
            }
        }
        true
    }

    fn other_output<'a>(&self, line: &'a str) -> Option<&'a str> {
        let dash = memchr::memrchr(b'-', line.as_bytes())?;
        let before = |word| line[..dash].strip_suffix(word);
        ["START ", "PASS ", "SKIP "].into_iter().find_map(before)
    }

    fn progress(&self) -> Progress {
        match (self.closed, self.certain) {
            (true, _) => Progress::Finished,
            (false, true) => Progress::Running,
            (false, false) => Progress::Uncertain,
        }
    }

    fn suite(&self) -> Option<&str> {
        self.suite.as_deref()
    }

    fn signature_seen(&mut self) {
        self.closed |= self.running.is_none() && self.certain;
    }

    fn finish(&mut self, ending: Ending, out: &mut Reporter) {
        let blamed = self.running.is_some();
        self.abandon_running(ending, out);
        self.release(out);
        let own_signature = out.options.success_signature.is_some();
        if let Some(failure_line) = self.failure_line.as_ref().filter(|_| !self.red) {
            out.problem(format!("no test failed, but ZTest says: {failure_line}"));
        } else if !self.closed && !blamed {
            let signature = if own_signature {
                String::new()
            } else {
                format!(" `{SUCCESS}`")
            };
            out.problem(format!("{ending} without the success signature{signature}"));
        } else if !out.any_test && out.problems.is_empty() && !own_signature {
            match &self.suite {
                Some(suite) => out.problem(format!("the suite {suite} began, but no test ran")),
                None => report_signature(out),
            }
        }
    }
}
