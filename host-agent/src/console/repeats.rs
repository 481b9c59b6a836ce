//! Tells results that are new from those that a boot loop prints again.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::lines::unstamped;

/// A loop that is shorter than this many lines is noticed.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub(super) struct Repeats {
    seen: HashSet<u64>,
    /// How many lines were new.
    pub news: u64,
}

impl Repeats {
    /// Takes in a line of results. Times in it differ from one lap to the next, and do not count.
    pub fn add(&mut self, suite: &str, line: &str) {
        let is_time = |word: &&str| {
            let number = word.trim_matches(['(', ')', 'm', 's']);
            number.contains('.') && number.parse::<f64>().is_ok()
        };
        let hash = || {
            let mut hasher = DefaultHasher::new();
            suite.hash(&mut hasher);
            let words = unstamped(line).split(' ').filter(|word| !is_time(word));
            words.for_each(|word| word.hash(&mut hasher));
            hasher.finish()
        };
        self.news += u64::from(self.seen.len() == MOST_REMEMBERED || self.seen.insert(hash()));
    }
}
