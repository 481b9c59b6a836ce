//! Runs the tests of a kernel that has the harness in it, and gives each test one outcome.
//!
//! Each machine has a thread. Its console bytes go through a `decoder` into a `transcript`. A
//! `driver` steers one boot, and a `worker` boots again until its tests are done. The caller's
//! thread turns the results into `outcomes`, so that reading symbols never holds a kernel up.
//!
//! - A *job* is one run of a test that is still to come, and an *attempt* is its result.
//! - *Orders* are the message that tells a kernel which tests to run.
//! - A test's *position* is the number of tests that its kernel ran before it.
//! - A *note* is a message about a test or the run. A *red* note or result fails it.
//! - The *slide* is how far above its link address a kernel was loaded.

mod attempt;
mod blocked_thread;
mod boot_state;
mod breadcrumb;
mod crash_diagnosis;
pub mod decoder;
mod defmt;
mod driver;
mod early_crash;
mod function_name;
pub mod leaks;
mod note;
mod outcomes;
mod pending_future;
mod reboots;
mod render;
pub mod replay;
mod schedule;
mod stack_overflow;
mod subsets;
#[cfg(test)]
mod tests;
mod transcript;
mod traps;
mod worker;

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use crate::config::{AllowedLeak, Shard};
use crate::error::{Error, Result};
use crate::image::Kernel;
use crate::machine::Machine;
use crate::os::Cancel;
use crate::outcome::{Status, Update};
use crate::symbols::Symbols;
use attempt::{Attempt, Job};
use crash_diagnosis::Death;
pub(crate) use note::Note;
use outcomes::Outcomes;
pub(crate) use render::Renderer;
use transcript::Evidence;

/// A machine with at most this many tests sends a frame for each: batching would save little.
const MOST_UNBATCHED: usize = 256;

/// The most runs of tests, over all repeats, that one run takes.
pub const MOST_RUNS: usize = 10_000_000;

/// How the tests are run.
#[derive(Clone, Debug)]
pub struct Options {
    /// How long a test may go without progress, unless it has a timeout of its own.
    pub timeout: Duration,
    /// How long the kernel may take to reach its tests.
    pub boot_timeout: Duration,
    /// Multiplies every timeout.
    pub timeout_scale: f64,
    /// How many machines run at once.
    pub jobs: NonZeroUsize,
    /// Give every test a fresh kernel.
    pub isolate: bool,
    /// Run tests that have `#[ignore]`.
    pub run_ignored: bool,
    /// How often the whole list runs, at least once.
    pub repeat: u32,
    /// How often a red test is tried again.
    pub retries: u32,
    /// Stop at the first red test.
    pub fail_fast: bool,
    /// Look for the earlier test that breaks a red one.
    pub bisect: bool,
    /// Stop at the first test's first line for a debugger, and keep no deadlines.
    pub gdb: bool,
    /// The payload of a replay string, or empty.
    pub replay: String,
    /// The leaks that fail no test.
    pub allow_leaks: Vec<AllowedLeak>,
    /// Ends the run early.
    pub cancel: Cancel,
}

/// A timeout, `scale` times as long.
pub fn scaled(timeout: Duration, scale: f64) -> Duration {
    Duration::try_from_secs_f64(timeout.as_secs_f64() * scale).unwrap_or(Duration::MAX)
}

/// A run of some of a kernel's tests.
pub struct Session<'a> {
    /// The kernel.
    pub kernel: &'a Kernel<'a>,
    /// The kernel's ELF file, for a debugger.
    pub elf_path: &'a Path,
    /// The tests to run, in order, as indices into [`Kernel::tests`].
    pub tests: &'a [usize],
    /// How to run them.
    pub options: &'a Options,
    /// A check that may refuse the run. It is made while the machines start, which takes longer.
    pub precondition: &'a dyn Fn() -> Result<()>,
    /// Makes a machine that boots the kernel. It is called once for each job.
    pub machines: &'a (dyn Fn() -> Result<Box<dyn Machine + 'a>> + Sync),
    /// Gives the shell command that runs one test again, or one round of it.
    pub rerun: outcomes::Rerun<'a>,
}

/// What a worker tells the session.
enum Message {
    Attempt(Attempt),
    Update(Update),
    /// What one boot said outside any test.
    Outside(Evidence),
    /// The last of several boots that reached no test, and how it died.
    CannotBoot(Evidence, Option<Death>),
    /// The kernel waits for a debugger.
    Debugger {
        socket: PathBuf,
        slide: u64,
    },
    Failed(Error),
}

