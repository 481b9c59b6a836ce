//! `kharness runner`: what cargo and nextest start in place of a program that they built.

mod plain;
mod report_names;

use std::path::Path;

use clap::{ArgMatches, Command, FromArgMatches};

use super::libtest::{Format, LibtestArgs};
use super::reports::Reports;
use super::run;
use super::terminal::Style;
use crate::error::{Error, Result, exit};
use crate::image::{Image, Kernel, cargo};
use crate::outcome::Update;
use crate::run::Selection;

const NO_TESTS: &str = "set `test = false` in Cargo.toml for a target that has no tests";

/// The flags of `kharness run`, and those of libtest. The ones that select tests are in both.
pub struct Args {
    run: run::Args,
    libtest: LibtestArgs,
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        let command = run::Args::augment_args(command);
        let libtest = LibtestArgs::augment_args(Command::new("libtest"));
        let is_new = |new: &&clap::Arg| command.get_arguments().all(|a| a.get_id() != new.get_id());
        let further = Vec::from_iter(libtest.get_arguments().filter(is_new).cloned());
        command.args(further)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            run: run::Args::from_arg_matches(matches)?,
            libtest: LibtestArgs::from_arg_matches(matches)?,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|args| *self = args)
    }
}

pub fn run(Args { mut run, libtest }: Args) -> Result<u8> {
    libtest.apply_colour();
    if run.print_qemu {
        return run::run(run);
    } else if libtest.list {
        return list(&run, &libtest);
    } else if is_for_cargo_run(&run.image) {
        return plain::boot(&run);
    }
    let wants_output = std::env::var_os("RUST_TEST_NOCAPTURE").is_some_and(|value| value != "0");
    run.report.nocapture |= libtest.show_output || wants_output;
    run.report.quiet |= libtest.format == Format::Terse;
    run.options.most_jobs = libtest.test_threads;
    report_names::keep_apart(&mut run);

    let mut reports = Reports::open(&run.report, &run.inputs())?;
    reports.set_style(Style::Libtest);
    match test(&run, &libtest, &mut reports) {
        Ok(()) => reports.finish(),
        Err(error) => Err(reports.abort(error)),
    }
}

/// Whether this is a kernel with no tests that `cargo run` has built. Only its name tells it
/// from a test program that lacks the harness by mistake, which must not pass.
fn is_for_cargo_run(path: &Path) -> bool {
    let is_doctest = path.ends_with("rust_out");
    let lacks_harness = |image: Image| matches!(image.kernel(None), Ok(None));
    cargo::build_hash(path).is_none() && !is_doctest && Image::open(path).is_ok_and(lacks_harness)
}

fn is_under_nextest() -> bool {
    std::env::var_os("NEXTEST").is_some()
}

fn kernel_of(image: &Image) -> Result<Kernel<'_>> {
    image.kernel(None)?.ok_or_else(|| {
        let mut help = format!(
            "turn on kharness's feature `enabled` under [dev-dependencies], and call `kharness::run` when `kharness::ENABLED`\n{NO_TESTS}"
        );
        if std::env::var_os("RUSTFLAGS").is_some() {
            help.insert_str(0, "unset RUSTFLAGS: it replaces the flags in .cargo/config.toml, such as the linker script\n");
        }
        let cause = format!("{} holds no kharness kernel", image.path.display());
        Error::usage(cause, help)
    })
}

/// Runs the selected tests. Cargo gives one filter to every program, so selecting none is a pass.
fn test(args: &run::Args, libtest: &LibtestArgs, reports: &mut Reports) -> Result<()> {
    let image = Image::open(&args.image)?;
    let kernel = kernel_of(&image)?;
    let selection = Selection::new(&args.selection, &args.image)?;
    let only_benchmarks = libtest.bench && !libtest.test;
    if !only_benchmarks && !selection.choose(&kernel)?.is_empty() {
        return run::run_plan(args, args.plan(), reports).map(drop);
    }
    cargo::refuse_dropped_tests(&args.image, &kernel)?;
    if kernel.tests.is_empty() && args.selection.names.filters.is_empty() && !only_benchmarks {
        return Err(Error::usage(
            format!("{} has no #[kharness::test]", args.image.display()),
            format!(
                "declare the module that has the tests; a plain #[test] never runs in a kernel\n{NO_TESTS}"
            ),
        ));
    }
    reports.allow_empty();
    reports.update(Update::Planned(0));
    Ok(())
}

fn list(args: &run::Args, libtest: &LibtestArgs) -> Result<u8> {
    let image = Image::open(&args.image)?;
    let kernel = kernel_of(&image)?;
    cargo::refuse_dropped_tests(&args.image, &kernel)?;
    // Nextest takes a test that skips at run time for a pass, so it is told of those that will.
    let skips_smp = is_under_nextest() && args.plan()?.settings.cpus == Some(1);
    let mut selection = Selection::new(&args.selection, &args.image)?;
    selection.only_ignored = false;
    let chosen = selection.shard_of(selection.choose(&kernel)?);
    let tests = chosen.into_iter().map(|index| &kernel.tests[index]);
    let listed = tests.filter(|test| {
        let is_ignored = test.ignored().is_some() || skips_smp && test.requires("smp");
        libtest.selects(&test.name, is_ignored)
    });
    libtest.print_list(listed.map(|test| &*test.name));
    Ok(exit::PASSED)
}
