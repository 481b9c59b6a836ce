//! The command line of a program that holds system tests.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use super::libtest::{LibtestArgs, Listed};
use super::reports::{ReportArgs, Reports};
use super::target_flags::{Chosen, TargetArgs};
use crate::backends::Launcher;
use crate::config::{Given, heading};
use crate::error::{Error, Result, exit};
use crate::os;
use crate::outcome::Update;
use crate::system::runner::{Runner, missing_capabilities};
use crate::system::{Plugin, Suite, Test};

/// Runs system tests on a target
#[derive(clap::Parser)]
#[command(after_help = super::EXIT_CODES, args_override_self = true)]
struct Args {
    /// Let all tests share one target
    #[arg(long, env = "KHARNESS_KEEP_TARGET", value_parser = FalseyValueParser::new())]
    keep_target: bool,
    /// Turn a plugin on. `log` puts the target's log into each test's report
    #[arg(
        long = "plugin",
        value_name = "NAME",
        env = "KHARNESS_PLUGINS",
        value_delimiter = ','
    )]
    plugins: Vec<String>,
    /// How long each test may take
    #[arg(long, value_name = "SECONDS", env = "KHARNESS_TIMEOUT", default_value = "300", value_parser = crate::config::value::seconds)]
    timeout: Duration,
    /// Start no test after one has failed
    #[arg(long)]
    fail_fast: bool,
    #[command(flatten)]
    libtest: LibtestArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    reports: ReportArgs,
}

impl Suite {
    /// Does what the program's arguments say. Return this from `main`.
    #[must_use = "the exit code is the verdict"]
    pub fn main(self) -> ExitCode {
        let targets = self.targets.iter().map(|target| target.add_flags);
        let extensions = targets.chain(self.plugins.iter().map(|plugin| plugin.add_flags));
        let command = Args::command().next_help_heading("This program's targets and plugins");
        let about = command.get_about().cloned().unwrap_or_default();
        let mut command = extensions.fold(command, |command, add_flags| add_flags(command));
        command = command.about(about).long_about(None);
        let flags = command.get_matches_mut();
        let args = Args::from_arg_matches(&flags).unwrap_or_else(|misuse| misuse.exit());
        let code = self.run(args, &flags, Given::all(&command, &flags, &[]));
        let code = code.unwrap_or_else(|error| {
            super::print_error(&error);
            error.exit_code()
        });
        if code != exit::PASSED {
            // A `main` that drops our result must not turn the run green.
            _ = std::io::Write::flush(&mut std::io::stdout());
            match os::attempt_to_end() {
                Some(_) => os::exit_at_once(code),
                None => std::process::exit(code.into()),
            }
        }
        ExitCode::SUCCESS
    }

    fn run(&self, mut args: Args, flags: &ArgMatches, given: Vec<Given>) -> Result<u8> {
        args.libtest.apply_colour();
        let chosen = args.target.choose(&given);
        let rerun = rerun_command(given);
        if args.libtest.list {
            self.check_names()?;
            // With no target, the run will say so.
            let launcher = chosen.and_then(|chosen| self.launcher(&chosen, flags)).ok();
            let tests = self.select(&args, launcher.as_deref());
            let listed = tests.iter().map(|test| Listed {
                name: &test.name,
                ignored: test.ignored.as_deref(),
                file: &test.place.file,
                line: test.place.line,
            });
            args.libtest.print_list(&Vec::from_iter(listed));
            return Ok(exit::PASSED);
        }
        args.libtest.apply_to(&mut args.reports);
        let inputs = chosen.as_ref().map(Chosen::inputs).unwrap_or_default();
        let inputs: Vec<_> = inputs.iter().map(PathBuf::as_path).collect();
        let mut reports = Reports::open(&args.reports, &inputs)?;
        reports.describe_program(self.tests.len(), None);
        if !self.tests.is_empty() {
            reports.allow_empty();
        }
        let ran = chosen.and_then(|chosen| {
            let ran = self.run_on(&chosen, &args, flags, rerun, &mut |u| reports.update(u));
            ran.map_err(|error| chosen.secrets.mask_error(error))
        });
        match ran {
            Ok(()) => reports.finish(),
            Err(error) => Err(reports.abort(error)),
        }
    }

