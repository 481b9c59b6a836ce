//! Runs system tests one after another, each on its target, and tears the target down.
//!
//! A test runs on a thread of its own and only borrows the backend. So the runner can take it back
//! from a test that hangs, and no target outlives the run.

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::panics::{self, Recording};
use super::test_log::TestLog;
use super::{Plugin, Target, Test};
use crate::backends::{Backend, Deadline, Launcher, Secrets, fresh_backend};
use crate::error::{Error, Result};
use crate::os;
use crate::outcome::{Finding, FindingKind, Outcome, Status, Update};

/// How long a test that is out of time may take to say what it was waiting for.
const TIMEOUT_GRACE: Duration = Duration::from_secs(1);
/// How long an operation may take to give up and clean up.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(30);

/// All that a run needs but its tests.
pub(crate) struct Runner<'a> {
    pub launcher: Box<dyn Launcher>,
    pub plugins: Vec<(&'static str, Box<dyn Plugin>)>,
    pub secrets: &'a Secrets,
    pub keep_target: bool,
    pub runs_ignored: bool,
    pub fail_fast: bool,
    pub timeout: Duration,
    pub boot_timeout: Duration,
    /// The command that runs one test again, but for the test's name.
    pub rerun: Vec<String>,
}

/// Why `test` cannot run on the launcher's targets, if it cannot.
pub(crate) fn missing_capabilities(test: &Test, launcher: &dyn Launcher) -> Option<String> {
    let capabilities = Target::capabilities_of(launcher);
    let lacking = test.requires.iter().filter(|c| !capabilities.contains(c));
    let lacking: Vec<_> = lacking.map(ToString::to_string).collect();
    (!lacking.is_empty()).then(|| format!("the target lacks {}", lacking.join(", ")))
}

impl Runner<'_> {
    /// # Errors
    /// A target could not be started.
    pub fn run(mut self, tests: &[&Test], updates: &mut dyn FnMut(Update)) -> Result<()> {
        let mut test_log = TestLog::start(self.secrets)?;
        let recording = Recording::start();
        let mut used: Option<Box<dyn Backend>> = None;
        let mut is_red = false;
        updates(Update::Planned(tests.len()));
        for test in tests {
            let mut outcome = Outcome::new(&test.name, &test.category, Status::Passed);
            outcome.place = Some(test.place.clone());
            let is_over =
                os::interrupted() || os::attempt_to_end().is_some() || (is_red && self.fail_fast);
            let mut backend = None;
            if self.reason_to_skip(test).is_none() && !is_over {
                backend = Some(self.prepare(used.take())?);
            }
            // Asked again, since a target that has started may turn out to lack something.
            if let Some(why) = self.reason_to_skip(test) {
                used = used.or(backend);
                outcome.status = Status::Skipped;
                outcome
                    .findings
                    .push(Finding::new(FindingKind::Reason, why));
            } else if let Some(backend) = backend {
                updates(Update::Running(test.name.clone()));
                used = self.run_one(test, backend, &mut outcome, &mut test_log, updates);
                outcome.findings.extend(recording.take_uncaught());
                outcome.log = test_log.take(updates);
            } else {
                outcome.status = Status::NotRun;
                outcome
                    .findings
                    .push(Finding::problem("the run ended before its turn"));
            }
            self.conclude(&mut outcome);
            is_red |= outcome.status.is_red();
            updates(Update::Finished(outcome));
        }
        let late_exit = os::attempt_to_end().filter(|_| !is_red);
        let late_exit =
            late_exit.map(|how| Finding::problem(format!("a test's thread ran on: {how}")));
        let torn_down = panics::catch(|| drop(used)).err().or(late_exit);
        for mut panic in torn_down.into_iter().chain(recording.take_uncaught()) {
            self.secrets.mask(&mut panic.message);
            updates(Update::Finished(Outcome::run_failure(panic.message)));
        }
        Ok(())
    }

    fn reason_to_skip(&self, test: &Test) -> Option<String> {
        let ignored = test.ignored.clone().filter(|_| !self.runs_ignored);
        ignored.or_else(|| missing_capabilities(test, &*self.launcher))
    }

    /// The target for the next test.
    fn prepare(&mut self, used: Option<Box<dyn Backend>>) -> Result<Box<dyn Backend>> {
        let prepared = panics::catch(|| match used {
            Some(used) if self.keep_target => Ok(used),
            used => fresh_backend(&mut *self.launcher, used, self.boot_timeout),
        });
        prepared.map_err(|panic| {
            let cause = format!("the target's code panicked: {}", panic.message);
            Error::cannot_run(cause, "let it return an error")
        })?
    }

    /// Gives the backend back, if it can serve another test.
    fn run_one(
        &mut self,
        test: &Test,
        backend: Box<dyn Backend>,
        outcome: &mut Outcome,
        test_log: &mut TestLog,
        updates: &mut dyn FnMut(Update),
    ) -> Option<Box<dyn Backend>> {
        let mut target = Target::new(backend, &*self.launcher, self.boot_timeout);
        target.test_log = Some(Arc::clone(&test_log.file));
        let mut started = 0;
        while started < self.plugins.len() && self.call(started, true, &target, test_log, outcome) {
            started += 1;
        }
        if started == self.plugins.len() {
            let timeout = test.timeout.unwrap_or(self.timeout);
            run_body(test, timeout, &target, outcome, &mut || {
                test_log.follow(updates)
            });
        }
        // The test, which may still be running, loses the backend to a new handle.
        let backend = take_back(&target, outcome)?;
        let mut target = Target::new(backend, &*self.launcher, self.boot_timeout);
        target.test_log = Some(Arc::clone(&test_log.file));
        for plugin in (0..started).rev() {
            self.call(plugin, false, &target, test_log, outcome);
        }
        take_back(&target, outcome)
    }

    /// Calls a plugin before or after the test, and says whether that went well.
    fn call(
        &mut self,
        plugin: usize,
        is_before: bool,
        target: &Target,
        test_log: &TestLog,
        outcome: &mut Outcome,
    ) -> bool {
        let (name, plugin) = &mut self.plugins[plugin];
        let mut target = target.clone();
        target.deadline = match is_before {
            true => Deadline::after(self.timeout),
            false if os::interrupted() => Deadline::despite_interrupts(Duration::from_secs(5)),
            false => Deadline::after(self.timeout.max(CLEANUP_TIMEOUT)),
        };
        let log: &mut dyn Write = &mut &*test_log.file;
        let called = panics::catch(|| match is_before {
            true => plugin.before(&target, log),
            false => plugin.after(&target, log),
        });
        let mut finding = match called {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => Finding::problem(error.to_string()),
            Err(panic) => panic,
        };
        finding
            .message
            .insert_str(0, &format!("the plugin `{name}` failed: "));
        outcome.findings.push(finding);
        false
    }

    fn conclude(&self, outcome: &mut Outcome) {
        if outcome.status == Status::Passed && !outcome.findings.is_empty() {
            outcome.status = Status::Failed;
        }
        if outcome.status.is_red() {
            outcome.rerun = Some(crate::shell::join(self.rerun.iter().chain([&outcome.name])));
        }
        let messages = outcome
            .findings
            .iter_mut()
            .map(|finding| &mut finding.message);
        messages
            .chain(&mut outcome.rerun)
            .for_each(|text| self.secrets.mask(text));
    }
}

