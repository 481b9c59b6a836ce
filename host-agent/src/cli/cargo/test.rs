//! `cargo kharness test`: builds the test programs, and runs them all for one report.
//!
//! Cargo does not start them, so what its settings hold for a runner is passed on here.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use cargo_config2::{Config, de};

use super::arguments::CargoArguments;
use super::build::{Built, build};
use crate::cli::print_lines;
use crate::cli::runner::programs::{self, Program};
use crate::error::{Error, Result, exit};

/// Builds the tests with every detector on, and runs them
#[derive(clap::Args)]
#[command(
    override_usage = "cargo kharness test [CARGO_ARG]... [-- RUNNER_ARG...]",
    after_help = "After `--` come libtest's arguments and those of `kharness run`: see `cargo kharness test -- --help`"
)]
pub struct Args {
    /// Any argument of `cargo test`. With --no-run, the path of each image is printed
    #[arg(value_name = "CARGO_ARG", allow_hyphen_values = true)]
    _words: Vec<OsString>,
}

pub fn run(_: Args) -> Result<u8> {
    // Clap drops a `--` that comes first, so the words are read as they were typed.
    let mut words = env::args_os().skip_while(|word| word != "test").skip(1);
    let cargo = CargoArguments::sort(words.by_ref().take_while(|word| word != "--").collect())?;
    let given = Vec::from_iter(cargo.runner.iter().cloned().chain(words));
    // A wrong argument is refused before the build.
    programs::check_arguments(&given);
    let prepare = || {
        let config = Config::load().map_err(unreadable)?;
        let built = build(&cargo, config.build.rustc_wrapper.as_deref())?;
        set_variables(&config);
        let program = |built: Built| {
            let arguments = joined(runner_arguments(&config, &built.triple)?, &given);
            let (name, image, package) = (built.name, built.image, built.package);
            Ok(Program {
                name,
                image,
                package,
                arguments,
            })
        };
        built.into_iter().map(program).collect::<Result<Vec<_>>>()
    };
    match prepare() {
        Ok(built) if cargo.no_run => {
            let paths = built.iter().map(|it| it.image.to_string_lossy());
            let is_json = cargo.message_formats.iter().any(|f| f.starts_with("json"));
            print_lines(paths.filter(|_| !is_json)).map(|()| exit::PASSED)
        }
        Ok(built) => programs::run(&built),
        Err(error) if cargo.no_run => Err(error),
        Err(error) => Err(programs::abort(&given, error)),
    }
}

fn unreadable(error: cargo_config2::Error) -> Error {
    let source = std::error::Error::source(&error).map(ToString::to_string);
    let cause = format!("cannot read cargo's settings: {error}");
    Error::usage(cause, "check .cargo/config.toml").with_detail(&source.unwrap_or_default())
}

/// Sets the variables of cargo's `[env]`, such as `KHARNESS_TIMEOUT`.
fn set_variables(config: &Config) {
    for (name, setting) in &config.env {
        let is_valid = !name.is_empty() && !name.contains('=');
        if is_valid && (setting.force || env::var_os(name).is_none()) {
            // SAFETY: no other thread has been started.
            unsafe { env::set_var(name, &setting.value) };
        }
    }
}

/// The flags in a `runner = "kharness runner FLAG..."` of cargo's settings.
fn runner_arguments(config: &Config, triple: &str) -> Result<Vec<OsString>> {
    // Choosing a target's runner may start rustc, so it is done only if some runner has flags.
    let targets = de::Config::load().map_err(unreadable)?.target.into_values();
    let mut runners = targets.filter_map(|target| target.runner);
    let is_runner = |name: OsString| name.to_string_lossy().ends_with("_RUNNER");
    if !runners.any(|runner| runner.args.len() > 1 && runner.args[0].val == "runner")
        && !env::vars_os().any(|(name, _)| is_runner(name))
    {
        return Ok(Vec::new());
    }
    let mut targets = config.build.target.iter().flatten();
    let runner = match targets.find(|target| target.triple() == triple) {
        Some(target) => config.runner(target),
        None => config.runner(triple),
    };
    let is_ours = |path: &Path| path.ends_with("kharness");
    let runner = runner.map_err(unreadable)?.filter(|it| is_ours(&it.path));
    Ok(runner.into_iter().flat_map(|it| it.args).skip(1).collect())
}

/// Both lists of the runner's arguments. QEMU's, which follow a `--`, stay last.
fn joined(configured: Vec<OsString>, given: &[OsString]) -> Vec<OsString> {
    let [first, second] = [&configured[..], given].map(|words| {
        let end = words.iter().position(|word| word == "--");
        end.map_or((words, &[][..]), |end| (&words[..end], &words[end + 1..]))
    });
    [first.0, second.0, &["--".into()], first.1, second.1].concat()
}
