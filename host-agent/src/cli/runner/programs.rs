//! Runs several test programs, one after another, for one report and one exit code.

use std::collections::{BTreeSet, HashMap};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Command, FromArgMatches};

use super::{Args, check_idle_program, kernel_of, list};
use crate::cli::libtest::LibtestArgs;
use crate::cli::reports::Reports;
use crate::cli::run::{self, LcovFile};
use crate::cli::subcommands::without_empty_variables;
use crate::coverage::Coverage;
use crate::error::{Error, Result, exit};
use crate::image::{Image, Kernel};
use crate::os::{self, Cancel};
use crate::outcome::Update;
use crate::run::Selection;

/// A test program.
pub struct Program {
    /// The name of its target in `Cargo.toml`.
    pub name: String,
    pub image: PathBuf,
    /// The folder of its package, in which it runs.
    pub package: PathBuf,
    /// The arguments of `kharness runner` that follow the image.
    pub arguments: Vec<OsString>,
}

/// A program's share of the run.
struct Part<'a> {
    program: &'a Program,
    kernel: Kernel<'a>,
    args: run::Args,
    /// False if it has none of the categories that were named, or not the test to replay.
    is_wanted: bool,
}

/// Ends the process on a wrong argument, or after `--help`.
fn parse(image: &Path, arguments: &[OsString]) -> Args {
    let command = <Args as clap::Args>::augment_args(Command::new("kharness"));
    let command = without_empty_variables(command)
        .override_usage(
            "cargo kharness test [CARGO_ARG]... -- [OPTIONS] [FILTER]... [-- QEMU_ARG...]",
        )
        .mut_args(|arg| match arg.get_id() == "image" {
            true => arg.hide(true),
            false => arg,
        });
    let start = ["kharness".into(), OsString::from(image)];
    let matches = command.get_matches_from(start.iter().chain(arguments));
    Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// Ends the process unless `kharness runner` takes these arguments.
pub fn check_arguments(arguments: &[OsString]) {
    parse(Path::new("image"), arguments);
}

/// Leaves red reports that name `error`, so that an earlier run's do not stand for this one.
pub fn abort(arguments: &[OsString], error: Error) -> Error {
    let (args, _) = parse(Path::new("image"), arguments).resolve();
    match Reports::open(&args.report, &args.inputs()) {
        Ok(reports) => {
            _ = LcovFile::open(&args, &reports);
            reports.abort(error)
        }
        Err(_) => error,
    }
}

/// Runs or lists the tests of `programs`, of which there is at least one.
pub fn run(programs: &[Program]) -> Result<u8> {
    let (args, libtest) = parse(&programs[0].image, &programs[0].arguments).resolve();
    let open = || Result::<Vec<_>>::from_iter(programs.iter().map(|it| Image::open(&it.image)));
    if libtest.list || args.print_qemu {
        return describe(&divide(programs, &open()?, &args)?, &libtest);
    }
    let mut reports = run::open_reports(&args)?;
    let ran = LcovFile::open(&args, &reports).and_then(|lcov| {
        let coverage = test(&divide(programs, &open()?, &args)?, &libtest, &mut reports)?;
        lcov.map_or(Ok(()), |lcov| lcov.write(&coverage))
    });
    reports.end(ran)
}

/// Gives each program the categories that it has. One that none has is left for each to refuse.
fn divide<'a>(
    programs: &'a [Program],
    images: &'a [Image],
    first: &run::Args,
) -> Result<Vec<Part<'a>>> {
    let kernels = Result::<Vec<_>>::from_iter(images.iter().map(kernel_of))?;
    let has = |kernel: &Kernel, category: &str| {
        let mut tests = kernel.tests.iter();
        tests.any(|test| test.category.eq_ignore_ascii_case(category))
    };
    let named = first.selection.categories();
    let is_known = |category: &&String| kernels.iter().any(|kernel| has(kernel, category));
    let known = BTreeSet::from_iter(named.iter().filter(is_known));
    let replay = first.options.replay.as_ref();
    let replayed = replay.and_then(|it| kernels.iter().position(|k| it.check(k).is_ok()));

    let part = |(index, (program, kernel)): (usize, (&'a Program, Kernel<'a>))| {
        let (mut args, _) = parse(&program.image, &program.arguments).resolve();
        args.options.shuffle = first.options.shuffle;
        let is_its = |category: &&String| has(&kernel, category) || !known.contains(category);
        args.selection.category = named.iter().filter(is_its).cloned().collect();
        let is_wanted = (named.is_empty() || !args.selection.category.is_empty())
            && replayed.is_none_or(|replayed| replayed == index);
        Part {
            program,
            kernel,
            args,
            is_wanted,
        }
    };
    Ok(programs.iter().zip(kernels).enumerate().map(part).collect())
}

