//! Runs a list of tests to its end on one machine: a fresh kernel after each crash, retries, and
//! the further runs that explain a failure.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::Message;
use super::attempt::{Attempt, Job};
use super::crash_diagnosis::{self, Death};
use super::driver::Driver;
use super::leaks::{self, LeakJudge};
use super::note::Note;
use super::render::Renderer;
use super::transcript::Evidence;
use super::traps;
use crate::config::Arch;
use crate::error::Result;
use crate::machine::Stop;
use crate::outcome::Status;
use crate::symbols::Symbols;

/// A kernel that reaches no test this many times in a row ends the run.
const MOST_FAILED_BOOTS: u32 = 3;

/// How long a boot that timed out is given when it runs again, only to see whether it traps.
const TRACED_BOOT_TIMEOUT: Duration = Duration::from_secs(3);

/// One machine's share of a run.
pub struct Worker<'a> {
    driver: Driver<'a>,
    send: &'a dyn Fn(Vec<Message>),
    leaks: LeakJudge<'a>,
}

impl<'a> Worker<'a> {
    /// A worker on the machine of `driver`, whose messages go to `send`.
    pub fn new(driver: Driver<'a>, send: &'a dyn Fn(Vec<Message>)) -> Self {
        let (kernel, rules) = (driver.kernel, &driver.options.allow_leaks);
        let symbols = Symbols::new(&kernel.elf);
        let renderer = Renderer { kernel, symbols };
        Self {
            driver,
            send,
            leaks: LeakJudge { rules, renderer },
        }
    }

    /// Runs every job, unless the run is stopped first.
    pub fn run(&mut self, mut queue: VecDeque<Job>) -> Result<()> {
        let (options, stop, send) = (self.driver.options, self.driver.stop, self.send);
        let (mut failed_boots, mut unexplained) = (Vec::new(), None);
        let mut have_leaked = HashSet::new();
        while !queue.is_empty() && !stop.is_cancelled() {
            let (mut held, mut attempts) = (Vec::new(), 0);
            let mut hold_red_attempts = |messages: Vec<Message>| {
                let mut passed_on = Vec::with_capacity(messages.len());
                for message in messages {
                    let Message::Attempt(mut attempt) = message else {
                        passed_on.push(message);
                        continue;
                    };
                    self.leaks.judge(&mut attempt);
                    attempts += 1;
                    if matches!(attempt.status, Status::Crashed | Status::TimedOut) {
                        unexplained = None;
                    }
                    // A held attempt waits for the end of its boot, which --fail-fast must not.
                    let may_be_cache = is_leak(attempt.status)
                        && attempt.evidence.notes.iter().any(|it| it.ledger.is_some())
                        && !(options.gdb || options.fail_fast)
                        && have_leaked.insert(attempt.job.test);
                    let follow_up = attempt.reset_note.is_some()
                        || may_be_cache
                        || options.bisect
                        || attempt.job.retries < options.retries;
                    if attempt.status.is_red() && follow_up {
                        held.push((attempt, may_be_cache));
                    } else {
                        passed_on.push(Message::Attempt(attempt));
                    }
                }
                send(passed_on);
            };
            let began = Instant::now();
            let boot = self.driver.boot(&mut queue, &mut hold_red_attempts);
            let jobs = boot.as_ref().map_or(&[][..], |boot| &boot.jobs);
            for (mut attempt, may_be_cache) in held {
                if may_be_cache {
                    self.find_caches(&mut attempt);
                }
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
                if matches!(death, Some(Death::Stopped(Stop::Exited(_)))) {
                    let crash = self.driver.crash_before_exit(began.elapsed());
                    boot.outside.notes.splice(..0, crash);
                }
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

    /// Runs a test that has leaked twice on a fresh kernel, to see which of its leaks recur.
    fn find_caches(&mut self, attempt: &mut Attempt) {
        let second = self.run_after(&[attempt.job], attempt.job);
        // A run that was skipped or cut short has shown nothing.
        if let Some(second) = second.filter(|it| it.status == Status::Passed || is_leak(it.status))
        {
            let notes = second.evidence.notes.iter();
            let recurred = notes.filter_map(leaks::id_of).collect();
            self.leaks.mark_caches(attempt, &recurred);
        }
    }

    /// Whether `victim` is red on a fresh kernel that runs `before` first. `None` if it did not run.
    fn fails_after(&mut self, before: &[Job], victim: Job) -> Option<bool> {
        Some(self.run_after(before, victim)?.status.is_red())
    }

    /// The attempt of `victim` on a fresh kernel that runs `before` first.
    fn run_after(&mut self, before: &[Job], victim: Job) -> Option<Attempt> {
        if self.driver.stop.is_cancelled() {
            return None;
        }
        let mut queue = VecDeque::from([before, &[victim]].concat());
        for job in &mut queue {
            (job.alone, job.unbatched) = (false, true);
        }
        let mut last = None;
        let mut listen = |messages: Vec<Message>| {
            for message in messages {
                if let Message::Attempt(mut attempt) = message
                    && attempt.position as usize == before.len()
                {
                    self.leaks.judge(&mut attempt);
                    last = Some(attempt);
                }
            }
        };
        self.driver.boot(&mut queue, &mut listen).ok()?;
        last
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

fn is_leak(status: Status) -> bool {
    matches!(status, Status::Leaked | Status::QuotaLeaked)
}
