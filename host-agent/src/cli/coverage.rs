//! `kharness coverage`: makes the runs that the Kernel Test Coverage page compares, and writes it.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use clap::CommandFactory;

use super::run;
use crate::config::Source;
use crate::coverage::Coverage;
use crate::coverage::page::{self, Runs, TestCounts};
use crate::error::{Error, Result};
use crate::image::{Image, Test};
use crate::os::Cancel;
use crate::policy;
use crate::run::RunPlan;

const PAGE: &str = "kernel-test-coverage.md";
const LCOV: &str = "lcov.info";

/// Writes the Kernel Test Coverage page: tests, checks and lines reached, by category and file
#[derive(clap::Args)]
pub struct Args {
    /// The kernel's test image
    image: PathBuf,
    /// The folder of the kernel's source
    source: PathBuf,
    /// The folder for the page and for lcov.info
    #[arg(long, value_name = "DIR", default_value = "target/coverage")]
    out: PathBuf,
    /// Further flags for each `kharness run`
    #[arg(last = true, value_name = "RUN_FLAG")]
    run_flags: Vec<OsString>,
}

/// Writes both files. The exit code is that of the run of all tests.
pub fn run(args: Args) -> Result<u8> {
    let unwritable = |error| {
        let cause = format!("cannot write into {}: {error}", args.out.display());
        Error::usage(cause, "give --out a folder that you may write to")
    };
    for stale in [PAGE, LCOV] {
        _ = fs::remove_file(args.out.join(stale));
    }
    let image = Image::open(&args.image)?;
    let kernel = image
        .kernel(None)?
        .ok_or_else(|| image.not_ours("its tests cannot be counted"))?;
    let root = args.source.canonicalize().unwrap_or(args.source.clone());
    let counts = TestCounts::new(
        &kernel.tests,
        &policy::read_sources(std::slice::from_ref(&root))?,
    );
    fs::create_dir_all(&args.out).map_err(unwritable)?;

    let (code, plan, everything) = run_all_tests(&args)?;
    let everything = everything.only(|file| file.starts_with(&root));
    if everything.lines() == 0 {
        return Err(Error::usage(
            format!("no code in the image comes from {}", root.display()),
            "name the folder that the image was built from",
        ));
    }
    let kernel_lines = |coverage: Coverage| coverage.only(|file| counts.is_kernel(file));
    let cancel = Cancel::default();
    let part = |is_taken: &dyn Fn(&Test) -> bool| {
        let tests = kernel.tests.iter().filter(|test| is_taken(test));
        let plan = RunPlan {
            only: Some(tests.map(|test| test.name.clone()).collect()),
            ..plan.clone()
        };
        let coverage = crate::run::run(&plan, &cancel, &mut drop)?.unwrap_or_default();
        Ok(kernel_lines(coverage.only(|file| file.starts_with(&root))))
    };
    let categories = counts.categories().into_iter();
    let runs = Runs {
        whole: kernel_lines(everything.clone()),
        without_sweeps: part(&|test| !counts.sweeping_tests.contains(&test.name))?,
        categories: categories
            .map(|name| Ok((name.into(), part(&|test| test.category == name)?)))
            .collect::<Result<_>>()?,
    };
    if cancel.is_cancelled() {
        let cause = "interrupted before all runs were recorded";
        return Err(Error::cannot_run(cause, "run it again"));
    }
    let page = args.out.join(PAGE);
    fs::write(args.out.join(LCOV), everything.to_string()).map_err(unwritable)?;
    fs::write(&page, page::markdown(&counts, &runs, &root)).map_err(unwritable)?;
    super::print_lines([
        page::headline(&counts, &runs),
        format!("wrote {}", page.display()),
    ])?;
    Ok(code)
}

/// Makes the one run that is shown and reported. Gives its exit code, its plan and its coverage.
fn run_all_tests(args: &Args) -> Result<(u8, RunPlan, Coverage)> {
    let start = ["kharness run".into(), args.image.clone().into()];
    let command = super::subcommands::without_empty_variables(run::Args::command());
    let matches = command.get_matches_from(start.iter().chain(&args.run_flags));
    let mut flags = run::Args::new(&matches);
    if flags.print_qemu {
        let cause = "--print-qemu cannot work: coverage needs the tests to run";
        return Err(Error::usage(cause, "give it to `kharness run`"));
    }
    flags.report.quiet = true;
    let mut plan = flags.plan()?;
    plan.records_coverage = true;
    // The page is about every category, whichever one the rest of a CI job is about.
    if !(plan.given.iter()).any(|given| given.id == "category" && given.source == Source::Flag) {
        plan.selection.category.clear();
    }
    let (mut reports, mut coverage) = (run::open_reports(&flags)?, None);
    let ran = run::run_plan(&flags, Ok(plan.clone()), &mut reports);
    let code = reports.end(ran.map(|recorded| coverage = recorded))?;
    Ok((code, plan, coverage.unwrap_or_default()))
}
