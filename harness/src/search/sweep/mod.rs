//! The sweep: fail each fallible call of a closure in turn.

use kharness_protocol::trail::{REPLAY_KIND, Round};

use super::rounds::{Search, Wanted};
use crate::detect::faults::armed;
use crate::test::check::Conclusion;
use crate::test::report::{self, Bucket, Note, Place};

/// Code that is still trying after this many failures in a row would try for ever.
const MOST_FAILURES: u32 = 100_000;

/// How many calls a round may make beyond four times those of round 0. A closure that makes more
/// in each round would never end, since each round renews the timeout.
const MOST_EXTRA_CALLS: u32 = 256;

/// Runs `operation` once as it is, then again and again, failing each fallible call of the calling
/// task in turn: alone, and from there on. It ends when a round passes with no fault fired, or at
/// the first round that goes wrong.
///
/// After each round its deferred actions run and every ledger is checked. The closure should
/// accept an error as well as success, and check that either leaves the kernel sound. A closure
/// that makes no fallible call fails the test.
///
/// ```
/// # fn open_pipe() -> Result<u32, ()> { Ok(1) }
/// # fn close(_: u32) {}
/// #[kharness::test]
/// fn opening_a_pipe_leaks_on_no_path() {
///     kharness::fault::sweep(|| {
///         if let Ok(pipe) = open_pipe() {
///             close(pipe);
///         }
///     });
/// }
/// ```
#[track_caller]
pub fn sweep<R: Conclusion>(mut operation: impl FnMut() -> R) {
    sweep_erased(&mut || operation().conclude());
}

#[track_caller]
fn sweep_erased(operation: &mut dyn FnMut()) {
    let place = Place::caller();
    let describe =
        |note: &mut Note, numbers: &[u32]| _ = note.text(format_args!("{}", round_of(numbers)));
    let Some(search) = Search::begin(REPLAY_KIND, describe) else {
        return;
    };
    let wanted = search.wanted();
    let mut sweep = Sweep {
        search,
        place,
        operation,
    };
    let Some(calls) = sweep.run(Round(0)) else {
        return;
    };
    if report::standing() == Bucket::Skipped {
        return;
    }
    if calls == 0 {
        return report::fail(format_args!(
            "this sweep met no fallible call, so it checked nothing"
        ));
    }
    let remark = |text: core::fmt::Arguments| _ = Note::new(Bucket::Passed, place).text(text);
    match wanted {
        Wanted::Nothing => {}
        Wanted::Round(numbers) => {
            let round = round_of(&numbers);
            match sweep.run(round) {
                Some(calls) if calls < round.call() => report::fail(format_args!(
                    "this sweep no longer has a round {}: run it without --replay",
                    round.0
                )),
                Some(_) => remark(format_args!("replayed round {} only", round.0)),
                None => {}
            }
        }
        Wanted::Everything | Wanted::Rest(_) => {
            let (mut round, at_first) = (Round(1), calls);
            while let Some(calls) = sweep.run(round) {
                if round.call().saturating_sub(MOST_EXTRA_CALLS) / 4 > at_first {
                    return report::fail(format_args!(
                        "this sweep makes ever more fallible calls, so it would never end: undo what each round does"
                    ));
                } else if calls >= round.call() {
                    round.0 += 1;
                } else if round.0 == 1 {
                    return report::fail(format_args!(
                        "only the first run of this sweep met a fallible call, so none was failed"
                    ));
                } else {
                    if at_first >= round.call() {
                        remark(format_args!(
                            "round 0 made {at_first} fallible calls and later rounds fewer, so some were never failed"
                        ));
                    }
                    return remark(format_args!(
                        "swept {} fallible call(s) in {} rounds",
                        round.call() - 1,
                        round.0 + 1
                    ));
                }
            }
        }
    }
}

struct Sweep<'a> {
    search: Search,
    place: Place<'static>,
    operation: &'a mut dyn FnMut(),
}

impl Sweep<'_> {
    /// Runs one round, and gives the number of fallible calls if nothing went wrong.
    fn run(&mut self, round: Round) -> Option<u32> {
        let (nth, times) = match round {
            Round(0) => (u32::MAX, 1),
            _ if round.is_alone() => (round.call(), 1),
            _ => (round.call(), MOST_FAILURES),
        };
        let mut calls = 0;
        let clean = self.search.round(&[round.0], &mut || {
            calls = armed::during_round(nth, times, self.operation);
            if times == MOST_FAILURES && calls.saturating_sub(nth) >= times {
                Note::new(Bucket::Failed, self.place).text(format_args!(
                    "the operation was still trying after {MOST_FAILURES} failures in a row"
                ));
            }
        });
        clean.then_some(calls)
    }
}

fn round_of(numbers: &[u32]) -> Round {
    Round(numbers.first().copied().unwrap_or(0))
}
