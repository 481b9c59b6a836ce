//! The buckets that tests land in, and the line that counts them.

use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// Where a test is counted. A test lands in the first bucket that applies, which is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Bucket {
    /// It failed, crashed, timed out or never ran.
    Failed,
    /// Heap, frames, threads or one of the kernel's own resources outlived it.
    Leaked,
    /// A quota charge outlived it.
    QuotaLeaked,
    /// It states a contract for something that is not built yet.
    Pending,
    /// It was skipped or ignored.
    Skipped,
    /// It passed.
    Passed,
}

impl Bucket {
    /// Every bucket, in order.
    pub const ALL: [Self; 6] = [
        Self::Failed,
        Self::Leaked,
        Self::QuotaLeaked,
        Self::Pending,
        Self::Skipped,
        Self::Passed,
    ];

    /// Whether a test in this bucket fails the run.
    pub fn is_red(self) -> bool {
        self <= Self::QuotaLeaked
    }
}

/// How many tests landed in each [`Bucket`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary([u32; 6]);

impl Summary {
    /// Counts more tests in `bucket`.
    pub fn add(&mut self, bucket: Bucket, tests: u32) {
        let count = &mut self.0[bucket as usize];
        *count = count.saturating_add(tests);
    }

    /// The number of tests in `bucket`.
    pub fn count(&self, bucket: Bucket) -> u32 {
        self.0[bucket as usize]
    }

    /// The number of tests in all buckets.
    pub fn total(&self) -> u32 {
        self.0.iter().fold(0, |sum, &n| sum.saturating_add(n))
    }

    /// Whether any test fails the run.
    pub fn is_red(&self) -> bool {
        self.0[..=Bucket::QuotaLeaked as usize] != [0; 3]
    }

    /// The summary line of a run that took `elapsed`, without a line end.
    pub fn line(self, elapsed: Duration) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let [failed, leaked, quota_leaked, pending, skipped, passed] = self.0;
            write!(
                f,
                "=== {passed} tests passed, {failed} failed, {skipped} skipped, {pending} pending, \
                 {leaked} leaked, {quota_leaked} quota-leaked ({}.{:03} s) ===",
                elapsed.as_secs() as u32,
                elapsed.subsec_millis()
            )
        })
    }
}
