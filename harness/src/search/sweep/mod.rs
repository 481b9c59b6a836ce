//! The sweep: fails each fallible call of a closure in turn.

pub mod infallible;
mod plan;

use core::panic::Location;

use kharness_protocol::trail::{REPLAY_KIND, Round, describe_round};
use plan::{Calls, Plan, Step};

use super::rounds::{self, Search, Wanted};
use crate::base::own_stack::{self, OffStack};
use crate::detect::faults::Site;
use crate::detect::faults::armed::{self, Seen, Watch};
use crate::detect::faults::injector::{Fault, LeftOut, Target, Tasks};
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
        static ROOM: OffStack<Option<Run>> = OffStack::new();
        let caller = Location::caller();
        ROOM.with(|room| {
            let run = room.write(None);
            Run::begin(caller, run);
            if let Some(run) = run {
                self.run_rounds(run, operation);
            }
            *run = None;
        });
    }

    /// The operation runs right below this frame, so that it has most of a small stack.
    #[inline]
    fn run_rounds(&self, run: &mut Run, operation: &mut dyn FnMut()) {
        let mut watch = Watch {
            sites: self.sites,
            seen: Seen::default(),
        };
        while let Step::Run { round, wants_hash } = run.plan.next() {
            watch.seen = Seen {
                hash: wants_hash.then_some(0),
                left_out: LeftOut::default(),
            };
            // SAFETY: `watch` is neither moved nor used until `disarm`.
            if !unsafe { run.begin_round(self, round, &mut watch) } {
                return;
            }
            operation();
            let (count, hash) = (disarm(round), watch.seen.hash.unwrap_or(0));
            if !run.search.end_round() || !run.goes_on_after(round, Calls { count, hash }) {
                return;
            }
        }
        own_stack::run(|| conclude(&run.plan, &watch.seen.left_out, run.place));
    }
}

/// A sweep in progress.
struct Run {
    place: Place<'static>,
    search: Search,
    plan: Plan,
    is_replay: bool,
    /// False if the replay or the restart is for another search.
    is_wanted: bool,
}

impl Run {
    /// Leaves the sweep in `run`, unless another search is running.
    #[inline(never)]
    fn begin(caller: &'static Location<'static>, run: &mut Option<Self>) {
        let describe = |note: &mut Note, numbers: &[u32]| {
            note.text(format_args!("{}", describe_round(numbers)));
        };
        let place = caller.into();
        let Some(search) = Search::begin(place, REPLAY_KIND, describe) else {
            return;
        };
        infallible::install();
        let wanted = search.wanted();
        let plan = match &wanted {
            Wanted::Round(numbers) => {
                Plan::starting_at(numbers.first().copied().unwrap_or(0), numbers.len() > 1)
            }
            Wanted::Rest(state) => Plan::restore(state).unwrap_or_default(),
            Wanted::Everything | Wanted::Nothing => Plan::starting_at(1, false),
        };
        *run = Some(Self {
            place,
            search,
            plan,
            is_replay: matches!(wanted, Wanted::Round(_)),
            is_wanted: !matches!(wanted, Wanted::Nothing),
        });
    }

    /// Arms the round's fault, or gives `false` if the kernel can run no more rounds.
    ///
    /// # Safety
    /// If it gives `true`, `watch` is neither moved nor used until [`disarm`].
    #[inline(never)]
    unsafe fn begin_round(&mut self, options: &Sweep, round: Round, watch: &mut Watch) -> bool {
        let numbers = &[round.0, 1][..1 + usize::from(self.plan.is_first_use)];
        if !self.search.begin_round(numbers) {
            return false;
        }
        if !self.is_replay {
            infallible::begin_round(&self.plan, options.allows_infallible);
        }
        let (nth, times) = calls_to_fail(round);
        let tasks = match options.any_task {
            true => Tasks::Any,
            false => Tasks::WithChildren(platform::current_task()),
        };
        let fault = Fault::new(Target::Sweep, tasks, nth, times);
        // SAFETY: `disarm` ends the round, and the caller leaves `watch` alone until then.
        unsafe { armed::begin_round(fault, watch) };
        true
    }

    /// Takes in a round in which nothing went wrong, and says whether the sweep goes on.
    #[inline(never)]
    fn goes_on_after(&mut self, round: Round, calls: Calls) -> bool {
        if report::standing() == Bucket::Skipped || !self.is_wanted {
            return false;
        } else if self.is_replay && round.0 == self.plan.round {
            conclude_replay(round, calls, self.place);
            return false;
        }
        self.plan.ran(calls);
        true
    }
}

/// Ends the round's fault, and gives the number of calls that the operation has made.
#[inline(never)]
fn disarm(round: Round) -> u32 {
    let count = armed::end_round();
    infallible::end_round();
    let (nth, times) = calls_to_fail(round);
    if times == MOST_FAILURES && count.saturating_sub(nth) >= times {
        Note::new(Bucket::Failed, Place::UNKNOWN).text(format_args!(
            "the operation was still trying after {MOST_FAILURES} failures in a row"
        ));
    }
    count
}

/// The first call that `round` fails, and how many in a row.
#[inline]
fn calls_to_fail(round: Round) -> (u32, u32) {
    match round {
        Round(0) => (u32::MAX, 1),
        _ if round.is_alone() => (round.call(), 1),
        _ => (round.call(), MOST_FAILURES),
    }
}

#[cold]
fn conclude_replay(round: Round, calls: Calls, place: Place) {
    let number = round.0;
    if calls.count < round.call() {
        Note::new(Bucket::Failed, place).text(format_args!(
            "this sweep no longer has a round {number}: run it without --replay"
        ));
    } else {
        Note::new(Bucket::Passed, place).text(format_args!("replayed round {number} only"));
    }
}

/// Goes on with a fresh kernel, or says what the sweep has checked.
fn conclude(plan: &Plan, left_out: &LeftOut, place: Place) {
    let [usual, first_use] = plan.swept;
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
