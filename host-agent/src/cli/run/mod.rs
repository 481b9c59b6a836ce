//! `kharness run`: boots an image, runs its tests and gives the verdict.

mod args;
mod booter;
mod lcov;

use std::num::NonZeroUsize;
use std::time::Duration;

use kharness_protocol::boot_conf;

use super::reports::Reports;
use crate::config::{Boot, Settings};
use crate::console;
use crate::error::{Error, Result, exit};
use crate::history::History;
use crate::image::{Format, Image, Kernel, cargo, recipe};
use crate::machine::qemu::Launch;
use crate::machine::qemu::launch::Files;
use crate::native::{self, Session};
use crate::outcome::Update;
use crate::{bazel, select, shell};
pub use args::{Args, Which};
use booter::Booter;
use lcov::LcovFile;

const TEST_TIMEOUT: Duration = Duration::from_secs(10);
const DIRECT_BOOT_TIMEOUT: Duration = Duration::from_secs(20);
const FIRMWARE_BOOT_TIMEOUT: Duration = Duration::from_secs(60);

/// With fewer tests than this for each, a further machine costs more to start than it saves.
const TESTS_PER_MACHINE: usize = 400;

pub fn run(mut args: Args) -> Result<u8> {
    if args.place.print_qemu {
        return print_qemu(&args);
    }
    allow_for_coverage(&mut args);
    let mut reports = Reports::open(&args.report, &args.inputs())?;
    let is_whole = args.which.shard.is_none_or(|shard| shard.count.get() == 1);
    if is_whole && !bazel::is_running_us() {
        reports.refuse_all_skipped();
    }
    match run_image(&args, &mut reports) {
        Ok(()) => reports.finish(),
        Err(error) => Err(reports.abort(error)),
    }
}

/// Lengthens the timeouts of a run that records coverage.
pub fn allow_for_coverage(args: &mut Args) {
    if args.coverage.is_some() {
        args.how.timeout_scale *= lcov::SLOWDOWN;
    }
}

/// Opens what `args` name, and hands it to `work`.
fn with_image<T>(
    args: &Args,
    work: impl FnOnce(&Image, Option<&Kernel>, &Settings) -> Result<T>,
) -> Result<T> {
    let given = Image::open(&args.image)?;
    let settings = args.settings()?;
    let elf = args.place.elf.as_deref().map(Image::open).transpose()?;
    let (image, elf) = match recipe::make(&given, &settings)? {
        Some(made) => (made, elf.or(Some(given))),
        None => (given, elf),
    };
    let kernel = image.kernel(elf.as_ref())?;
    let Some(kernel) = &kernel else {
        return work(&image, None, &settings);
    };
    let known = args.which.selection(&args.image)?.check_categories(kernel);
    // Dropped tests are the likelier cause of a selection that finds none.
    (known.and_then(|()| work(&image, Some(kernel), &settings)))
        .or_else(|error| cargo::refuse_dropped_tests(args.elf_path(), kernel).and(Err(error)))
}

fn launch<'a>(
    args: &Args,
    image: &'a Image,
    kernel: Option<&Kernel>,
    settings: &Settings,
) -> Result<Launch<'a>> {
    // Our own kernels take their tests from the request, so for them the key is only a courtesy.
    let suite = match &args.which.categories()[..] {
        [only] => only.clone(),
        _ => String::new(),
    };
    let mut keys = vec![(boot_conf::SUITE, suite)];
    keys.extend(args.report.quiet.then(|| (boot_conf::QUIET, "1".into())));
    Launch::new(image, kernel, settings, keys)
}