impl Part<'_> {
    /// Sets the folder and the variable that cargo gives a runner, by which it finds its settings.
    fn enter(&self) -> Result<()> {
        let package = &self.program.package;
        // SAFETY: the only other threads print and keep time, and call no C code that reads a variable.
        unsafe { env::set_var("CARGO_MANIFEST_DIR", package) };
        env::set_current_dir(package).map_err(|error| {
            let cause = format!("cannot enter {}: {error}", package.display());
            Error::cannot_run(cause, "run it again")
        })
    }

    /// The number of its tests that are selected, and the number of those in this shard.
    fn count(&self, libtest: &LibtestArgs) -> Result<(usize, usize)> {
        if !self.is_wanted || libtest.wants_only_benchmarks() {
            return Ok((0, 0));
        }
        let selection = Selection::new(&self.args.selection, &self.args.image)?;
        let mut chosen = selection.choose(&self.kernel)?;
        if let Some(replay) = &self.args.options.replay {
            replay.check(&self.kernel)?;
            chosen.retain(|&test| self.kernel.tests[test].name == replay.test);
        }
        Ok((chosen.len(), selection.shard_of(chosen).len()))
    }
}

/// Answers `--list` or `--print-qemu`.
fn describe(parts: &[Part], libtest: &LibtestArgs) -> Result<u8> {
    let mut listed = Vec::new();
    for part in parts.iter().filter(|part| part.is_wanted) {
        part.enter()?;
        if libtest.list {
            listed.extend(list(&part.args, libtest, &part.kernel)?);
        } else {
            let command = crate::run::qemu_command(&part.args.plan()?, &mut run::print_notice)?;
            crate::cli::print_lines([command])?;
        }
    }
    if libtest.list {
        libtest.print_list(&listed);
    }
    Ok(exit::PASSED)
}

fn test(parts: &[Part], libtest: &LibtestArgs, reports: &mut Reports) -> Result<Coverage> {
    let (mut selected, mut planned, mut running) = (0, 0, Vec::new());
    for part in parts {
        part.enter()?;
        let (chosen, in_shard) = part.count(libtest)?;
        (selected, planned) = (selected + chosen, planned + in_shard);
        match in_shard {
            0 => check_idle_program(&part.args, libtest, &part.kernel, reports)?,
            _ => running.push(part),
        }
    }
    let all = parts.iter().map(|part| part.kernel.tests.len()).sum();
    if selected == 0 {
        return Err(Error::usage(
            format!("none of the {all} tests is selected"),
            "`cargo kharness test -- --list` shows the tests",
        ));
    } else if planned == 0 {
        reports.allow_empty();
    }
    reports.describe_program(all, parts[0].args.options.shuffle.flatten());
    reports.update(Update::Planned(planned));

    let mut programs_with = HashMap::<&str, usize>::new();
    for test in running.iter().flat_map(|part| &part.kernel.tests) {
        *programs_with.entry(&test.name).or_default() += 1;
    }
    let (mut coverage, mut has_failed) = (Coverage::default(), false);
    for part in &running {
        if os::interrupted() || has_failed && part.args.options.fail_fast {
            break;
        } else if running.len() > 1 {
            reports.update(Update::Notice(format!("in {}:", part.program.name)));
        }
        let tell_apart = |name: &mut String| {
            if programs_with.get(&**name).is_some_and(|&count| count > 1) {
                name.extend([" (", &part.program.name, ")"]);
            }
        };
        let mut forward = |mut update| {
            match &mut update {
                Update::Planned(_) => return,
                Update::Running(name) => tell_apart(name),
                Update::Finished(outcome) => {
                    has_failed |= outcome.status.is_red();
                    tell_apart(&mut outcome.name);
                }
                _ => {}
            }
            reports.update(update);
        };
        part.enter()?;
        let lines = crate::run::run(&part.args.plan()?, &Cancel::default(), &mut forward)?;
        coverage.merge(lines.unwrap_or_default());
    }
    Ok(coverage)
}
