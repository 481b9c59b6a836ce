//! The sweep: fails each fallible call of a closure in turn.

pub mod infallible;
mod plan;

use kharness_protocol::trail::{REPLAY_KIND, Round, describe_round};
use plan::{Calls, Plan, Step};

use super::rounds::{self, Search, Wanted};
use crate::detect::faults::injector::{Fault, LeftOut, Target, Tasks};
use crate::detect::faults::{Site, armed};
use crate::test::check::Conclusion;
use crate::test::platform;
use crate::test::report::{self, Bucket, Note, Place};

/// Code that is still trying after this many failures in a row would try for ever.
const MOST_FAILURES: u32 = 100_000;

/// Runs `operation` once as it is, then again and again, failing each fallible call in turn:
/// alone, and from there on. The calls of the threads that it starts count too. It ends when a
/// round passes with no fault fired, or at the first round that goes wrong.
///
/// After each round its deferred actions run and every ledger is checked. The closure should
/// accept an error as well as success, and check that either leaves the kernel sound. A closure
/// that makes no fallible call fails the test, and so does an allocation that cannot fail: see
/// [`Sweep`].
///
/// The test may start again on a fresh kernel several times, so the code before the sweep should
/// do the same each time.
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
pub fn sweep<R: Conclusion>(operation: impl FnMut() -> R) {
    Sweep::new().run(operation);
}

/// [`sweep`] with options.
///
/// ```
/// use kharness::fault;
/// # fn fork() {}
///
/// #[kharness::test]
/// fn fork_leaks_no_frame() {
///     fault::Sweep::new().sites(&[&fault::FRAMES]).allow_infallible().run(fork);
/// }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "call `run` on it"]
pub struct Sweep<'a> {
    sites: Option<&'a [&'static Site]>,
    allows_infallible: bool,
    any_task: bool,
}

impl<'a> Sweep<'a> {
    /// Every site, in the calling task and in those that the closure starts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails only the calls of these sites.
    pub fn sites(self, sites: &'a [&'static Site]) -> Self {
        let sites = Some(sites);
        Self { sites, ..self }
    }

    /// An allocation that cannot fail, such as `Box::new`, is listed and does not fail the test.
    pub fn allow_infallible(mut self) -> Self {
        self.allows_infallible = true;
        self
    }

    /// Also fails the calls of tasks that existed before the sweep, such as worker threads.
    pub fn any_task(mut self) -> Self {
        self.any_task = true;
        self
    }

    /// See [`sweep`].
    #[track_caller]
    pub fn run<R: Conclusion>(self, mut operation: impl FnMut() -> R) {
        self.search(&mut || operation().conclude());
    }

    #[track_caller]
    fn search(&self, operation: &mut dyn FnMut()) {
        let describe = |note: &mut Note, numbers: &[u32]| {
            note.text(format_args!("{}", describe_round(numbers)));
        };
        let Some(mut search) = Search::begin(REPLAY_KIND, describe) else {
            return;
        };
        infallible::install();
        let wanted = search.wanted();
        let mut plan = match &wanted {
            Wanted::Round(numbers) => {
                Plan::starting_at(numbers.first().copied().unwrap_or(0), numbers.len() > 1)
            }
            Wanted::Rest(state) => Plan::restore(state).unwrap_or_default(),
            Wanted::Everything | Wanted::Nothing => Plan::starting_at(1, false),
        };
        let is_replay = matches!(wanted, Wanted::Round(_));
        let mut left_out = LeftOut::default();
        while let Step::Run { round, wants_hash } = plan.next() {
            let numbers = &[round.0, 1][..1 + usize::from(plan.is_first_use)];
            let mut calls = Calls::default();
            let mut body = || (calls, left_out) = self.run_round(round, wants_hash, operation);
            let is_clean = search.round(numbers, &mut || match is_replay {
                true => body(),
                false => infallible::catch(&plan, self.allows_infallible, &mut body),
            });
            if !is_clean
                || report::standing() == Bucket::Skipped
                || matches!(wanted, Wanted::Nothing)
            {
                return;
            } else if is_replay && round.0 == plan.round {
                return conclude_replay(round, calls);
            }
            plan.ran(calls);
        }
        conclude(&plan, &left_out);
    }

    fn run_round(
        &self,
        round: Round,
        wants_hash: bool,
        operation: &mut dyn FnMut(),
    ) -> (Calls, LeftOut) {
        let (nth, times) = match round {
            Round(0) => (u32::MAX, 1),
            _ if round.is_alone() => (round.call(), 1),
            _ => (round.call(), MOST_FAILURES),
        };
        let tasks = match self.any_task {
            true => Tasks::Any,
            false => Tasks::WithChildren(platform::current_task()),
        };
        let fault = Fault::new(Target::Sweep, tasks, nth, times);
        let (count, seen) = armed::during_round(fault, self.sites, wants_hash, operation);
        if times == MOST_FAILURES && count.saturating_sub(nth) >= times {
            Note::new(Bucket::Failed, Place::UNKNOWN).text(format_args!(
                "the operation was still trying after {MOST_FAILURES} failures in a row"
            ));
        }
        let hash = seen.hash.unwrap_or(0);
        (Calls { count, hash }, seen.left_out)
    }
}

#[track_caller]
fn conclude_replay(round: Round, calls: Calls) {
    if calls.count < round.call() {
        return report::fail(format_args!(
            "this sweep no longer has a round {}: run it without --replay",
            round.0
        ));
    }
    Note::new(Bucket::Passed, Place::caller())
        .text(format_args!("replayed round {} only", round.0));
}

/// Goes on with a fresh kernel, or says what the sweep has checked.
#[track_caller]
fn conclude(plan: &Plan, left_out: &LeftOut) {
    let [usual, first_use] = plan.swept;
    let place = Place::caller();
    let say = |bucket, text: core::fmt::Arguments| {
        let mut note = Note::new(bucket, place);
        note.text(text);
        note
    };
    let mut note = match plan.next() {
        Step::Restart => {
            rounds::restart(plan.save().as_flattened());
            say(
                Bucket::Skipped,
                format_args!(
                    "the first run of this sweep makes calls of its own, and failing those needs a fresh kernel: use `kharness run`"
                ),
            )
        }
        Step::Endless => say(
            Bucket::Failed,
            format_args!(
                "this sweep makes ever more fallible calls, so it would never end: undo what each round does"
            ),
        ),
        _ if plan.swept == [0; 2] => say(
            Bucket::Failed,
            format_args!("this sweep met no fallible call, so it checked nothing"),
        ),
        _ => say(
            Bucket::Passed,
            format_args!(
                "swept {usual} fallible call(s) in {} rounds",
                plan.rounds_run
            ),
        ),
    };
    for (count, words) in [
        (
            first_use,
            "call(s) of the first run were failed too, each on a fresh kernel",
        ),
        (
            plan.infallible,
            "round(s) ended at an allocation that cannot fail",
        ),
        (left_out.other_sites, "call(s) of other sites were left out"),
        (
            left_out.other_tasks,
            "call(s) of other tasks were left out: `any_task()` adds them",
        ),
        (
            left_out.in_interrupt,
            "call(s) in interrupt handlers were left out",
        ),
        (
            left_out.permanent,
            "call(s) inside `permanent` were left out",
        ),
    ] {
        if count > 0 {
            note.text(format_args!("\n{count} {words}"));
        }
    }
}
