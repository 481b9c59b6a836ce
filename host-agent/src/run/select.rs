//! Which of a kernel's tests a run takes, and in what order.

use std::collections::HashSet;
use std::path::Path;

use super::history::History;
use crate::bazel;
use crate::config::value::closest;
use crate::config::{NameFilter, SelectionOptions, Shard};
use crate::error::{Error, Result};
use crate::image::{Kernel, Test};

/// Everything that narrows a run. A test is taken if each part takes it.
#[derive(Clone, Debug)]
pub struct Selection {
    /// Take only these categories, in any letter case.
    categories: Vec<String>,
    names: NameFilter,
    /// Take only tests that have `#[ignore]`.
    pub only_ignored: bool,
    /// Leave out the tests that have `#[should_panic]`.
    exclude_should_panic: bool,
    /// Take only these, which failed before.
    failed_before: Option<HashSet<String>>,
    /// Take only these, which the caller has worked out.
    pub(super) only: Option<HashSet<String>>,
    /// Take only this one, which a replay string names.
    pub(super) replayed: Option<String>,
    /// Bazel's `--test_filter`.
    bazel: bazel::Selection,
    /// Take only this part of what is chosen, and this part of that.
    shards: Vec<Shard>,
}

impl Selection {
    /// What `options` select in `image`, and Bazel if it is running us.
    pub fn new(options: &SelectionOptions, image: &Path) -> Result<Self> {
        let mut bazel = bazel::Selection::from_environment()?;
        let bazel_shard = bazel.shard.take();
        Ok(Self {
            categories: options.categories(),
            names: options.names.clone(),
            only_ignored: options.ignored,
            failed_before: options.rerun_failed.then(|| History::of(image).red_tests()),
            exclude_should_panic: options.exclude_should_panic,
            only: None,
            replayed: None,
            bazel,
            shards: options.shard.into_iter().chain(bazel_shard).collect(),
        })
    }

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
    pub(super) fn empty_by_bazel(&self, kernel: &Kernel) -> bool {
        self.bazel.narrows() && kernel.tests.iter().any(|test| self.takes(test))
    }

    /// Refuses a category that no test has.
    fn check_categories(&self, kernel: &Kernel) -> Result<()> {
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
    pub(super) fn unmatched_filters(&self, kernel: &Kernel) -> impl Iterator<Item = &String> {
        self.names.filters.iter().filter(|filter| {
            let mut tests = kernel.tests.iter();
            !tests.any(|test| self.names.matches(&test.name, filter))
        })
    }

    fn takes(&self, test: &Test) -> bool {
        let in_category = |wanted: &String| test.category.eq_ignore_ascii_case(wanted);
        let mut lists = self.failed_before.iter().chain(&self.only);
        (self.categories.is_empty() || self.categories.iter().any(in_category))
            && self.names.admits(&test.name)
            && (!self.only_ignored || test.ignored().is_some())
            && !(self.exclude_should_panic && test.expected_panic().is_some())
            && lists.all(|names| names.contains(&test.name))
            && self.replayed.iter().all(|name| *name == test.name)
    }

    /// Each thing that narrows the run, in words.
    pub(super) fn reasons(&self) -> String {
        let filter = if self.names.exact { "name" } else { "filter" };
        let lists = [
            ("category", &self.categories[..]),
            (filter, &self.names.filters),
            ("skipping", &self.names.skip),
            ("replaying", self.replayed.as_slice()),
        ];
        let lists = lists.iter().filter(|(_, values)| !values.is_empty());
        let mut reasons =
            Vec::from_iter(lists.map(|(what, values)| format!("{what} {}", values.join(", "))));
        reasons.extend(self.only_ignored.then(|| "ignored tests".into()));
        reasons.extend(self.exclude_should_panic.then(|| "no should_panic".into()));
        reasons.extend(self.failed_before.is_some().then(|| "failed before".into()));
        reasons.extend(self.bazel.narrows().then(|| "--test_filter".into()));
        reasons.extend(self.shards.iter().map(|shard| format!("shard {shard}")));
        reasons.join("; ")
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
        let (tests, reasons) = (kernel.tests.len(), self.reasons());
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
