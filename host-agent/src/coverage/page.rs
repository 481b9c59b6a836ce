//! The Kernel Test Coverage page: tests and checks by category and by file, with line coverage.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::lcov::{Coverage, reached};
use crate::image::Test;
use crate::policy::Source;

/// The tests and checks of a kernel. A check counts for the test above it.
#[derive(Default)]
pub struct TestCounts {
    /// Tests and checks, by category and then file.
    by_file: BTreeMap<(String, PathBuf), [usize; 2]>,
    /// The names of the tests that call `fault::sweep`.
    pub sweeping_tests: BTreeSet<String>,
    /// Files that hold test code alone, which is not what coverage is about.
    test_files: BTreeSet<PathBuf>,
}

impl TestCounts {
    /// `sources` must have absolute paths.
    pub fn new(tests: &[Test], sources: &[Source]) -> Self {
        let mut by_file: BTreeMap<&Path, Vec<&Test>> = BTreeMap::new();
        for test in tests {
            by_file.entry(test.file.as_ref()).or_default().push(test);
        }
        let test_files = sources.iter().filter(|source| source.is_test_file);
        let mut counts = Self {
            test_files: test_files.map(|source| source.path.clone()).collect(),
            ..Self::default()
        };
        for (file, mut tests) in by_file {
            tests.sort_by_key(|test| test.line);
            // The cases of one function share its line.
            let around = |line| {
                let end = tests
                    .partition_point(|test| test.line as usize <= line)
                    .max(1);
                &tests[tests.partition_point(|test| test.line < tests[end - 1].line)..end]
            };
            let mut count = |test: &Test, column: usize| {
                let key = (test.category.to_owned(), file.to_owned());
                counts.by_file.entry(key).or_default()[column] += 1;
            };
            tests.iter().for_each(|test| count(test, 0));
            let candidates = sources.iter().filter(|source| source.path.ends_with(file));
            if let Some(source) = candidates.min_by_key(|source| source.path.as_os_str().len()) {
                source
                    .scan
                    .checks
                    .iter()
                    .for_each(|&line| count(around(line)[0], 1));
                let sweeping_tests = source.scan.sweeps().flat_map(around);
                counts
                    .sweeping_tests
                    .extend(sweeping_tests.map(|test| test.name.clone()));
            }
        }
        counts
    }

    /// The categories, in order.
    pub fn categories(&self) -> BTreeSet<&str> {
        self.by_file.keys().map(|(name, _)| name.as_str()).collect()
    }

    /// Whether `file` is kernel code, not test code.
    pub fn is_kernel(&self, file: &Path) -> bool {
        !self.test_files.contains(file)
    }

    fn sum(&self, wanted: impl Fn(&str) -> bool) -> [usize; 2] {
        let counts = self
            .by_file
            .iter()
            .filter(|((category, _), _)| wanted(category));
        counts.fold([0, 0], |sum, (_, n)| [sum[0] + n[0], sum[1] + n[1]])
    }
}

/// The kernel's lines in each of the runs that the page compares.
pub struct Runs {
    /// All tests.
    pub whole: Coverage,
    /// All but [`TestCounts::sweeping_tests`].
    pub without_sweeps: Coverage,
    /// Each category alone.
    pub categories: BTreeMap<String, Coverage>,
}

/// The page's opening sentences.
pub fn headline(counts: &TestCounts, runs: &Runs) -> String {
    let [tests, checks] = counts.sum(|_| true);
    let (lines, all, fewer) = (
        runs.whole.lines(),
        runs.whole.reached(),
        runs.without_sweeps.reached(),
    );
    format!(
        "{tests} tests with {checks} checks reach {} of the kernel's {lines} lines. \
         Without the {} tests that sweep they reach {}: the sweeps add {} lines.",
        share(all, lines),
        counts.sweeping_tests.len(),
        share(fewer, lines),
        all.saturating_sub(fewer),
    )
}

/// The page, in Markdown. Paths are shown from `root`.
pub fn markdown(counts: &TestCounts, runs: &Runs, root: &Path) -> String {
    let mut page = format!("# Kernel Test Coverage\n\n{}\n", headline(counts, runs));
    page += "\n## Categories\n\n| Category | Tests | Checks | Kernel lines that it reaches alone |\n|---|--:|--:|--:|\n";
    for (category, run) in &runs.categories {
        let [tests, checks] = counts.sum(|name| name == category);
        let share = share(run.reached(), runs.whole.lines());
        page += &format!("| {} | {tests} | {checks} | {share} |\n", cell(category));
    }
    page += "\n## Test files\n\n| File | Category | Tests | Checks |\n|---|---|--:|--:|\n";
    let rows = counts
        .by_file
        .iter()
        .map(|((category, file), counts)| (file, category, counts));
    for (file, category, [tests, checks]) in rows.collect::<BTreeSet<_>>() {
        let (file, category) = (cell(&file.to_string_lossy()), cell(category));
        page += &format!("| {file} | {category} | {tests} | {checks} |\n");
    }
    page +=
        "\n## Kernel files\n\n| File | Lines | Reached | Added by sweeps |\n|---|--:|--:|--:|\n";
    for (file, lines) in &runs.whole.0 {
        let fewer = runs.without_sweeps.0.get(file).map_or(0, reached);
        let name = cell(&file.strip_prefix(root).unwrap_or(file).to_string_lossy());
        let (total, all) = (lines.len(), reached(lines));
        let added = all.saturating_sub(fewer);
        page += &format!("| {name} | {total} | {} | {added} |\n", share(all, total));
    }
    page
}

fn share(part: usize, whole: usize) -> String {
    // Rounded down, so that only every line makes 100%.
    format!("{part} ({}%)", part * 100 / whole.max(1))
}

fn cell(text: &str) -> String {
    let breaks_out = |c: char| c.is_control() || "`|".contains(c);
    format!("`{}`", text.replace(breaks_out, "?"))
}