/// Runs what `args` select, and tells `reports`.
pub fn run_image(args: &Args, reports: &mut Reports) -> Result<()> {
    let lcov = LcovFile::open(args, reports)?;
    with_image(args, |image, kernel, settings| {
        let mut run_on =
            |booter: Booter| run_booted(args, image, kernel, settings, &booter, reports);
        if let Some(device) = booter::device(args, kernel, settings)? {
            return run_on(Booter::Device(&device, image, kernel));
        }
        let launch = launch(args, image, kernel, settings)?;
        let mut run = |launch: &Launch| run_on(Booter::Qemu(launch));
        match lcov {
            Some(lcov) => lcov.record(kernel, settings.accel.as_deref(), launch, run),
            None => run(&launch),
        }
    })
}

fn run_booted(
    args: &Args,
    image: &Image,
    kernel: Option<&Kernel>,
    settings: &Settings,
    booter: &Booter,
    reports: &mut Reports,
) -> Result<()> {
    let timeout = settings.timeout.unwrap_or(TEST_TIMEOUT);
    let boot_timeout = settings.boot_timeout.unwrap_or(match booter {
        Booter::Qemu(launch) if launch.boot == Boot::Direct => DIRECT_BOOT_TIMEOUT,
        _ => FIRMWARE_BOOT_TIMEOUT,
    });
    if let Some(kernel) = kernel {
        return run_native(args, kernel, booter, [timeout, boot_timeout], reports);
    }
    if let Some(flag) = args.flag_that_needs_the_harness() {
        return Err(image.not_ours(&format!("{flag} cannot work")));
    }
    reports.report_only(bazel::Selection::from_environment()?);
    // A console with only a summary line is silent until its end, so a given timeout covers it all.
    let boot_timeout = match (settings.timeout, settings.boot_timeout) {
        (Some(timeout), None) => timeout.saturating_add(boot_timeout / 4),
        _ => boot_timeout,
    };
    let options = console::Options {
        timeout: native::scaled(timeout, args.how.timeout_scale),
        boot_timeout: native::scaled(boot_timeout, args.how.timeout_scale),
        success_signature: settings.success_signature.clone(),
        // Only a PC resets on a fault.
        allow_reset: args.place.allow_reset
            || matches!(booter, Booter::Qemu(launch) if !launch.arch.is_x86()),
        ..args.place.console.options()
    };
    console::run(&mut *booter.machine()?, &options, &mut |u| {
        reports.update(u)
    })
}

fn run_native(
    args: &Args,
    kernel: &Kernel,
    booter: &Booter,
    [timeout, boot_timeout]: [Duration; 2],
    reports: &mut Reports,
) -> Result<()> {
    let (how, mut tests) = (&args.how, choose(args, kernel, reports)?);
    let seed = how
        .shuffle
        .map(|seed| seed.unwrap_or_else(|| fastrand::u32(..).into()));
    if let Some(seed) = seed {
        select::shuffle(&mut tests, kernel, seed);
        reports.update(Update::Notice(format!(
            "shuffled: repeat this order with --shuffle={seed}"
        )));
    }
    let runs = tests.len().saturating_mul(how.repeat.get() as usize);
    if runs > native::MOST_RUNS {
        return Err(Error::usage(
            format!(
                "{runs} runs of tests are more than the limit of {}",
                native::MOST_RUNS
            ),
            "give a smaller --repeat, or select fewer tests",
        ));
    } else if args.place.gdb && tests.len() != 1 {
        return Err(Error::usage(
            format!("--gdb stops in one test, and {} are selected", tests.len()),
            "name the test, with --exact if its name is part of another",
        ));
    }
    let options = native::Options {
        timeout,
        boot_timeout,
        timeout_scale: how.timeout_scale,
        jobs: match booter {
            Booter::Qemu(launch) => {
                (how.jobs).unwrap_or_else(|| default_jobs(tests.len(), launch, how))
            }
            Booter::Device(..) => NonZeroUsize::MIN,
        },
        isolate: how.isolate,
        run_ignored: args.which.ignored || args.which.include_ignored || args.replay.is_some(),
        repeat: how.repeat.get(),
        retries: how.retries,
        fail_fast: how.fail_fast,
        bisect: how.bisect,
        gdb: args.place.gdb,
        cancel: Default::default(),
        replay: (args.replay.as_ref()).map_or_else(String::new, |replay| replay.payload.clone()),
    };
    let session = Session {
        kernel,
        elf_path: args.elf_path(),
        precondition: &|| cargo::refuse_dropped_tests(args.elf_path(), kernel),
        tests: &tests,
        options: &options,
        machines: &|| booter.machine(),
        rerun: &|test, replay| args.rerun_command(test, replay),
    };
    session.run(&mut |update| reports.update(update))?;
    let ran = tests.iter().map(|&test| &*kernel.tests[test].name);
    if let Err(error) = History::of(&args.image).record(ran, reports.red_tests()) {
        reports.update(Update::Notice(format!(
            "--rerun-failed will not know of this run: {error}"
        )));
    }
    Ok(())
}

