//! Tells results that are new from those that a boot loop prints again.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::lines::without_timestamp;

/// A loop that is shorter than this many lines is noticed.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub(super) struct SeenLines {
    seen: HashSet<u64>,
    /// How many lines were added.
    pub total: u64,
    /// How many of them had not been seen before.
    pub distinct: u64,
}

impl SeenLines {
    /// Adds a line of results. Times in it differ from one boot to the next, and do not count.
    pub fn add(&mut self, suite: &str, line: &str) {
        let is_time = |word: &&str| {
            let number = word.trim_matches(['(', ')', 'm', 's']);
            number.contains('.') && number.parse::<f64>().is_ok()
        };
        let hash = || {
            let mut hasher = DefaultHasher::new();
            suite.hash(&mut hasher);
            let words = without_timestamp(line)
                .split(' ')
                .filter(|word| !is_time(word));
            words.for_each(|word| word.hash(&mut hasher));
            hasher.finish()
        };
        self.total += 1;
        self.distinct += u64::from(self.seen.len() == MOST_REMEMBERED || self.seen.insert(hash()));
    }
}
