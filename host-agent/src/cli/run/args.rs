//! The flags of `kharness run`.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::cli::exec::seconds;
use crate::cli::parse::ConsoleArgs;
use crate::cli::reports::ReportArgs;
use crate::config::{Boot, DeviceOptions, Settings, Shard};
use crate::error::Result;
use crate::history::History;
use crate::native::replay::Replay;
use crate::select::Selection;
use crate::{bazel, shell};

/// Boots an image, runs its tests and gives the verdict
#[derive(clap::Args)]
pub struct Args {
    /// The kernel's ELF file, or a disk image or ISO
    pub image: PathBuf,
    #[command(flatten)]
    pub which: Which,
    /// Run just the sweep round or the schedule that a failure report named
    #[arg(long, value_name = "STRING")]
    pub replay: Option<Replay>,
    #[command(flatten)]
    pub place: Where,
    #[command(flatten)]
    pub device: DeviceOptions,
    #[command(flatten)]
    pub how: How,
    #[command(flatten)]
    pub report: ReportArgs,
    /// Write the lines that ran to this lcov file
    #[arg(long, value_name = "FILE", env = "KHARNESS_COVERAGE")]
    pub coverage: Option<PathBuf>,
    /// Further arguments for QEMU
    #[arg(last = true, value_name = "QEMU_ARG", help_heading = "Arguments")]
    pub qemu_args: Vec<String>,
}

/// The flags that select tests.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Which tests", about = None, long_about = None)]
pub struct Which {
    /// Take the tests whose names contain any of these
    #[arg(value_name = "FILTER", help_heading = "Arguments")]
    pub filters: Vec<String>,
    /// Take the tests of these categories
    #[arg(
        long,
        value_name = "C",
        value_delimiter = ',',
        env = "KHARNESS_CATEGORY"
    )]
    pub category: Vec<String>,
    /// Filters are whole names
    #[arg(long)]
    pub exact: bool,
    /// Leave out the tests whose names contain this
    #[arg(long, value_name = "FILTER")]
    pub skip: Vec<String>,
    /// Take only the ignored tests, and run them
    #[arg(long)]
    pub ignored: bool,
    /// Run ignored tests too
    #[arg(long, conflicts_with = "ignored")]
    pub include_ignored: bool,
    /// Take the tests that were red when they last ran
    #[arg(long)]
    pub rerun_failed: bool,
    /// Take part I of N, from 1
    #[arg(long, value_name = "I/N", env = "KHARNESS_SHARD")]
    pub shard: Option<Shard>,
}

/// The flags that describe the machine.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Where", about = None, long_about = None)]
pub struct Where {
    /// How to boot [default: read from the image]
    #[arg(long, env = "KHARNESS_BOOT", ignore_case = true)]
    pub boot: Option<Boot>,
    /// QEMU's accelerator [default: kvm where hardware backs it, else tcg]
    #[arg(long, value_name = "NAME", env = "KHARNESS_ACCEL")]
    pub accel: Option<String>,
    /// The kernel's ELF file, for a disk image's tests and symbols
    #[arg(long, value_name = "FILE")]
    pub elf: Option<PathBuf>,
    /// The settings [default: the nearest kharness.toml]
    #[arg(long, value_name = "FILE", env = "KHARNESS_CONFIG")]
    pub config: Option<PathBuf>,
    /// The kernel's boot.conf, of which a copy is patched
    #[arg(long, value_name = "FILE", env = "KHARNESS_BOOT_CONF")]
    pub boot_conf: Option<PathBuf>,
    /// The QEMU program
    #[arg(long, value_name = "PROGRAM", env = "KHARNESS_QEMU")]
    pub qemu: Option<PathBuf>,
    /// QEMU's machine
    #[arg(long, value_name = "NAME", env = "KHARNESS_MACHINE")]
    pub machine: Option<String>,
    /// QEMU's CPU model
    #[arg(long, value_name = "NAME", env = "KHARNESS_CPU")]
    pub cpu: Option<String>,
    /// The number of CPUs [default: 2 if any test requires smp or searches a race, else 1]
    #[arg(long, value_name = "N", env = "KHARNESS_CPUS", value_parser = count::<NonZeroU32>)]
    pub cpus: Option<NonZeroU32>,
    /// The guest's memory [default: 256]
    #[arg(long, value_name = "MIB", env = "KHARNESS_MEMORY", value_parser = count::<NonZeroU32>)]
    pub memory: Option<NonZeroU32>,
    #[command(flatten)]
    pub console: ConsoleArgs,
    /// Take a reset after the verdict, in an image that is not ours, for its way to exit
    #[arg(long, env = "KHARNESS_ALLOW_RESET", value_parser = clap::builder::FalseyValueParser::new())]
    pub allow_reset: bool,
    /// Print a QEMU command that boots the image by itself, and run nothing
    #[arg(long)]
    pub print_qemu: bool,
    /// Stop at the one selected test's first line, and print the command that attaches gdb
    #[arg(long)]
    pub gdb: bool,
}