/// The tests of this run. A run that leaves some out says so.
fn choose(args: &Args, kernel: &Kernel, reports: &mut Reports) -> Result<Vec<usize>> {
    let mut selection = args.which.selection(&args.image)?;
    if let Some(replay) = &args.replay {
        replay.check(kernel)?;
        (selection.filters, selection.exact) = (vec![replay.test.clone()], true);
    }
    let chosen = selection.choose(kernel)?;
    // Bazel hands one filter to many tests.
    let filtered_by_bazel = selection.empty_by_bazel(kernel);
    if chosen.is_empty() && !filtered_by_bazel {
        return Err(selection.nothing_chosen(kernel));
    }
    let tests = selection.shard_of(chosen);
    if tests.is_empty() {
        reports.allow_empty();
    }
    for filter in selection.idle_filters(kernel) {
        reports.update(Update::Notice(format!("no test matches `{filter}`")));
    }
    let reasons = selection.reasons();
    if !reasons.is_empty() {
        let (taken, all, reasons) = (tests.len(), kernel.tests.len(), reasons.join("; "));
        reports.update(Update::Notice(format!(
            "running {taken} of {all} tests ({reasons})"
        )));
    }
    Ok(tests)
}

fn default_jobs(tests: usize, launch: &Launch, how: &args::How) -> NonZeroUsize {
    // A fresh kernel costs as much as some dozens of tests.
    let worthwhile = if how.isolate { tests * 40 } else { tests } / TESTS_PER_MACHINE;
    if worthwhile < 2 || !launch.is_self_contained() {
        return NonZeroUsize::MIN;
    }
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let cores = how.most_jobs.map_or(cores, NonZeroUsize::get);
    NonZeroUsize::new(worthwhile.min(cores)).unwrap_or(NonZeroUsize::MIN)
}

/// Prints a command that boots the user's own files, with no agent attached.
fn print_qemu(args: &Args) -> Result<u8> {
    let command = with_image(args, |image, kernel, settings| {
        booter::device(args, kernel, settings)?;
        let launch = launch(args, image, kernel, settings)?;
        let mut files = Files {
            image: args.image.clone(),
            boot_conf: settings.boot_conf.clone(),
        };
        let mut command = String::new();
        if let Some(script) = recipe::command(&Image::open(&args.image)?, settings)? {
            files.image = args.image.with_added_extension("img");
            command = recipe::in_a_shell(&script, &args.image, &files.image, settings) + " && ";
        } else if launch.boot != Boot::Direct && image.format != Format::Disk {
            files.image = args.image.with_added_extension("img");
            let paths = [&args.image, &files.image].map(|path| path.to_string_lossy());
            command = shell::join(["kharness", "disk", &paths[0], &paths[1]]) + " && ";
        }
        let mut words = vec![launch.program.clone().into_os_string(), "-no-reboot".into()];
        words.extend(launch.arguments(&files));
        Ok(command + &shell::join(words.iter().map(|word| word.to_string_lossy())))
    })?;
    super::print_lines([command])?;
    Ok(exit::PASSED)
}
