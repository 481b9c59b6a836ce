//! Runs a kharness kernel: chooses its tests, their order and the number of machines.

use std::num::NonZeroUsize;
use std::sync::OnceLock;

use super::history::History;
use super::select::{self, Selection};
use super::{RunOptions, RunPlan, Updates};
use crate::config::{AllowedLeak, FILE_NAME};
use crate::error::{Error, Result};
use crate::image::{Kernel, cargo};
use crate::machine::factory::MachineFactory;
use crate::machine::qemu::Launch;
use crate::native::{self, MOST_RUNS, Session};
use crate::os::Cancel;
use crate::outcome::{Status, Update};

/// With fewer tests than this for each, a further machine costs more to start than it saves.
const TESTS_PER_MACHINE: usize = 400;

pub(super) fn run(
    plan: &RunPlan,
    kernel: &Kernel,
    machines: &MachineFactory,
    cancel: &Cancel,
    updates: Updates,
) -> Result<()> {
    let (asked, tests) = (&plan.options, choose(plan, kernel, updates)?);
    let runs = tests.len().saturating_mul(asked.repeat.get() as usize);
    if runs > MOST_RUNS {
        return Err(Error::usage(
            format!("{runs} runs of tests are more than the limit of {MOST_RUNS}"),
            "give a smaller --repeat, or select fewer tests",
        ));
    } else if plan.settings.write_drives && asked.jobs.is_some_and(|jobs| jobs.get() > 1) {
        return Err(Error::usage(
            "with --write-drives, several machines would write to the same files",
            "leave out --jobs, or let the drives have their overlays",
        ));
    } else if asked.gdb && tests.len() != 1 {
        return Err(Error::usage(
            format!("--gdb stops in one test, and {} are selected", tests.len()),
            "name the test, with --exact if its name is part of another",
        ));
    }
    let (timeout, boot_timeout) = super::timeouts(plan, machines);
    let jobs = |launch| jobs(tests.len(), launch, asked);
    let options = native::Options {
        timeout,
        boot_timeout,
        timeout_scale: plan.timeout_scale(),
        jobs: (machines.launch().and_then(jobs)).unwrap_or(NonZeroUsize::MIN),
        isolate: asked.isolate,
        run_ignored: plan.selection.runs_ignored() || asked.replay.is_some(),
        repeat: asked.repeat.get(),
        retries: asked.retries,
        fail_fast: asked.fail_fast,
        bisect: asked.bisect,
        gdb: asked.gdb,
        cancel: cancel.clone(),
        allow_leaks: allowed_leaks(plan, kernel, updates),
        replay: (asked.replay.as_ref()).map_or_else(String::new, |replay| replay.payload.clone()),
    };
    let warning = OnceLock::new();
    let check = || cargo::check_for_lost_tests(plan.elf_path(), kernel);
    let session = Session {
        kernel,
        elf_path: plan.elf_path(),
        precondition: &|| check().map(|text| _ = warning.set(text)),
        tests: &tests,
        options: &options,
        machines: &|| machines.machine(),
        rerun: &|test, replay| plan.rerun_command(test, replay),
    };
    let mut red = Vec::new();
    session.run(&mut |update| {
        if let Update::Finished(test) = &update
            && (test.status.is_red() || plan.skips_are_red && test.status == Status::Skipped)
            && test.name != crate::outcome::RUN
        {
            red.push(test.name.clone());
        }
        updates(update);
    })?;
    if let Some(Some(text)) = warning.into_inner() {
        updates(Update::Notice(text));
    }
    let ran = tests.iter().map(|&test| &*kernel.tests[test].name);
    if let Err(error) = History::of(&plan.image).record(ran, red) {
        let notice = format!("--rerun-failed will not know of this run: {error}");
        updates(Update::Notice(notice));
    }
    Ok(())
}

/// The rules of `allow_leaks`, or a notice of why they cannot be applied.
fn allowed_leaks(plan: &RunPlan, kernel: &Kernel, updates: Updates) -> Vec<AllowedLeak> {
    let rules = &plan.settings.allow_leaks;
    let obstacle = (rules.first()).and_then(|_| native::leaks::why_rules_cannot_apply(kernel));
    let Some(why) = obstacle else {
        return rules.clone();
    };
    let notice = format!("`allow_leaks` in {FILE_NAME} cannot be applied, as {why}");
    updates(Update::Notice(notice));
    Vec::new()
}

/// The tests of this run, in order. A run that leaves some out says so.
fn choose(plan: &RunPlan, kernel: &Kernel, updates: Updates) -> Result<Vec<usize>> {
    let mut selection = Selection::new(&plan.selection, &plan.image)?;
    selection.only.clone_from(&plan.only);
    if let Some(replay) = &plan.options.replay {
        replay.check(kernel)?;
        selection.replayed = Some(replay.test.clone());
    }
    let chosen = selection.choose(kernel)?;
    // Bazel hands one filter to many tests.
    if chosen.is_empty() && plan.only.is_none() && !selection.empty_by_bazel(kernel) {
        return Err(selection.nothing_chosen(kernel));
    }
    let mut tests = selection.shard_of(chosen);
    if tests.is_empty() {
        updates(Update::NoneToRun);
    }
    let mut notice = |text| updates(Update::Notice(text));
    for filter in selection.unmatched_filters(kernel) {
        notice(format!("no test matches `{filter}`"));
    }
    let (taken, all, reasons) = (tests.len(), kernel.tests.len(), selection.reasons());
    if !reasons.is_empty() {
        notice(format!("running {taken} of {all} tests ({reasons})"));
    }
    if let Some(seed) = plan.options.shuffle {
        let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
        select::shuffle(&mut tests, kernel, seed);
        notice(format!("shuffled: repeat this order with --shuffle={seed}"));
    }
    Ok(tests)
}

/// The number of QEMUs. `None` means one: no number was given, and a second is not worth its start.
fn jobs(tests: usize, launch: &Launch, asked: &RunOptions) -> Option<NonZeroUsize> {
    // A fresh kernel costs as much as some dozens of tests.
    let worthwhile = if asked.isolate { tests * 40 } else { tests } / TESTS_PER_MACHINE;
    if asked.jobs.is_some() || worthwhile < 2 || !launch.is_self_contained() {
        return asked.jobs;
    }
    let cores = (asked.most_jobs).or_else(|| std::thread::available_parallelism().ok())?;
    NonZeroUsize::new(worthwhile.min(cores.get()))
}