/// The flags that steer the run.
#[derive(clap::Args)]
#[command(next_help_heading = "How", about = None, long_about = None)]
pub struct How {
    /// The time for each test that has no timeout_ms [default: 10]
    #[arg(long, value_name = "SECONDS", env = "KHARNESS_TIMEOUT", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// The time for the kernel to reach its tests [default: 20, or 60 under firmware]
    #[arg(long, value_name = "SECONDS", env = "KHARNESS_BOOT_TIMEOUT", value_parser = seconds)]
    pub boot_timeout: Option<Duration>,
    /// Multiply every timeout, for a slow machine
    #[arg(long, value_name = "X", env = "KHARNESS_TIMEOUT_SCALE", default_value_t = 1.0, value_parser = positive)]
    pub timeout_scale: f64,
    /// The number of machines at once [default: one for each 400 tests, up to the cores]
    #[arg(short, long, value_name = "N", env = "KHARNESS_JOBS", value_parser = count::<NonZeroUsize>)]
    pub jobs: Option<NonZeroUsize>,
    /// Limits that default, for libtest's `--test-threads`.
    #[arg(skip)]
    pub most_jobs: Option<NonZeroUsize>,
    /// Give each test a fresh kernel
    #[arg(long)]
    pub isolate: bool,
    /// Run the tests in a random order
    #[arg(long, value_name = "SEED", require_equals = true)]
    pub shuffle: Option<Option<u64>>,
    /// Run the tests this many times; a test passes if it always does
    #[arg(long, value_name = "N", default_value = "1", value_parser = count::<NonZeroU32>)]
    pub repeat: NonZeroU32,
    /// Try a red test again on a fresh kernel; a pass then counts as flaky
    #[arg(long, value_name = "N", env = "KHARNESS_RETRIES", default_value_t = 0)]
    pub retries: u32,
    /// Stop at the first red test
    #[arg(long)]
    pub fail_fast: bool,
    /// For each red test that passes alone, find the earlier test that breaks it
    #[arg(long)]
    pub bisect: bool,
}

fn count<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    (text.trim().parse()).or(Err("expected a whole number, from 1"))
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok();
    let sensible = number.filter(|number| *number > 0.0 && *number <= 1e6);
    sensible.ok_or("expected a number above 0 and up to 1000000, such as 2.5")
}