fn take_back(target: &Target, outcome: &mut Outcome) -> Option<Box<dyn Backend>> {
    let taken = target.take_back(Deadline::despite_interrupts(CLEANUP_TIMEOUT));
    taken.unwrap_or_else(|error| {
        let message = format!("the target could not be torn down: {}", error.cause());
        outcome.findings.push(Finding::problem(message));
        None
    })
}

fn run_body(
    test: &Test,
    timeout: Duration,
    target: &Target,
    outcome: &mut Outcome,
    meanwhile: &mut dyn FnMut(),
) {
    let (began, deadline) = (Instant::now(), Deadline::after(timeout));
    let (mut target, body) = (target.clone(), Arc::clone(&test.body));
    target.deadline = deadline;
    let (report, ended) = mpsc::channel();
    let thread = std::thread::Builder::new().name(test.name.replace('\0', ""));
    let spawned = thread.stack_size(8 << 20).spawn(move || {
        let problem = panics::catch(|| body(&target).map(Finding::problem));
        let _ = report.send((problem.unwrap_or_else(Some), deadline.has_passed()));
    });
    if let Err(error) = spawned {
        outcome.findings.push(Finding::problem(error.to_string()));
    }
    let (problem, is_late) = loop {
        let wait = deadline.tick("the test");
        match ended.recv_timeout(*wait.as_ref().unwrap_or(&TIMEOUT_GRACE)) {
            Ok(ended) => break ended,
            Err(_) if os::attempt_to_end().is_some() => break (None, false),
            Err(mpsc::RecvTimeoutError::Timeout) if wait.is_ok() => meanwhile(),
            Err(_) => break (None, true),
        }
    };
    outcome.time = began.elapsed();
    let why;
    (outcome.status, why) = match (os::attempt_to_end(), is_late) {
        (Some(how), _) => (Status::Crashed, how.to_owned()),
        (None, false) => return outcome.findings.extend(problem),
        _ if os::interrupted() => (Status::Failed, "the run was interrupted".into()),
        _ => (
            Status::TimedOut,
            format!("it did not end within {timeout:?}"),
        ),
    };
    outcome.findings.push(Finding::problem(why));
    outcome.findings.extend(problem);
}
