//! The flags that select tests.

use std::num::NonZeroUsize;
use std::str::FromStr;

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

    /// Whether one filter or skip matches `name`.
    pub fn matches(&self, name: &str, pattern: &str) -> bool {
        match self.exact {
            true => name == pattern,
            false => name.contains(pattern),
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
