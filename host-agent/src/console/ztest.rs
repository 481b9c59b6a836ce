//! Zephyr's ZTest. A test can run many times and be listed again at the end; its worst result counts.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::time::Duration;

use indexmap::IndexMap;

use super::clues::{ZEPHYR_FATAL, fatal_line};
use super::lines::after;
use super::transcript::{Dialect, Ending, LONGEST_SUITE, Standing, Transcript};
use crate::outcome::{Finding, Outcome, Status};

pub(super) const SUCCESS: &str = "PROJECT EXECUTION SUCCESSFUL";
/// The category of a test outside any suite.
const NO_SUITE: &str = "ztest";
/// Results wait for the verdict, since a repeat may change them, until they take this much memory.
const MOST_HELD: usize = 8 << 20;

enum Line<'a> {
    Suite(&'a str),
    SuiteEnd {
        failed: bool,
    },
    Start(&'a str),
    /// `suite` is there in the closing list.
    Result {
        suite: Option<&'a str>,
        test: &'a str,
        status: Status,
        time: Duration,
    },
    Verdict {
        passed: bool,
    },
    Fatal,
    /// The banner of Zephyr, or of a vendor's fork.
    Boot,
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.contains(' ')
}

fn classify(line: &str) -> Option<Line<'_>> {
    if line.contains(" - ") {
        if let Some(test) = after(line, "START - ").or_else(|| after(line, "starting test - ")) {
            return is_name(test).then_some(Line::Start(test));
        } else if let Some(result) = result(line) {
            return Some(result);
        }
    }
    if let Some(suite) =
        after(line, "Running TESTSUITE ").or_else(|| after(line, "Running test suite "))
    {
        is_name(suite).then_some(Line::Suite(suite))
    } else if let Some(rest) = after(line, "TESTSUITE ").or_else(|| after(line, "Test suite ")) {
        let (_, end) = rest.split_once(' ')?;
        matches!(end, "succeeded" | "failed.").then_some(Line::SuiteEnd {
            failed: end == "failed.",
        })
    } else if let Some((_, end)) = line
        .contains("PROJECT ")
        .then(|| line.split_once("PROJECT EXECUTION "))
        .flatten()
    {
        let passed = end.starts_with("SUCCESSFUL");
        (passed || end.starts_with("FAILED")).then_some(Line::Verdict { passed })
    } else if line.ends_with(" ***") && line.contains("*** Booting ") {
        Some(Line::Boot)
    } else {
        line.contains(ZEPHYR_FATAL).then_some(Line::Fatal)
    }
}

/// ` PASS - test in 0.001 seconds` or ` - PASS - [suite.test] duration = 0.001 seconds`, anywhere.
fn result(line: &str) -> Option<Line<'_>> {
    const WORDS: [(&str, Status); 4] = [
        ("PASS", Status::Passed),
        ("FAIL", Status::Failed),
        ("SKIP", Status::Skipped),
        ("FLAKY", Status::Failed),
    ];
    let (status, rest) = memchr::memrchr_iter(b'-', line.as_bytes()).find_map(|dash| {
        let (before, rest) = (
            line[..dash].strip_suffix(' ')?,
            line[dash + 1..].strip_prefix(' ')?,
        );
        let (_, status) = WORDS.iter().find(|(word, _)| before.ends_with(word))?;
        Some((*status, rest))
    })?;
    let (name, tail) = rest.split_once(' ').unwrap_or((rest, ""));
    let seconds = tail
        .strip_suffix(" seconds")
        .and_then(|tail| tail.rsplit(' ').next()?.parse().ok());
    let time = seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .unwrap_or_default();
    let listed = name
        .strip_prefix('[')
        .and_then(|name| name.strip_suffix(']')?.split_once('.'));
    let (suite, test) = match listed {
        Some((suite, test)) => (Some(suite), test),
        None if is_name(name) && (tail.is_empty() || tail.starts_with("in ")) => (None, name),
        None => return None,
    };
    Some(Line::Result {
        suite,
        test,
        status,
        time,
    })
}

/// Whether `line` begins ZTest's output. With `loosely`, a line that noise could be will do.
pub(super) fn begins(line: &str, loosely: bool) -> bool {
    match classify(line) {
        Some(Line::Suite(_) | Line::Verdict { .. }) => true,
        Some(Line::Start(_) | Line::Result { .. } | Line::Fatal) => loosely,
        _ => false,
    }
}

/// Reports a program whose only result is its success signature as one test.
pub(super) fn report_signature(out: &mut Transcript) {
    let outcome = out.claim(
        "(success signature)".into(),
        NO_SUITE.into(),
        Status::Passed,
    );
    out.report(outcome);
}

#[derive(Default)]
pub(super) struct Ztest {
    own_signature: bool,
    ignore_faults: bool,
    suite: Option<String>,
    running: Option<String>,
    running_faulted: bool,
    /// Whether more was seen than noise could be.
    certain: bool,
    closed: bool,
    /// Whether the guest booted again between two tests, with no verdict given.
    restarted: bool,
    /// ZTest's own word for a failure, which needs no failed test.
    complaint: Option<String>,
    held: IndexMap<String, Outcome>,
    held_bytes: usize,
    /// Whether each test that could not be held was red, by the hash of its name.
    released: HashMap<u64, bool>,
    red: bool,
}