impl Session<'_> {
    /// Runs the tests. Each gets exactly one outcome, unless no kernel ever starts.
    pub fn run(&self, updates: &mut dyn FnMut(Update)) -> Result<()> {
        let (kernel, options) = (self.kernel, self.options);
        let symbols = Symbols::new(&kernel.elf);
        let mut outcomes = Outcomes::new(render::Renderer { kernel, symbols }, options, self.rerun);
        updates(Update::Planned(self.tests.len()));
        let (runnable, refused) = self.split_runnable();

        let stop = &options.cancel.child();
        let (mut error, mut any_ran, mut ends_the_run) = (None, false, false);
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(64);
            let count = options
                .jobs
                .min(runnable.len().try_into().unwrap_or(NonZeroUsize::MIN));
            for index in (0..count.get()).filter(|_| !runnable.is_empty()) {
                let queue = self.queue(&Shard { index, count }.of(&runnable));
                let (sender, machines) = (sender.clone(), self.machines);
                scope.spawn(move || {
                    let send = &|messages: Vec<Message>| {
                        if !messages.is_empty() {
                            _ = sender.send(messages);
                        }
                    };
                    let ended = machines().and_then(|machine| {
                        let driver = driver::Driver::new(machine, kernel, options, stop);
                        worker::Worker::new(driver, send).run(queue)
                    });
                    send(ended.err().map(Message::Failed).into_iter().collect());
                });
            }
            drop(sender);
            if let Err(refusal) = (self.precondition)() {
                error = Some(refusal);
                return stop.cancel();
            }
            for message in receiver.iter().flatten() {
                match message {
                    Message::Attempt(_)
                        if options.fail_fast && (ends_the_run || error.is_some()) => {}
                    Message::Attempt(attempt) => {
                        any_ran = true;
                        if let Some(outcome) = outcomes.attempt(attempt) {
                            ends_the_run = options.fail_fast && outcome.status.is_red();
                            updates(Update::Finished(outcome));
                        }
                    }
                    Message::Update(update) => updates(update),
                    Message::Outside(evidence) => {
                        let remarks = outcomes.outside(evidence).into_iter();
                        remarks.map(Update::Notice).for_each(&mut *updates);
                    }
                    Message::Debugger { socket, slide } => {
                        updates(Update::Notice(self.attach_command(&socket, slide)));
                    }
                    Message::CannotBoot(evidence, death) => {
                        _ = error.get_or_insert(cannot_boot(&outcomes, evidence, death))
                    }
                    Message::Failed(failure) => _ = error.get_or_insert(failure),
                }
                if ends_the_run || error.is_some() {
                    stop.cancel();
                }
            }
        });

        if let Some(error) = error.take_if(|_| !any_ran) {
            return Err(error);
        }
        let why = match &error {
            Some(_) => "the run could not go on",
            None if options.cancel.is_cancelled() => "the run was interrupted",
            None => "the run stopped at its first failure",
        };
        let mut finish = |outcome: Option<_>| outcome.map(Update::Finished).map(&mut *updates);
        for (test, status, why) in refused {
            finish(outcomes.without_running(test, status, why));
        }
        for test in runnable {
            finish(outcomes.cut_short(test, why));
        }
        finish(outcomes.run_failure());
        error.map_or(Ok(()), Err)
    }

    /// The tests to boot, and those that are judged without running.
    fn split_runnable(&self) -> (Vec<u32>, Vec<(u32, Status, &str)>) {
        let mut name_counts = HashMap::<&str, u32>::with_capacity(self.tests.len());
        let mut is_chosen = vec![false; self.kernel.tests.len()];
        for &index in self.tests {
            let name = &self.kernel.tests[index].name;
            *name_counts.entry(name).or_default() += 1;
            is_chosen[index] = true;
        }
        let mut all_differ = name_counts.len() == self.tests.len();
        // A test of the same name may have gone to another shard.
        let tests = self.kernel.tests.iter().zip(is_chosen);
        for (test, _) in tests.filter(|(_, is_chosen)| !is_chosen) {
            if let Some(count) = name_counts.get_mut(&*test.name) {
                *count += 1;
                all_differ = false;
            }
        }
        let (mut runnable, mut refused) = (Vec::new(), Vec::new());
        for &index in self.tests {
            let test = &self.kernel.tests[index];
            let (status, why) = match test.ignored().filter(|_| !self.options.run_ignored) {
                _ if !all_differ && name_counts[&*test.name] > 1 => (
                    Status::Failed,
                    "another test has this name: rename one of them",
                ),
                Some("") => (Status::Skipped, "ignored"),
                Some(why) => (Status::Skipped, why),
                None => {
                    runnable.push(index as u32);
                    continue;
                }
            };
            refused.push((index as u32, status, why));
        }
        (runnable, refused)
    }

    fn queue(&self, tests: &[u32]) -> VecDeque<Job> {
        let repeat = self.options.repeat as usize;
        let job = |&test: &u32| Job {
            test,
            alone: self.options.isolate || self.kernel.tests[test as usize].is_isolated(),
            unbatched: tests.len() * repeat <= MOST_UNBATCHED,
            losses: 0,
            retries: 0,
        };
        let runs = std::iter::repeat_n(tests, repeat).flatten();
        runs.map(job).collect()
    }

    fn attach_command(&self, socket: &Path, slide: u64) -> String {
        let elf = self.elf_path.to_string_lossy();
        let target = format!("target remote {}", socket.display());
        let moved = format!("symbol-file -o {slide:#x} \"{elf}\"");
        let command = match slide {
            0 => crate::shell::join(["gdb", &elf, "-ex", &target]),
            _ => crate::shell::join(["gdb", "-ex", &moved, "-ex", &target]),
        };
        format!("the kernel waits at the test's first line; attach with: {command}")
    }
}

fn cannot_boot(outcomes: &Outcomes, mut evidence: Evidence, death: Option<Death>) -> Error {
    let mut pieces = evidence.notes.iter().flat_map(|note| &note.pieces);
    let emulator_spoke = pieces.any(|piece| matches!(piece, note::NotePiece::EmulatorOutput(_)));
    let mut cause = String::from("the kernel never started its tests");
    for finding in outcomes.findings(&mut evidence) {
        let place = finding.place.map(|place| format!("{place}: "));
        cause = format!("{cause}\n{}{}", place.unwrap_or_default(), finding.message);
    }
    let mut help = "check that it boots and reaches `kharness::run`; --print-qemu shows the command, and --boot-timeout gives it longer";
    let console = evidence.log.take();
    if !console.trim().is_empty() {
        cause = format!("{cause}\nits console:\n{console}");
    } else if emulator_spoke {
        help = "start with what the emulator said; --print-qemu shows its command";
    } else {
        cause += "\nits console was empty";
    }
    if matches!(death, Some(Death::EarlyCrash | Death::TrapLoop)) {
        help = "fix that crash in the kernel's boot";
    }
    Error::cannot_run(cause, help)
}
