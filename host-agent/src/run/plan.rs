//! What a run is asked to do, as plain data.

use std::collections::HashSet;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use clap::builder::FalseyValueParser;

use crate::config::{DeviceOptions, Given, SelectionOptions, Settings, heading, value};
use crate::native::replay::Replay;
use crate::{console, shell};

/// Everything that decides a run. It can be run any number of times.
#[derive(Clone, Debug)]
pub struct RunPlan {
    /// The kernel's ELF file, or a disk image or ISO.
    pub image: PathBuf,
    /// `kharness.toml`, with the flags and variables laid over it.
    pub settings: Settings,
    /// The flags and variables that beat the file's `[device]`.
    pub device: DeviceOptions,
    /// Which tests to take.
    pub selection: SelectionOptions,
    /// Narrows the selection to the tests of these names, and lets it be empty.
    pub only: Option<HashSet<String>>,
    /// How to run them.
    pub options: RunOptions,
    /// How another framework's console is judged. The run fills in the timeouts.
    pub console: console::Options,
    /// Whether the kernel is asked to print only what goes wrong.
    pub quiet: bool,
    /// Whether `--rerun-failed` takes the tests that skip in this run.
    pub skips_are_red: bool,
    /// Whether to record the lines that run.
    pub records_coverage: bool,
    /// The settings that the user gave.
    pub given: Vec<Given>,
}

/// The flags that belong to one run, and so have no key in `kharness.toml`.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = heading::NATIVE, about = None, long_about = None)]
pub struct RunOptions {
    /// Run just the sweep round or the schedule that a failure report named
    #[arg(long, value_name = "STRING", help_heading = heading::SELECTION)]
    pub replay: Option<Replay>,
    /// The number of machines at once [default: one for each 400 tests, up to the cores]
    #[arg(short, long, value_name = "N", env = "KHARNESS_JOBS", value_parser = value::count::<NonZeroUsize>)]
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
    #[arg(long, value_name = "N", default_value = "1", value_parser = value::count::<NonZeroU32>)]
    pub repeat: NonZeroU32,
    /// For each red test that passes alone, find the earlier test that breaks it
    #[arg(long)]
    pub bisect: bool,
    /// Stop at the one selected test's first line, and print the command that attaches gdb
    #[arg(long)]
    pub gdb: bool,
    /// Try a red test again on a fresh kernel; a pass then counts as flaky
    #[arg(long, value_name = "N", env = "KHARNESS_RETRIES", default_value = "0", help_heading = heading::FAILURES)]
    pub retries: u32,
    /// Stop at the first red test
    #[arg(long, help_heading = heading::FAILURES)]
    pub fail_fast: bool,
    /// Multiply every timeout, for a slow machine
    #[arg(long, value_name = "X", env = "KHARNESS_TIMEOUT_SCALE", default_value = "1", value_parser = value::factor, help_heading = heading::TIME)]
    pub timeout_scale: f64,
    /// Take a reset after the verdict for the kernel's way to exit
    #[arg(long, env = "KHARNESS_ALLOW_RESET", value_parser = FalseyValueParser::new(), help_heading = heading::FOREIGN)]
    pub allow_reset: bool,
}

impl RunPlan {
    /// The file that has the kernel's symbols.
    pub fn elf_path(&self) -> &Path {
        self.settings.elf.as_ref().unwrap_or(&self.image)
    }

    /// What every timeout is multiplied by.
    pub(super) fn timeout_scale(&self) -> f64 {
        match self.records_coverage {
            true => self.options.timeout_scale * super::coverage::SLOWDOWN,
            false => self.options.timeout_scale,
        }
    }

    /// The command that runs one test again on the same machine.
    pub(super) fn rerun_command(&self, test: &str, replay: Option<&Replay>) -> String {
        let program = std::env::args_os().next().unwrap_or("kharness".into());
        let start = [&*program, "run".as_ref(), self.image.as_os_str()];
        let mut words = Vec::from(start.map(|word| word.to_string_lossy().into_owned()));
        words.extend(match replay {
            Some(replay) => ["--replay".into(), replay.to_string()],
            None => ["--exact".into(), test.into()],
        });
        let runs_ignored = self.selection.runs_ignored();
        words.extend(runs_ignored.then(|| "--include-ignored".into()));
        let mut kept = Vec::from_iter(self.given.iter().filter(|given| match &*given.heading {
            heading::IMAGE | heading::QEMU | heading::DEVICE | heading::TIME => true,
            _ => given.id == "repeat" && replay.is_none(),
        }));
        kept.sort_by_key(|given| given.id == "qemu_args");
        shell::join(words.iter().chain(kept.iter().flat_map(|g| &g.words)))
    }
}
