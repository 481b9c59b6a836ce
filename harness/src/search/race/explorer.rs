//! The public entry to a race search. It says so if this build has none.

use super::request::{Limits, SideFn, WithState};
use crate::Conclusion;
use crate::test::report::{Bucket, Note, Place};

/// Runs `a` and `b` as if on two CPUs, under every schedule with up to two preemptions, fewest
/// first. Each schedule gets a new state from `setup`, and is followed by `verify`, its deferred
/// actions and a check of every ledger. The search ends at the first schedule that goes wrong.
///
/// The code needs no changes: the sides are single-stepped, and preempted wherever they touch the
/// same memory. They must do the same whenever they are given the same schedule.
///
/// It needs the cargo feature `races`. On another processor than x86_64 it skips the test.
///
/// ```
/// use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
/// use kharness::{check_eq, race};
///
/// #[kharness::test]
/// fn no_hit_is_lost() {
///     let hit = |hits: &AtomicU32| hits.store(hits.load(SeqCst) + 1, SeqCst);
///     race::explore(|| AtomicU32::new(0), hit, hit, |hits| check_eq!(hits.load(SeqCst), 2));
/// }
/// ```
#[track_caller]
pub fn explore<S: Sync, A: Conclusion, B: Conclusion, V: Conclusion>(
    setup: impl Fn() -> S,
    a: impl Fn(&S) -> A + Sync,
    b: impl Fn(&S) -> B + Sync,
    verify: impl Fn(&S) -> V,
) {
    Explorer::new().explore(setup, a, b, verify);
}

/// [`explore`] with other limits.
#[derive(Clone, Copy, Debug)]
#[must_use = "call `explore` on it"]
pub struct Explorer(Limits);

impl Default for Explorer {
    fn default() -> Self {
        Self::new()
    }
}

impl Explorer {
    /// Up to 2 preemptions, and up to 100,000 schedules.
    pub const fn new() -> Self {
        Self(Limits {
            preemptions: 2,
            budget: 100_000,
            allows_incomplete: false,
        })
    }

    /// Tries every schedule with up to this many preemptions. The most is 6.
    pub const fn preemptions(mut self, most: u32) -> Self {
        self.0.preemptions = most;
        self
    }

    /// Fails the test if the search needs more than this many schedules.
    pub const fn budget(mut self, schedules: u32) -> Self {
        self.0.budget = schedules;
        self
    }

    /// Lets the test pass, marked as incomplete, when schedules within the bound were not run.
    pub const fn allow_incomplete(mut self) -> Self {
        self.0.allows_incomplete = true;
        self
    }

    /// See [`explore`].
    #[track_caller]
    pub fn explore<S: Sync, A: Conclusion, B: Conclusion, V: Conclusion>(
        self,
        setup: impl Fn() -> S,
        a: impl Fn(&S) -> A + Sync,
        b: impl Fn(&S) -> B + Sync,
        verify: impl Fn(&S) -> V,
    ) {
        self.search([SideFn::of(&a), SideFn::of(&b)], &|race| {
            let state = setup();
            race(core::ptr::from_ref(&state).cast());
            verify(&state).conclude();
        });
    }

    #[track_caller]
    fn search(self, sides: [SideFn; 2], with_state: WithState) {
        let mut bucket = Bucket::Skipped;
        let lack = if !cfg!(all(target_arch = "x86_64", target_os = "none")) {
            "runs on x86_64 only"
        } else if cfg!(target_feature = "sse") {
            "needs a kernel that is built without SSE"
        } else {
            #[cfg(all(feature = "races", target_arch = "x86_64"))]
            if crate::base::race_markers::SEARCHABLE {
                return super::search::run(self.0, sides, with_state);
            }
            bucket = Bucket::Failed;
            "needs a cargo feature: where Cargo.toml turns on kharness's `enabled`, write\n    features = [\"enabled\", \"races\"]"
        };
        _ = (self.0, sides, with_state);
        Note::new(bucket, Place::caller()).text(format_args!("race::explore {lack}"));
    }
}