    fn run_on(
        &self,
        chosen: &Chosen,
        args: &Args,
        flags: &ArgMatches,
        rerun: Vec<String>,
        updates: &mut dyn FnMut(Update),
    ) -> Result<()> {
        self.check_names()?;
        let bazel = crate::bazel::Selection::from_environment()?;
        // One filter goes to every test program, and may be none of this one's business.
        let is_wanted =
            |test: &Test| args.libtest.selects(&test.name, true) && bazel.admits(&test.name);
        if !self.tests.iter().any(is_wanted) {
            return Ok(());
        }
        let launcher = self.launcher(chosen, flags)?;
        let mut tests = self.select(args, Some(&*launcher));
        tests.retain(|test| is_wanted(test));
        let listed = if args.plugins.is_empty() {
            &chosen.options.plugins
        } else {
            &args.plugins
        };
        let runner = Runner {
            launcher,
            plugins: self.make_plugins(listed, flags)?,
            secrets: &chosen.secrets,
            keep_target: args.keep_target,
            runs_ignored: args.libtest.runs_ignored(),
            fail_fast: args.fail_fast,
            timeout: args.timeout,
            boot_timeout: chosen.boot_timeout,
            rerun,
        };
        runner.run(&tests, updates)
    }

    /// Nextest shows a test that skips as passed, so one that will skip counts as ignored.
    fn select(&self, args: &Args, launcher: Option<&dyn Launcher>) -> Vec<&Test> {
        let will_skip = |test: &Test| {
            test.ignored.is_some()
                || launcher.is_some_and(|on| missing_capabilities(test, on).is_some())
        };
        let tests = self.tests.iter();
        tests
            .filter(|test| args.libtest.selects(&test.name, will_skip(test)))
            .collect()
    }

    fn launcher(&self, chosen: &Chosen, flags: &ArgMatches) -> Result<Box<dyn Launcher>> {
        let kind = chosen.options.kind.as_deref().unwrap_or_default();
        match self
            .targets
            .iter()
            .find(|target| target.name.eq_ignore_ascii_case(kind))
        {
            Some(target) => (target.make)(flags).map_err(misuse),
            None => chosen.launcher(&Vec::from_iter(self.targets.iter().map(|t| t.name))),
        }
    }

    fn make_plugins(
        &self,
        listed: &[String],
        flags: &ArgMatches,
    ) -> Result<Vec<(&'static str, Box<dyn Plugin>)>> {
        let mut plugins = Vec::new();
        for name in listed
            .iter()
            .map(|name| name.trim())
            .filter(|name| !name.is_empty())
        {
            let Some(plugin) = self
                .plugins
                .iter()
                .find(|p| p.name.eq_ignore_ascii_case(name))
            else {
                let known = Vec::from_iter(self.plugins.iter().map(|plugin| plugin.name));
                let help = format!(
                    "use one of {}, or add it with `Suite::plugin`",
                    known.join(", ")
                );
                return Err(Error::usage(
                    format!("there is no plugin called `{name}`"),
                    help,
                ));
            };
            if plugins.iter().all(|(made, _)| *made != plugin.name) {
                plugins.push((plugin.name, (plugin.make)(flags).map_err(misuse)?));
            }
        }
        Ok(plugins)
    }
}

fn misuse(error: clap::Error) -> Error {
    Error::usage(error.to_string().trim_end(), "see --help")
}

/// This program, with the flags and variables that say where and how a test runs.
fn rerun_command(mut given: Vec<Given>) -> Vec<String> {
    let program = std::env::current_exe().unwrap_or_default();
    let mut words = vec![program.to_string_lossy().into_owned()];
    given.retain(|given| ![heading::OUTPUT, heading::LIBTEST].contains(&&*given.heading));
    words.extend(given.into_iter().flat_map(|given| given.words));
    words.extend(["--include-ignored", "--exact"].map(String::from));
    words
}