fn first_given<const N: usize>(flags: [(bool, &'static str); N]) -> Option<&'static str> {
    flags
        .into_iter()
        .find_map(|(given, flag)| given.then_some(flag))
}

impl Which {
    /// The categories that were named. `all`, like nothing, names every one.
    pub fn categories(&self) -> Vec<String> {
        let named = self.category.iter().map(|name| name.trim().to_owned());
        let named = Vec::from_iter(named.filter(|name| !name.is_empty()));
        let all = named.iter().any(|name| name.eq_ignore_ascii_case("all"));
        if all { Vec::new() } else { named }
    }

    /// What the flags select, and Bazel if it is running us.
    pub fn selection(&self, image: &Path) -> Result<Selection> {
        let bazel = bazel::Selection::from_environment()?;
        let bazel_shard = bazel.shard.and_then(|(index, count)| {
            let (index, count) = (index as usize, NonZeroUsize::new(count as usize)?);
            Some(Shard { index, count })
        });
        Ok(Selection {
            categories: self.categories(),
            filters: self.filters.clone(),
            skips: self.skip.clone(),
            exact: self.exact,
            only_ignored: self.ignored,
            failed_before: self.rerun_failed.then(|| History::of(image).red_tests()),
            shards: self.shard.into_iter().chain(bazel_shard).collect(),
            bazel: bazel::Selection {
                shard: None,
                ..bazel
            },
        })
    }
}

impl Args {
    /// The files that the run reads, which no report may replace.
    pub fn inputs(&self) -> Vec<&Path> {
        let others = [&self.place.elf, &self.place.config, &self.place.boot_conf];
        let paths = others.into_iter().flatten().chain([&self.image]);
        paths.map(PathBuf::as_path).collect()
    }

    /// The file that has the kernel's symbols.
    pub fn elf_path(&self) -> &Path {
        self.place.elf.as_ref().unwrap_or(&self.image)
    }

    /// `kharness.toml`, with the flags laid over it.
    pub fn settings(&self) -> Result<Settings> {
        let place = &self.place;
        let file = Settings::load(place.config.as_deref(), Some(&self.image))?;
        Ok(Settings {
            boot: place.boot.or(file.boot),
            accel: place.accel.clone().or(file.accel),
            boot_conf: place.boot_conf.clone().or(file.boot_conf),
            qemu: place.qemu.clone().or(file.qemu),
            machine: place.machine.clone().or(file.machine),
            cpu: place.cpu.clone().or(file.cpu),
            cpus: place.cpus.map(NonZeroU32::get).or(file.cpus),
            memory: place.memory.map(NonZeroU32::get).or(file.memory),
            success_signature: place
                .console
                .success_signature
                .clone()
                .or(file.success_signature),
            timeout: self.how.timeout.or(file.timeout),
            boot_timeout: self.how.boot_timeout.or(file.boot_timeout),
            qemu_args: [file.qemu_args, self.qemu_args.clone()].concat(),
            ..file
        })
    }

    /// The first flag given that a board or another emulator would silently ignore.
    pub fn flag_that_needs_qemu(&self) -> Option<&'static str> {
        let place = &self.place;
        let flags = [
            (place.print_qemu, "--print-qemu"),
            (self.coverage.is_some(), "--coverage"),
            (place.gdb, "--gdb"),
            (place.boot.is_some(), "--boot"),
            (place.boot_conf.is_some(), "--boot-conf"),
            (!self.qemu_args.is_empty(), "an argument after --"),
        ];
        first_given(flags)
    }

    /// The first flag given that an image without the harness would silently ignore.
    pub fn flag_that_needs_the_harness(&self) -> Option<&'static str> {
        let (which, how) = (&self.which, &self.how);
        let flags = [
            (!which.filters.is_empty(), "a name filter"),
            (which.categories().len() > 1, "more than one --category"),
            (!which.skip.is_empty(), "--skip"),
            (which.ignored || which.include_ignored, "--ignored"),
            (which.rerun_failed, "--rerun-failed"),
            (which.shard.is_some(), "--shard"),
            (self.replay.is_some(), "--replay"),
            (self.place.gdb, "--gdb"),
            (how.isolate, "--isolate"),
            (how.shuffle.is_some(), "--shuffle"),
            (how.repeat.get() > 1, "--repeat"),
            (how.bisect, "--bisect"),
        ];
        first_given(flags)
    }

    /// The command that runs one test again on the same machine.
    pub fn rerun_command(&self, test: &str, replay: Option<&Replay>) -> String {
        let program = std::env::args_os()
            .next()
            .unwrap_or_else(|| "kharness".into());
        let mut words = vec![program, "run".into(), self.image.clone().into()];
        words.extend(match replay {
            Some(replay) => ["--replay".into(), replay.to_string().into()],
            None => ["--exact".into(), test.into()],
        });
        let (place, how) = (&self.place, &self.how);
        fn shown(value: Option<impl ToString>) -> Option<OsString> {
            value.map(|value| value.to_string().into())
        }
        let path = |path: &Option<PathBuf>| path.clone().map(OsString::from);
        let flags = [
            (
                "--boot",
                shown(place.boot.map(|boot| format!("{boot:?}").to_lowercase())),
            ),
            ("--accel", shown(place.accel.as_ref())),
            ("--elf", path(&place.elf)),
            ("--config", path(&place.config)),
            ("--boot-conf", path(&place.boot_conf)),
            ("--qemu", path(&place.qemu)),
            ("--machine", shown(place.machine.as_ref())),
            ("--cpu", shown(place.cpu.as_ref())),
            ("--cpus", shown(place.cpus)),
            ("--memory", shown(place.memory)),
            (
                "--timeout",
                shown(how.timeout.map(|timeout| timeout.as_secs_f64())),
            ),
            (
                "--boot-timeout",
                shown(how.boot_timeout.map(|timeout| timeout.as_secs_f64())),
            ),
            (
                "--timeout-scale",
                shown(Some(how.timeout_scale).filter(|&scale| scale != 1.0)),
            ),
            (
                "--repeat",
                shown(Some(how.repeat).filter(|n| n.get() > 1 && replay.is_none())),
            ),
        ];
        for (flag, value) in flags {
            words.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
        }
        words.extend(self.device.flags().into_iter().map(OsString::from));
        let runs_ignored = self.which.ignored || self.which.include_ignored;
        words.extend(runs_ignored.then(|| "--include-ignored".into()));
        words.extend((!self.qemu_args.is_empty()).then(|| "--".into()));
        words.extend(self.qemu_args.iter().map(OsString::from));
        shell::join(words.iter().map(|word| word.to_string_lossy()))
    }
}