impl Ztest {
    pub fn new(own_signature: bool, ignore_faults: bool) -> Self {
        Self {
            own_signature,
            ignore_faults,
            ..Self::default()
        }
    }

    fn name_and_category(&self, suite: Option<&str>, test: &str) -> (String, String) {
        match suite.or(self.suite.as_deref()) {
            Some(suite) => ([suite, ".", test].concat(), suite.to_owned()),
            None => (test.to_owned(), NO_SUITE.to_owned()),
        }
    }

    fn abandon_running(&mut self, ending: Ending, out: &mut Transcript) {
        if let Some(test) = self.running.take() {
            let (name, category) = self.name_and_category(None, &test);
            let outcome = out.cut_short(name, category, ending);
            self.hold(outcome, out);
        }
    }

    fn hold(&mut self, new: Outcome, out: &mut Transcript) {
        let red = new.status.is_red();
        self.red |= red;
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

    fn release(&mut self, out: &mut Transcript) {
        self.held
            .drain(..)
            .for_each(|(_, outcome)| out.report(outcome));
        self.held_bytes = 0;
    }

    fn end_test(&mut self, mut outcome: Outcome, out: &mut Transcript) {
        if self.running.take().is_some() && self.running_faulted && !self.ignore_faults {
            outcome.status = Status::Crashed;
            let fatal = fatal_line(&outcome.log).unwrap_or(ZEPHYR_FATAL);
            let help = "help: if the test means to fault, pass --ignore-faults";
            outcome
                .findings
                .insert(0, Finding::problem(format!("{fatal}\n{help}")));
        }
        self.hold(outcome, out);
    }

    /// A further run begins after a verdict, and its tests count anew.
    fn reopen(&mut self, out: &mut Transcript) {
        if std::mem::take(&mut self.closed) {
            self.release(out);
            self.released.clear();
        }
    }
}

impl Dialect for Ztest {
    fn line(&mut self, line: &str, out: &mut Transcript) -> bool {
        let Some(kind) = classify(line) else {
            return false;
        };
        match kind {
            Line::Suite(suite) => {
                // Before the first suite, what looked like a test's start was noise.
                self.running.take_if(|_| !self.certain);
                self.abandon_running(Ending::MovedOn, out);
                self.reopen(out);
                let suite = &suite[..suite.floor_char_boundary(LONGEST_SUITE)];
                (self.suite, self.certain) = (Some(suite.to_owned()), true);
                out.record.log.take();
            }
            Line::SuiteEnd { failed } if self.running.is_none() => {
                if failed {
                    self.complaint.get_or_insert_with(|| line.to_owned());
                }
            }
            Line::Start(test) => {
                self.abandon_running(Ending::MovedOn, out);
                self.reopen(out);
                out.record.log.take();
                let (name, _) = self.name_and_category(None, test);
                out.running(name);
                (self.running, self.running_faulted) = (Some(test.to_owned()), false);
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
                    None => out.claim(name, category, status),
                };
                self.end_test(Outcome { time, ..outcome }, out);
            }
            Line::Verdict { passed: true } if self.running.is_some() && self.certain => {
                return false;
            }
            Line::Verdict { passed } => {
                self.abandon_running(Ending::MovedOn, out);
                if !passed {
                    self.complaint = Some(line.to_owned());
                }
                (self.closed, self.certain) = (true, true);
                self.release(out);
            }
            Line::Fatal => {
                self.running_faulted = true;
                if self.running.is_none() && !self.closed && !self.ignore_faults {
                    self.certain = true;
                    out.problem(format!("a fatal error outside any test: {line}"));
                }
                return false;
            }
            // A reset within a test shows as that test's crash.
            Line::Boot if self.running.is_none() && self.standing() == Standing::Open => {
                self.restarted = true;
                return false;
            }
            Line::SuiteEnd { .. } | Line::Boot => return false,
        }
        true
    }

    fn standing(&self) -> Standing {
        match (self.closed, self.certain) {
            (true, _) => Standing::Closed,
            (false, true) => Standing::Open,
            (false, false) => Standing::Doubtful,
        }
    }

    fn suite(&self) -> Option<&str> {
        self.suite.as_deref()
    }

    fn signed(&mut self) {
        self.closed |= self.running.is_none() && self.certain;
    }

    fn finish(&mut self, ending: Ending, out: &mut Transcript) {
        let blamed = self.running.is_some();
        self.abandon_running(ending, out);
        self.release(out);
        if self.restarted {
            out.problem("the guest restarted between two tests, before its verdict");
        }
        if let Some(complaint) = self.complaint.as_ref().filter(|_| !self.red) {
            out.problem(format!("no test failed, but ZTest says: {complaint}"));
        } else if !self.closed && !blamed {
            let signature = if self.own_signature {
                String::new()
            } else {
                format!(" `{SUCCESS}`")
            };
            out.problem(format!("{ending} without the success signature{signature}"));
        } else if !out.record.any && out.record.problems.is_empty() && !self.own_signature {
            match &self.suite {
                Some(suite) => out.problem(format!("the suite {suite} began, but no test ran")),
                None => report_signature(out),
            }
        }
    }
}
