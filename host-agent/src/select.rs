//! Which of a kernel's tests a run takes, and in what order.

use std::collections::HashSet;

use crate::config::Shard;
use crate::config::value::closest;
use crate::error::{Error, Result};
use crate::image::{Kernel, Test};

/// What narrows a run. The default takes every test.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Take only these categories, in any letter case.
    pub categories: Vec<String>,
    /// Take only names that contain one of these.
    pub filters: Vec<String>,
    /// Leave out names that contain one of these.
    pub skips: Vec<String>,
    /// Filters and skips are whole names.
    pub exact: bool,
    /// Take only tests that have `#[ignore]`.
    pub only_ignored: bool,
    /// Take only these, which failed before.
    pub failed_before: Option<HashSet<String>>,
    /// Bazel's `--test_filter`.
    pub bazel: crate::bazel::Selection,
    /// Take only this part of what is chosen, and this part of that.
    pub shards: Vec<Shard>,
}

impl Selection {
    /// The chosen tests, as indices into [`Kernel::tests`]. An unknown category is an error.
    pub fn choose(&self, kernel: &Kernel) -> Result<Vec<usize>> {
        self.check_categories(kernel)?;
        let tests = kernel.tests.iter().enumerate();
        let chosen = tests
            .filter(|(_, test)| self.takes(test))
            .filter(|(_, test)| !self.bazel.narrows() || self.bazel.admits(&test.name));
        Ok(chosen.map(|(index, _)| index).collect())
    }

    /// This run's share of the chosen tests.
    pub fn shard_of(&self, chosen: Vec<usize>) -> Vec<usize> {
        self.shards
            .iter()
            .fold(chosen, |tests, shard| shard.of(&tests))
    }

    /// Whether Bazel's filter is all that leaves out some test.
    pub fn empty_by_bazel(&self, kernel: &Kernel) -> bool {
        self.bazel.narrows() && kernel.tests.iter().any(|test| self.takes(test))
    }

    /// Refuses a category that no test has.
    pub fn check_categories(&self, kernel: &Kernel) -> Result<()> {
        let is_known = |wanted: &str| {
            let mut tests = kernel.tests.iter();
            tests.any(|test| test.category.eq_ignore_ascii_case(wanted))
        };
        let Some(unknown) = self.categories.iter().find(|wanted| !is_known(wanted)) else {
            return Ok(());
        };
        let guess = closest(unknown, kernel.categories());
        let guess = guess.map_or_else(String::new, |guess| format!("did you mean `{guess}`? "));
        Err(Error::usage(
            format!("no test has the category `{unknown}`"),
            format!("{guess}{}", known_categories(kernel)),
        ))
    }

    /// The filters that match no test at all.
    pub fn idle_filters<'a>(&'a self, kernel: &'a Kernel) -> impl Iterator<Item = &'a String> {
        let is_idle = |filter: &&String| !kernel.tests.iter().any(|t| self.matches(t, filter));
        self.filters.iter().filter(is_idle)
    }

    fn matches(&self, test: &Test, pattern: &str) -> bool {
        match self.exact {
            true => test.name == pattern,
            false => test.name.contains(pattern),
        }
    }

    fn takes(&self, test: &Test) -> bool {
        let matches = |pattern: &String| self.matches(test, pattern);
        let in_category = |wanted: &String| test.category.eq_ignore_ascii_case(wanted);
        (self.categories.is_empty() || self.categories.iter().any(in_category))
            && (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skips.iter().any(matches)
            && (!self.only_ignored || test.ignored().is_some())
            && self
                .failed_before
                .as_ref()
                .is_none_or(|failed| failed.contains(&test.name))
    }

    /// Each thing that narrows the run, in words.
    pub fn reasons(&self) -> Vec<String> {
        let lists = [
            ("category", &self.categories),
            (if self.exact { "name" } else { "filter" }, &self.filters),
            ("skipping", &self.skips),
        ];
        let lists = lists.iter().filter(|(_, values)| !values.is_empty());
        let mut reasons =
            Vec::from_iter(lists.map(|(what, values)| format!("{what} {}", values.join(", "))));
        reasons.extend(self.only_ignored.then(|| "ignored tests".into()));
        reasons.extend(self.failed_before.is_some().then(|| "failed before".into()));
        reasons.extend(self.bazel.narrows().then(|| "--test_filter".into()));
        reasons.extend(self.shards.iter().map(|shard| format!("shard {shard}")));
        reasons
    }

    /// The error for a selection of no tests.
    pub fn nothing_chosen(&self, kernel: &Kernel) -> Error {
        if kernel.tests.is_empty() {
            return Error::usage(
                "the image holds no tests",
                "mark functions with #[kharness::test]. If there are some, the linker has dropped them: name each crate that has tests with `use that_crate as _;`, and keep the section `kharness_tests` out of the linker script's /DISCARD/",
            );
        }
        if self.failed_before.as_ref().is_some_and(HashSet::is_empty) {
            return Error::usage(
                "no test of this image has failed before, or each has passed since",
                "run it without --rerun-failed",
            );
        }
        let (tests, reasons) = (kernel.tests.len(), self.reasons().join("; "));
        Error::usage(
            format!("none of the {tests} tests is selected ({reasons})"),
            format!(
                "`kharness list` shows the tests; {}",
                known_categories(kernel)
            ),
        )
    }
}

fn known_categories(kernel: &Kernel) -> String {
    let known = Vec::from_iter(kernel.categories());
    format!("the categories are: {}", known.join(", "))
}

/// Puts `tests` in an order that depends on `seed` alone, in every release.
pub fn shuffle(tests: &mut [usize], kernel: &Kernel, seed: u64) {
    // Sorting by a hash keeps the order of the rest when some tests are filtered out.
    tests.sort_by_cached_key(|&test| {
        let name = u64::from(crc32fast::hash(kernel.tests[test].name.as_bytes()));
        let mix = |n: u64| (n ^ n >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mix(mix(mix(seed.wrapping_add(1)) ^ name))
    });
}
