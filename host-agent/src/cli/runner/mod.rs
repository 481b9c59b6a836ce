//! `kharness runner`: what cargo and nextest start in place of a program that they built.

mod cargo_run;
pub mod programs;
mod report_names;

use std::path::Path;

use clap::{ArgMatches, Command, FromArgMatches};

use super::libtest::{LibtestArgs, Listed};
use super::reports::Reports;
use super::run;
use crate::error::{Error, Result, exit};
use crate::image::{Image, Kernel, cargo};
use crate::outcome::Update;
use crate::run::Selection;

const NO_TESTS: &str = "set `test = false` in Cargo.toml for a target that has no tests";

/// The flags of `kharness run`, and those of libtest. The ones that select tests are in both.
pub struct Args {
    run: run::Args,
    libtest: LibtestArgs,
    order: Order,
}

/// Libtest's ways to ask for `--shuffle`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct Order {
    /// The same as --shuffle=SEED
    #[arg(long, value_name = "SEED", env = "RUST_TEST_SHUFFLE_SEED")]
    shuffle_seed: Option<u64>,
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        let command = run::Args::augment_args(command);
        let libtest = Order::augment_args(LibtestArgs::augment_args(Command::new("libtest")));
        let is_new = |new: &&clap::Arg| command.get_arguments().all(|a| a.get_id() != new.get_id());
        let further = Vec::from_iter(libtest.get_arguments().filter(is_new).cloned());
        // An editor adds its own flags to the user's.
        command.args(further).args_override_self(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            run: run::Args::new(matches),
            libtest: LibtestArgs::from_arg_matches(matches)?,
            order: Order::from_arg_matches(matches)?,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|args| *self = args)
    }
}

impl Args {
    /// Sets the flags of `kharness run` that mean the same as libtest's.
    fn resolve(self) -> (run::Args, LibtestArgs) {
        let (mut run, libtest) = (self.run, self.libtest);
        libtest.apply_colour();
        libtest.apply_to(&mut run.report);
        run.selection.exclude_should_panic = libtest.exclude_should_panic;
        run.options.most_jobs = libtest.test_threads;
        let by_variable = std::env::var_os("RUST_TEST_SHUFFLE").is_some_and(|value| value != "0");
        let seed = run.options.shuffle.flatten().or(self.order.shuffle_seed);
        if by_variable || seed.is_some() || run.options.shuffle.is_some() {
            // The first event names the seed, so it is drawn here.
            run.options.shuffle = Some(seed.or_else(|| Some(fastrand::u32(..).into())));
        }
        (run, libtest)
    }
}

pub fn run(args: Args) -> Result<u8> {
    if args.run.print_qemu {
        return run::run(args.run);
    } else if !args.libtest.list && is_for_cargo_run(&args.run.image) {
        return cargo_run::boot(&args.run);
    }
    let (mut run, libtest) = args.resolve();
    if libtest.list && cargo::is_library_without_program(&run.image) {
        libtest.print_list(&[]);
        return Ok(exit::PASSED);
    } else if libtest.list {
        let image = Image::open(&run.image)?;
        libtest.print_list(&list(&run, &libtest, &kernel_of(&image)?)?);
        return Ok(exit::PASSED);
    }
    report_names::make_unique(&mut run);

    let mut reports = Reports::open(&run.report, &run.inputs())?;
    let ran = test(&run, &libtest, &mut reports);
    reports.end(ran)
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
    // With a filter, cargo builds a library's test program in spite of `test = false`.
    if !cargo::is_library_without_program(&args.image) {
        let image = Image::open(&args.image)?;
        let kernel = kernel_of(&image)?;
        reports.describe_program(kernel.tests.len(), args.options.shuffle.flatten());
        let chosen = Selection::new(&args.selection, &args.image)?.choose(&kernel);
        let wants_tests = !libtest.wants_only_benchmarks();
        // The run itself explains a selection that is wrong.
        if wants_tests && !chosen.is_ok_and(|tests| tests.is_empty()) {
            return run::run_plan(args, args.plan(), reports).map(drop);
        }
        check_idle_program(args, libtest, &kernel, reports)?;
    }
    reports.allow_empty();
    reports.update(Update::Planned(0));
    Ok(())
}

/// Refuses a program in which no test is selected because it has lost its tests.
fn check_idle_program(
    args: &run::Args,
    libtest: &LibtestArgs,
    kernel: &Kernel,
    reports: &mut Reports,
) -> Result<()> {
    if let Some(warning) = cargo::check_for_lost_tests(&args.image, kernel)? {
        reports.update(Update::Notice(warning));
    }
    let wants_all = !libtest.wants_only_benchmarks() && libtest.names.filters.is_empty();
    if wants_all && kernel.tests.is_empty() {
        return Err(Error::usage(
            format!("{} has no #[kharness::test]", args.image.display()),
            format!("declare the module that has the tests\n{NO_TESTS}"),
        ));
    }
    Ok(())
}

/// The tests that `--list` shows.
fn list<'a>(
    args: &run::Args,
    libtest: &LibtestArgs,
    kernel: &'a Kernel,
) -> Result<Vec<Listed<'a>>> {
    let warning = cargo::check_for_lost_tests(&args.image, kernel)?;
    warning
        .map(Update::Notice)
        .into_iter()
        .for_each(run::print_notice);
    // Nextest takes a test that skips at run time for a pass, so it is told of those that will.
    let skips_smp = is_under_nextest() && args.plan()?.settings.cpus == Some(1);
    let mut selection = Selection::new(&args.selection, &args.image)?;
    selection.only_ignored = false;
    let chosen = selection.shard_of(selection.choose(kernel)?);
    let tests = chosen.into_iter().map(|index| &kernel.tests[index]);
    let listed = tests.map(|test| Listed {
        name: &test.name,
        ignored: test
            .ignored()
            .or((skips_smp && test.requires("smp")).then_some("")),
        file: test.file,
        line: test.line,
    });
    let listed = listed.filter(|test| libtest.selects(test.name, test.ignored.is_some()));
    Ok(listed.collect())
}
