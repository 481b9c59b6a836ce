//! Which round a sweep runs next, as a plain type.
//!
//! - The *first run* of the closure on a kernel may make calls that later runs do not, such as those
//!   that set up a driver. So the sweep begins with round 0, which fails nothing.
//! - The *usual rounds* follow it on the same kernel.
//! - If the first run made other calls than they do, each *first-use round* then has a fresh kernel.

use kharness_protocol::trail::Round;

/// How many calls a round may make beyond four times those of round 0. A closure that makes more
/// in each round would never end.
const MOST_EXTRA_CALLS: u32 = 256;

/// The fallible calls of one round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    pub count: u32,
    /// A hash of their backtraces, if [`Step::Run`] asked for one.
    pub hash: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Run {
        round: Round,
        wants_hash: bool,
    },
    Restart,
    Done,
    /// Each round makes more calls than the last.
    Endless,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The next round, from 1.
    pub round: u32,
    pub is_first_use: bool,
    /// How many calls the usual rounds have failed, and how many the first-use rounds.
    pub swept: [u32; 2],
    pub rounds_run: u32,
    /// How many rounds ended at an allocation that cannot fail.
    pub infallible: u32,
    /// The calls of the first run on this kernel, once there has been one.
    first_run: Option<Calls>,
    end: Option<Step>,
}

/// What a [`Plan`] takes to a fresh kernel.
pub type State = [[u8; 4]; 6];

impl Plan {
    pub fn starting_at(round: u32, is_first_use: bool) -> Self {
        Self {
            round,
            is_first_use,
            ..Self::default()
        }
    }

    pub fn save(&self) -> State {
        let [usual, first_use] = self.swept;
        let (is_first_use, rounds) = (self.is_first_use.into(), self.rounds_run);
        [
            self.round,
            is_first_use,
            usual,
            first_use,
            rounds,
            self.infallible,
        ]
        .map(u32::to_le_bytes)
    }

    pub fn restore(state: &[u8]) -> Option<Self> {
        let state = State::try_from(state.as_chunks().0).ok()?;
        let [
            round,
            is_first_use,
            usual,
            first_use,
            rounds_run,
            infallible,
        ] = state.map(u32::from_le_bytes);
        Some(Self {
            swept: [usual, first_use],
            rounds_run,
            infallible,
            ..Self::starting_at(round, is_first_use != 0)
        })
    }

    pub fn next(&self) -> Step {
        let round = Round(self.round);
        let (round, wants_hash) = match (self.end, self.is_first_use, self.first_run) {
            (Some(end), ..) => return end,
            (_, true, Some(_)) => return Step::Restart,
            (_, true, None) => (round, false),
            (_, false, None) => (Round(0), true),
            // If a round with fewer calls is the last, its count shows the difference.
            (_, false, Some(first)) => (round, round.call() > first.count),
        };
        Step::Run { round, wants_hash }
    }

    /// Takes in the round that [`Self::next`] asked for, in which nothing went wrong.
    pub fn ran(&mut self, calls: Calls) {
        self.rounds_run += 1;
        let Some(first) = self.first_run.or(self.is_first_use.then_some(calls)) else {
            self.first_run = Some(calls);
            return;
        };
        self.first_run = Some(first);
        let call = Round(self.round).call();
        if call.saturating_sub(MOST_EXTRA_CALLS) / 4 > first.count {
            self.end = Some(Step::Endless);
        } else if calls.count >= call {
            self.advance(1);
        } else if self.is_first_use || calls == first || first.count == 0 {
            self.end = Some(Step::Done);
        } else {
            (self.round, self.is_first_use) = (1, true);
        }
    }

    /// Takes in a round that ended at an allocation that cannot fail. The kernel is lost then.
    pub fn met_infallible(&mut self) {
        (self.rounds_run, self.infallible) = (self.rounds_run + 1, self.infallible + 1);
        // Failing the later calls too would end at the same allocation.
        self.advance(if Round(self.round).is_alone() { 2 } else { 1 });
    }

    fn advance(&mut self, rounds: u32) {
        self.swept[usize::from(self.is_first_use)] = Round(self.round).call();
        self.round += rounds;
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::collections::BTreeSet;
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::seeded;

    /// A call: its place, and whether it can fail.
    type Call = (u8, bool);

    /// Sweeps a closure that returns at its first failed call. Gives each round that failed a call,
    /// with whether it was a first run, and the number of restarts.
    fn sweep(first: &[Call], later: &[Call]) -> (BTreeSet<(bool, u32)>, u32) {
        let (mut plan, mut is_fresh) = (Plan::starting_at(1, false), true);
        let (mut failed, mut restarts) = (BTreeSet::new(), 0);
        loop {
            match plan.next() {
                Step::Done => return (failed, restarts),
                Step::Endless => panic!("this closure makes a fixed number of calls"),
                Step::Restart => {}
                Step::Run { round, wants_hash } => {
                    let was_fresh = core::mem::take(&mut is_fresh);
                    let calls = if was_fresh { first } else { later };
                    let struck = calls.get((round.call() as usize).wrapping_sub(1));
                    failed.extend(struck.map(|_| (was_fresh, round.0)));
                    if struck.is_none_or(|(_, can_fail)| *can_fail) {
                        let count = struck.map_or(calls.len() as u32, |_| round.call());
                        let places = calls.iter().map(|(place, _)| u32::from(*place) + 1);
                        let hash =
                            places.fold(0, |hash, place| hash * 4 + place) * u32::from(wants_hash);
                        plan.ran(Calls { count, hash });
                        continue;
                    }
                    plan.met_infallible();
                }
            }
            plan = Plan::restore(plan.save().as_flattened()).unwrap();
            (is_fresh, restarts) = (true, restarts + 1);
        }
    }

    fn rounds(calls: &[Call], is_fresh: bool) -> Vec<(bool, u32)> {
        let both =
            |(call, (_, can_fail)): (u32, &Call)| 2 * call - 1..2 * call + u32::from(*can_fail);
        (1..)
            .zip(calls)
            .flat_map(both)
            .map(|round| (is_fresh, round))
            .collect()
    }

    #[test]
    fn a_closure_that_makes_ever_more_calls_is_stopped() {
        let mut plan = Plan::starting_at(1, false);
        while let Step::Run { .. } = plan.next() {
            let count = 5 + plan.rounds_run;
            plan.ran(Calls { count, hash: 0 });
        }
        assert_eq!(plan.next(), Step::Endless);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_call_is_failed_and_only_a_first_use_or_a_panic_costs_a_kernel(
            later in prop::collection::vec(0..3u8, 0..6),
            first in prop::option::of(prop::collection::vec(0..3u8, 1..6)),
        ) {
            let calls = |places: &[u8]| Vec::from_iter(places.iter().map(|&place| (place, place != 0)));
            let (first, later) = (calls(first.as_ref().unwrap_or(&later)), calls(&later));
            let (failed, restarts) = sweep(&first, &later);
            let mut expected = BTreeSet::from_iter(rounds(&later, false));
            if first == later {
                prop_assert_eq!(restarts as usize, later.iter().filter(|(_, can_fail)| !can_fail).count());
            } else {
                expected.extend(rounds(&first, true));
            }
            prop_assert_eq!(failed, expected);
        }
    }
}
