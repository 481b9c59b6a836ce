//! Runs a list of tests to its end on one machine: a fresh kernel after each crash, retries, and
//! the further runs that explain a failure.

use std::collections::VecDeque;
use std::time::Duration;

use super::Message;
use super::attempt::{Attempt, Job};
use super::crash_diagnosis::{self, Death};
use super::driver::Driver;
use super::note::Note;
use super::transcript::Evidence;
use super::traps;
use crate::config::Arch;
use crate::error::Result;
use crate::outcome::Status;

/// A kernel that reaches no test this many times in a row ends the run.
const MOST_FAILED_BOOTS: u32 = 3;

/// How long a boot that timed out is given when it runs again, only to see whether it traps.
const TRACED_BOOT_TIMEOUT: Duration = Duration::from_secs(3);

/// One machine's share of a run.
pub struct Worker<'a> {
    /// Its machine.
    pub driver: Driver<'a>,
    /// Where its messages go.
    pub send: &'a dyn Fn(Vec<Message>),
}

impl Worker<'_> {
    /// Runs every job, unless the run is stopped first.
    pub fn run(&mut self, mut queue: VecDeque<Job>) -> Result<()> {
        let (options, stop, send) = (self.driver.options, self.driver.stop, self.send);
        let (mut failed_boots, mut unexplained) = (Vec::new(), None);
        while !queue.is_empty() && !stop.is_cancelled() {
            let (mut held, mut attempts) = (Vec::new(), 0);
            let mut hold_red_attempts = |messages: Vec<Message>| {
                let mut passed_on = Vec::with_capacity(messages.len());
                for message in messages {
                    let Message::Attempt(attempt) = message else {
                        passed_on.push(message);
                        continue;
                    };
                    attempts += 1;
                    if matches!(attempt.status, Status::Crashed | Status::TimedOut) {
                        unexplained = None;
                    }
                    let follow_up = attempt.reset_note.is_some()
                        || options.bisect
                        || attempt.job.retries < options.retries;
                    if attempt.status.is_red() && follow_up {
                        held.push(attempt);
                    } else {
                        passed_on.push(Message::Attempt(attempt));
                    }
                }
                send(passed_on);
            };
            let boot = self.driver.boot(&mut queue, &mut hold_red_attempts);
            let jobs = boot.as_ref().map_or(&[][..], |boot| &boot.jobs);
            for attempt in held {
                self.follow_up(attempt, jobs, &mut queue);
            }
            let mut boot = boot?;
            let explained_later = boot.unexplained.is_some();
            unexplained = boot.unexplained.or(unexplained);
            if attempts > 0 || explained_later || !boot.outside.notes.iter().any(Note::is_red) {
                failed_boots.push(boot.outside);
                send(failed_boots.drain(..).map(Message::Outside).collect());
                continue;
            }
            let death = boot.died_before_tests;
            let is_final = matches!(
                death,
                Some(Death::TimedOut(_) | Death::EarlyCrash | Death::TrapLoop)
            );
            if is_final || failed_boots.len() as u32 + 1 == MOST_FAILED_BOOTS {
                if let Some((death, &job)) = death.zip(queue.front()) {
                    boot.outside.notes.splice(..0, self.trace_boot(death, job));
                }
                send(vec![Message::CannotBoot(boot.outside, death)]);
                return Ok(());
            }
            failed_boots.push(boot.outside);
        }
        let mut last = Evidence::default();
        last.notes.extend(unexplained);
        failed_boots.push(last);
        send(failed_boots.into_iter().map(Message::Outside).collect());
        Ok(())
    }

    /// Explains a red attempt further, and queues its retry.
    fn follow_up(&mut self, mut attempt: Attempt, boot: &[Job], queue: &mut VecDeque<Job>) {
        let options = self.driver.options;
        if let Some(at) = attempt.reset_note {
            let notes = self.trace(attempt.job);
            attempt.evidence.notes.splice(at..at, notes);
        }
        if options.bisect && attempt.job.retries == 0 {
            let before = boot.get(..attempt.position as usize).unwrap_or_default();
            let finding = self.find_culprit(before, attempt.job);
            let note = finding.map(|finding| Note::problem(&format!("bisect: {finding}")));
            attempt.evidence.notes.extend(note);
        }
        let mut job = attempt.job;
        if job.retries < options.retries {
            (job.alone, job.retries) = (true, job.retries + 1);
            queue.push_back(job);
        }
        (self.send)(vec![Message::Attempt(attempt)]);
    }

    /// Boots a RISC-V or Arm kernel that reached no test once more, and says how it trapped.
    fn trace_boot(&mut self, death: Death, job: Job) -> Vec<Note> {
        if self.is_x86() {
            return Vec::new();
        } else if let Death::TimedOut(_) = death {
            self.driver.boot_timeout = self.driver.boot_timeout.min(TRACED_BOOT_TIMEOUT);
        }
        self.trace(job)
    }

    /// Runs `job` again, and names the exception that ends it. Tracing is too slow for other runs.
    fn trace(&mut self, job: Job) -> Vec<Note> {
        let inspector = self.driver.machine.inspector();
        if self.driver.options.gdb || !inspector.is_some_and(|it| it.trace_exceptions()) {
            return Vec::new();
        }
        self.fails_after(&[], job);
        let (is_x86, elf, slide) = (self.is_x86(), &self.driver.kernel.elf, self.driver.slide);
        let notes = self.driver.machine.inspector().and_then(|it| match is_x86 {
            true => Some(vec![crash_diagnosis::triple_fault(
                &it.first_exception()?,
                slide,
            )]),
            false => Some(traps::describe(it.last_fault()?, elf, slide)),
        });
        notes.unwrap_or_default()
    }

    fn is_x86(&self) -> bool {
        self.driver.kernel.elf.arch().is_none_or(Arch::is_x86)
    }

    /// Whether `victim` is red on a fresh kernel that runs `before` first. `None` if it did not run.
    fn fails_after(&mut self, before: &[Job], victim: Job) -> Option<bool> {
        if self.driver.stop.is_cancelled() {
            return None;
        }
        let mut queue = VecDeque::from([before, &[victim]].concat());
        for job in &mut queue {
            (job.alone, job.unbatched) = (false, true);
        }
        let mut red = None;
        let mut listen = |messages: Vec<Message>| {
            for message in messages {
                if let Message::Attempt(attempt) = message
                    && attempt.position as usize == before.len()
                {
                    red = Some(attempt.status.is_red());
                }
            }
        };
        self.driver.boot(&mut queue, &mut listen).ok()?;
        red
    }

    /// Searches for the shortest start of `before` that makes `victim` fail.
    fn find_culprit(&mut self, before: &[Job], victim: Job) -> Option<String> {
        if self.fails_after(&[], victim)? {
            return Some("it fails on a fresh kernel too, so no earlier test is to blame".into());
        } else if !self.fails_after(before, victim)? {
            return Some("it passes alone and after the same tests, so it is flaky".into());
        }
        let (mut harmless, mut harmful) = (0, before.len());
        while harmful - harmless > 1 {
            let middle = harmless.midpoint(harmful);
            match self.fails_after(&before[..middle], victim)? {
                true => harmful = middle,
                false => harmless = middle,
            }
        }
        let culprit = *before.get(harmless)?;
        let name = &self.driver.kernel.tests[culprit.test as usize].name;
        Some(match self.fails_after(&[culprit], victim)? {
            true => format!("it passes alone, and fails after {name}"),
            false => {
                format!("it passes alone, and fails after {name} together with tests before that")
            }
        })
    }
}
