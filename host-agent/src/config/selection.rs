//! The flags that select tests.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::str::FromStr;

use super::heading;

/// The flags that select among a kernel's tests.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = heading::SELECTION, about = None, long_about = None)]
pub struct SelectionOptions {
    /// Which names are taken.
    #[command(flatten)]
    pub names: NameFilter,
    /// Take the tests of these categories
    #[arg(
        long,
        value_name = "C",
        value_delimiter = ',',
        env = "KHARNESS_CATEGORY"
    )]
    pub category: Vec<String>,
    /// Take only the ignored tests, and run them
    #[arg(long)]
    pub ignored: bool,
    /// Run ignored tests too
    #[arg(long, conflicts_with = "ignored")]
    pub include_ignored: bool,
    /// Leaves out the tests with `#[should_panic]`, for libtest's flag of this name.
    #[arg(skip)]
    pub exclude_should_panic: bool,
    /// Take the tests that were red when they last ran
    #[arg(long)]
    pub rerun_failed: bool,
    /// Take part I of N, from 1
    #[arg(long, value_name = "I/N", env = "KHARNESS_SHARD")]
    pub shard: Option<Shard>,
}

impl SelectionOptions {
    /// The categories that were named. `all`, like nothing, names every one.
    pub fn categories(&self) -> Vec<String> {
        let named = self.category.iter().map(|name| name.trim().to_owned());
        let named = Vec::from_iter(named.filter(|name| !name.is_empty()));
        let all = named.iter().any(|name| name.eq_ignore_ascii_case("all"));
        if all { Vec::new() } else { named }
    }

    /// Whether a selected test runs although it has `#[ignore]`.
    pub fn runs_ignored(&self) -> bool {
        self.ignored || self.include_ignored
    }
}

/// Selects tests by their names, as libtest does. The default takes every test.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
#[command(about = None, long_about = None)]
pub struct NameFilter {
    /// Take the tests whose names contain any of these
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// Filters are whole names
    #[arg(long)]
    pub exact: bool,
    /// Leave out the tests whose names contain this
    #[arg(long, value_name = "FILTER")]
    pub skip: Vec<String>,
}

impl NameFilter {
    /// Whether the test of this name is taken.
    pub fn admits(&self, name: &str) -> bool {
        let matches = |pattern: &String| self.matches(name, pattern);
        (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skip.iter().any(matches)
    }

    /// Whether one filter or skip matches `name`. The `r#` of a raw identifier makes no difference.
    pub fn matches(&self, name: &str, pattern: &str) -> bool {
        let [name, pattern] = [name, pattern].map(|text| match text.contains('#') {
            true => Cow::from(text.replace("r#", "")),
            false => Cow::from(text),
        });
        match self.exact {
            true => name == pattern,
            false => name.contains(&*pattern),
        }
    }
}

/// One of several parts of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Which part, from 0.
    pub index: usize,
    /// How many parts there are.
    pub count: NonZeroUsize,
}

impl Shard {
    /// This shard's share. Tests are dealt in runs of neighbours, which are quick to order, and
    /// each shard gets several runs, which spreads a slow category.
    pub fn of<T: Copy>(self, tests: &[T]) -> Vec<T> {
        const RUNS: usize = 8;
        let run = (tests.len() / self.count.get().saturating_mul(RUNS)).max(1);
        let runs = tests.chunks(run).skip(self.index).step_by(self.count.get());
        runs.flatten().copied().collect()
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (number, count) = text.split_once('/')?;
            let index = number.trim().parse::<usize>().ok()?.checked_sub(1)?;
            let count: NonZeroUsize = count.trim().parse().ok()?;
            (index < count.get()).then_some(Self { index, count })
        };
        parse().ok_or("expected I/N with I from 1 to N, such as 2/4")
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.index + 1, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_add_up_to_the_whole() {
        for (size, count) in [(0, 3), (2, 5), (17, 2), (1000, 7)] {
            let tests = Vec::from_iter(0..size);
            let shards = (1..=count).map(|n| format!("{n}/{count}").parse::<Shard>().unwrap());
            let mut all = Vec::from_iter(shards.flat_map(|shard| shard.of(&tests)));
            all.sort_unstable();
            assert_eq!(all, tests);
        }
    }

    #[test]
    fn shards_count_from_one() {
        for text in ["0/2", "3/2", "1/0", "1", "a/b"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
