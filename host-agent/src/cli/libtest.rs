//! The arguments that `cargo test` and nextest hand to a test program.

use std::io::{self, Write};

/// Libtest's arguments, but for those that [`super::reports::ReportArgs`] has.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Libtest's arguments", about = None, long_about = None)]
pub struct LibtestArgs {
    /// Run the tests whose names hold any of these
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// Match whole names only
    #[arg(long)]
    pub exact: bool,
    /// Leave out the tests whose names hold this
    #[arg(long, value_name = "FILTER")]
    pub skip: Vec<String>,
    /// Run only the ignored tests
    #[arg(long, conflicts_with = "include_ignored")]
    pub ignored: bool,
    /// Run the ignored tests too
    #[arg(long)]
    pub include_ignored: bool,
    /// List the tests and run none
    #[arg(long)]
    pub list: bool,
    /// How to list and show the tests
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Show what passing tests print too
    #[arg(long)]
    pub show_output: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN")]
    pub color: Option<clap::ColorChoice>,
    /// The most tests to run at once
    #[arg(long, value_name = "N")]
    pub test_threads: Option<std::num::NonZeroUsize>,
    /// What `cargo bench` passes. There are no benchmarks
    #[arg(long, hide = true)]
    pub bench: bool,
    /// Undoes --bench
    #[arg(long, hide = true)]
    pub test: bool,
}

/// Libtest's `--format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A line for each test.
    #[default]
    Pretty,
    /// As little as can be.
    Terse,
}

impl LibtestArgs {
    /// Whether the test is listed or reported, be it as ignored.
    pub fn selects(&self, name: &str, is_ignored: bool) -> bool {
        let matches = |filter: &String| match self.exact {
            true => name == filter,
            false => name.contains(filter),
        };
        (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skip.iter().any(matches)
            && (is_ignored || !self.ignored)
            && (self.test || !self.bench)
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

    /// Prints the answer to `--list`.
    pub fn print_list<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let mut list: String = names.flat_map(|name| [name, ": test\n"]).collect();
        if self.format == Format::Pretty {
            let tests = crate::report::verdict::count_of(list.lines().count() as u64);
            list += &format!("\n{tests}, 0 benchmarks\n");
        }
        // A reader such as `head` may leave early.
        let _ = io::stdout().write_all(list.as_bytes());
    }
}
