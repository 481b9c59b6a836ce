//! The arguments that `cargo test`, nextest and editors hand to a test program.
//!
//! *Libtest* is Rust's own test harness, which defines them.

pub mod json;
pub mod results;

use std::io::{self, Write};
use std::path::PathBuf;

use super::reports::ReportArgs;
use crate::config::{NameFilter, heading};
use crate::report::verdict::count_of;

/// Libtest's arguments, but for those that [`ReportArgs`] has and those that only a kernel's run has.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = heading::LIBTEST, about = None, long_about = None)]
pub struct LibtestArgs {
    /// Which names are taken.
    #[command(flatten)]
    pub names: NameFilter,
    /// Run only the ignored tests
    #[arg(long, conflicts_with = "include_ignored")]
    pub ignored: bool,
    /// Run the ignored tests too
    #[arg(long)]
    pub include_ignored: bool,
    /// Leave out the tests that have #[should_panic]
    #[arg(long)]
    pub exclude_should_panic: bool,
    /// List the tests and run none
    #[arg(long)]
    pub list: bool,
    /// How to list and show the tests
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Show what passing tests print too
    #[arg(long)]
    pub show_output: bool,
    /// Show each test's time
    #[arg(long)]
    pub report_time: bool,
    /// Fail a test that passes the limit in RUST_TEST_TIME_UNIT or RUST_TEST_TIME_INTEGRATION
    #[arg(long)]
    pub ensure_time: bool,
    /// Write a line for each result to this file
    #[arg(long, value_name = "FILE")]
    pub logfile: Option<PathBuf>,
    /// When to use colour
    #[arg(long, value_name = "WHEN")]
    pub color: Option<clap::ColorChoice>,
    /// The most tests to run at once
    #[arg(long, value_name = "N", env = "RUST_TEST_THREADS")]
    pub test_threads: Option<std::num::NonZeroUsize>,
    /// What `cargo bench` passes. There are no benchmarks
    #[arg(long, hide = true)]
    pub bench: bool,
    /// Undoes --bench
    #[arg(long, hide = true)]
    pub test: bool,
    /// Libtest wants this before its newer arguments, which always work here
    #[arg(short = 'Z', hide = true, value_parser = ["unstable-options"])]
    pub unstable: Option<String>,
    /// No test ever gets a process of its own
    #[arg(long, hide = true)]
    pub force_run_in_process: bool,
}

/// Libtest's `--format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A line for each test.
    #[default]
    Pretty,
    /// As little as can be.
    Terse,
    /// A line of JSON for each event.
    Json,
    /// A JUnit XML report.
    Junit,
}

/// A test, as `--list` shows it.
pub struct Listed<'a> {
    /// Its name.
    pub name: &'a str,
    /// Why it is ignored, if it is.
    pub ignored: Option<&'a str>,
    /// Its source file.
    pub file: &'a str,
    /// Its source line.
    pub line: u32,
}

impl LibtestArgs {
    /// Whether the test is listed or reported, be it as ignored.
    pub fn selects(&self, name: &str, is_ignored: bool) -> bool {
        self.names.admits(name) && (is_ignored || !self.ignored) && !self.wants_only_benchmarks()
    }

    /// Whether no test is to run, as under `cargo bench`.
    pub fn wants_only_benchmarks(&self) -> bool {
        self.bench && !self.test
    }

    /// Whether a selected test runs although it is ignored.
    pub fn runs_ignored(&self) -> bool {
        self.ignored || self.include_ignored
    }

    /// Makes `--color` hold for all later output.
    pub fn apply_colour(&self) {
        match self.color {
            Some(clap::ColorChoice::Always) => anstream::ColorChoice::Always.write_global(),
            Some(clap::ColorChoice::Never) => anstream::ColorChoice::Never.write_global(),
            Some(clap::ColorChoice::Auto) | None => {}
        }
    }

    /// Sets the flags of ours that mean the same as one of these.
    pub fn apply_to(&self, report: &mut ReportArgs) {
        let by_variable = std::env::var_os("RUST_TEST_NOCAPTURE").is_some_and(|value| value != "0");
        // An event holds its own test's output.
        report.nocapture |= by_variable || self.show_output && self.format != Format::Json;
        report.quiet |= self.format == Format::Terse;
        report.libtest = Some(self.clone());
    }

    /// Prints the answer to `--list`.
    pub fn print_list(&self, tests: &[Listed]) {
        let mut list: String = tests.iter().flat_map(|t| [t.name, ": test\n"]).collect();
        match self.format {
            Format::Pretty => {
                list += &format!("\n{}, 0 benchmarks\n", count_of(tests.len() as u64))
            }
            Format::Json => list = json::discovery(tests),
            Format::Terse | Format::Junit => {}
        }
        // A reader such as `head` may leave early.
        let _ = io::stdout().write_all(list.as_bytes());
    }
}
