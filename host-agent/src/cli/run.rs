//! `kharness run`: turns the arguments into a plan, runs it, and reports on it.

use std::path::{Path, PathBuf};

use clap::{ArgMatches, Command, FromArgMatches};
use kharness_protocol::boot_conf;

use super::parse::ConsoleArgs;
use super::reports::{ReportArgs, Reports};
use crate::bazel;
use crate::config::{DeviceOptions, Given, SelectionOptions, Settings, heading};
use crate::coverage::Coverage;
use crate::error::{Error, Result, exit};
use crate::os::Cancel;
use crate::outcome::Update;
use crate::report::destination::Destination;
use crate::run::{self, RunOptions, RunPlan};

/// Boots an image, runs its tests and gives the verdict
#[derive(clap::Parser)]
pub struct Args {
    /// All that clap parsed, which says where each value came from.
    #[arg(skip)]
    matches: ArgMatches,
    /// The kernel's ELF file, or a disk image or ISO
    pub image: PathBuf,
    /// The settings [default: the nearest kharness.toml]
    #[arg(long, value_name = "FILE", env = "KHARNESS_CONFIG", help_heading = heading::IMAGE)]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub selection: SelectionOptions,
    #[command(flatten)]
    pub options: RunOptions,
    #[command(flatten, next_help_heading = heading::FOREIGN)]
    console: ConsoleArgs,
    #[command(flatten)]
    settings: Settings,
    /// Print a QEMU command that boots the image by itself, and run nothing
    #[arg(long, help_heading = heading::QEMU)]
    pub print_qemu: bool,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    pub report: ReportArgs,
    /// Write the lines that ran to this lcov file
    #[arg(long, value_name = "FILE", env = "KHARNESS_COVERAGE", help_heading = heading::OUTPUT)]
    pub coverage: Option<PathBuf>,
}

impl Args {
    /// Reads the arguments. Unlike clap's own constructor, it keeps `matches` for [`Self::plan`].
    pub fn new(matches: &ArgMatches) -> Self {
        let args = Self::from_arg_matches(matches).unwrap_or_else(|error| error.exit());
        let matches = matches.clone();
        Self { matches, ..args }
    }

    /// The files that the run reads, which no report may replace.
    pub fn inputs(&self) -> Vec<&Path> {
        let others = [&self.settings.elf, &self.config, &self.settings.boot_conf];
        let paths = others.into_iter().flatten().chain([&self.image]);
        paths.map(PathBuf::as_path).collect()
    }

    /// Reads `kharness.toml`, and lays the arguments over it.
    pub fn plan(&self) -> Result<RunPlan> {
        let file = Settings::load(self.config.as_deref(), Some(&self.image))?;
        let every_flag = <super::runner::Args as clap::Args>::augment_args(Command::new(""));
        // The agent chooses a native kernel's tests, so this key must reach the selection too.
        let (mut selection, mut keys) = (self.selection.clone(), self.settings.set.iter());
        let suite = keys.rfind(|(key, _)| key.eq_ignore_ascii_case(boot_conf::SUITE));
        selection
            .category
            .extend(suite.map(|(_, name)| name.clone()));
        Ok(RunPlan {
            given: Given::all(&every_flag, &self.matches, &file.keys),
            settings: file.overlaid(&self.matches),
            image: self.image.clone(),
            device: self.device.clone(),
            selection,
            only: None,
            options: self.options.clone(),
            console: self.console.options(),
            quiet: self.report.quiet,
            skips_are_red: self.report.deny_skips,
            records_coverage: self.coverage.is_some(),
        })
    }
}

pub fn run(args: Args) -> Result<u8> {
    if args.print_qemu {
        super::print_lines([run::qemu_command(&args.plan()?, &mut print_notice)?])?;
        return Ok(exit::PASSED);
    }
    let mut reports = open_reports(&args)?;
    let ran = run_plan(&args, args.plan(), &mut reports);
    reports.end(ran.map(drop))
}

/// The reports of `kharness run`, for which a whole run that only skips is wrong use.
pub fn open_reports(args: &Args) -> Result<Reports> {
    let mut reports = Reports::open(&args.report, &args.inputs())?;
    let shard = args.selection.shard;
    if shard.is_none_or(|shard| shard.count.get() == 1) && !bazel::is_running_us() {
        reports.refuse_all_skipped();
    }
    Ok(reports)
}

/// Runs `plan`, tells `reports`, and writes the lcov file that `args` ask for. An earlier run's
/// file is removed even if there is no plan.
pub fn run_plan(
    args: &Args,
    plan: Result<RunPlan>,
    reports: &mut Reports,
) -> Result<Option<Coverage>> {
    let lcov = LcovFile::open(args, reports)?;
    let coverage = run::run(&plan?, &Cancel::default(), &mut |u| reports.update(u))?;
    if let (Some(lcov), Some(coverage)) = (lcov, &coverage) {
        lcov.write(coverage)?;
    }
    Ok(coverage)
}

/// The file that `--coverage` names.
pub struct LcovFile(PathBuf, Destination);

impl LcovFile {
    /// Removes an earlier run's file, if `args` ask for one.
    pub fn open(args: &Args, reports: &Reports) -> Result<Option<Self>> {
        let Some(path) = &args.coverage else {
            return Ok(None);
        };
        let opened = Destination::open(path, &args.inputs());
        let (file, _) = opened.map_err(|error| Self::unwritable(path, &error))?;
        reports.refuse_duplicate(&file)?;
        Ok(Some(Self(path.clone(), file)))
    }

    pub fn write(self, coverage: &Coverage) -> Result<()> {
        let written = self.1.write(|out| write!(out, "{coverage}"));
        written.map_err(|error| Self::unwritable(&self.0, &error))
    }

    fn unwritable(path: &Path, error: &std::io::Error) -> Error {
        let cause = format!("cannot write {}: {error}", path.display());
        let help = "give --coverage a file in a folder that you may write to";
        Error::usage(cause, help)
    }
}

/// Takes the updates of a command that runs no test.
pub fn print_notice(update: Update) {
    if let Update::Notice(notice) = update {
        anstream::eprintln!("kharness: {}", crate::report::text::inline(&notice));
    }
}
