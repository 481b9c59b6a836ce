//! Runs the rounds of any search. Each round has its own cleanup and its own checks, and one that
//! goes wrong is described, with the string that replays it.

use core::sync::atomic::{AtomicU32, Ordering};

use kharness_protocol::event::NoteKind;
use kharness_protocol::request::MAX_STATE;
use kharness_protocol::trail::{self, RACE_KIND};

use super::replay::Numbers;
use super::{breadcrumb, replay};
use crate::base::lock::Lock;
use crate::base::own_stack;
use crate::detect::leaks::host_verdict;
use crate::detect::{All, Crash, Detector};
use crate::test::records::Scope;
use crate::test::report::{self, Bucket, Note, Place, wire};
use crate::test::{cleanup, fresh_kernel, halt, platform};

static RUNNING: Lock<Option<Running>> = Lock::new(None);

/// How many searches the running test has begun.
static SEARCHES: AtomicU32 = AtomicU32::new(0);

/// Says in a note what the round with these numbers did. It may run in the middle of a crash.
pub type Describe = fn(&mut Note, &[u32]);

#[derive(Clone, Copy)]
struct Running {
    place: Place<'static>,
    describe: Describe,
    /// Always [`describe_round`]. A kernel with no search then does not link it.
    describe_round: fn(Running),
}

/// Which rounds a search is to run.
pub enum Wanted {
    Everything,
    /// Only what the rest of the test needs: the replay or the restart is for another search.
    Nothing,
    /// The one round with these numbers.
    Round(Numbers),
    /// Those that were left when it gave this state to [`Search::restart`].
    Rest(&'static [u8]),
}

/// A sweep or a race search in progress.
pub struct Search {
    kind: u8,
    /// Which search of its test this is, from 1.
    ordinal: u32,
    rounds: u32,
    last_progress: u32,
    /// The test's problems and the height of its cleanup stack when the round began.
    before_round: (u32, usize),
}

impl Search {
    /// Begins a search of the `kind` with this letter, or fails the test if one is running.
    pub fn begin(place: Place<'static>, kind: u8, describe: Describe) -> Option<Self> {
        let mut running = RUNNING.lock();
        if running.is_some() {
            drop(running);
            Note::new(Bucket::Failed, place).text(format_args!(
                "a sweep or race search cannot run inside another"
            ));
            return None;
        }
        *running = Some(Running {
            place,
            describe,
            describe_round,
        });
        Some(Self {
            kind,
            ordinal: SEARCHES.fetch_add(1, Ordering::Relaxed) + 1,
            rounds: 0,
            before_round: (0, 0),
            last_progress: platform::micros(),
        })
    }

    pub fn wanted(&self) -> Wanted {
        let replayed = replay::claim(self.kind, self.ordinal);
        let resumed = fresh_kernel::resumed().and_then(<[u8]>::split_first_chunk);
        let resumed = resumed.map(|(ordinal, state)| (u32::from_le_bytes(*ordinal), state));
        match (resumed, replayed) {
            (Some((ordinal, state)), _) if ordinal == self.ordinal => Wanted::Rest(state),
            (Some((ordinal, _)), _) if ordinal > self.ordinal => Wanted::Nothing,
            (_, Some(numbers)) => Wanted::Round(numbers),
            _ if replay::is_requested() => Wanted::Nothing,
            _ => Wanted::Everything,
        }
    }

    /// See [`restart`].
    #[allow(dead_code, reason = "only a race search restarts")]
    pub fn restart(&self, state: &[u8]) {
        restart(state);
    }

    /// Runs `body` as the round with these `numbers`, then its deferred actions and the detectors'
    /// checks. If anything went wrong, describes the round and gives `false`.
    #[allow(dead_code, reason = "a sweep calls the two halves")]
    pub fn round(&mut self, numbers: &[u32], body: &mut dyn FnMut()) -> bool {
        self.begin_round(numbers) && {
            body();
            self.end_round()
        }
    }

    /// The part of [`Self::round`] before the body. Gives `false` if that is not to run.
    #[inline]
    pub fn begin_round(&mut self, numbers: &[u32]) -> bool {
        if fresh_kernel::is_kernel_unusable() {
            return false;
        }
        self.before_round = (report::problems(), cleanup::height());
        breadcrumb::set(self.kind, self.ordinal, numbers);
        All::begin(Scope::Round);
        true
    }

    /// The part after the body.
    #[inline(never)]
    pub fn end_round(&mut self) -> bool {
        let (problems, deferred) = self.before_round;
        cleanup::run_down_to(deferred);
        All::end(Scope::Round);
        self.show_progress();
        let clean = report::problems() == problems;
        let explain = || {
            own_stack::run(|| {
                describe();
                All::explain();
            })
        };
        host_verdict::describe_round(|| _ = clean.then(explain));
        if !clean {
            explain();
        }
        breadcrumb::clear();
        clean
    }

    fn show_progress(&mut self) {
        const EVERY_MICROS: u32 = 5_000;
        const EVERY_ROUNDS_WITHOUT_CLOCK: u32 = 8;
        self.rounds = self.rounds.wrapping_add(1);
        let now = platform::micros();
        if now.wrapping_sub(self.last_progress) >= EVERY_MICROS
            || now == 0 && self.rounds.is_multiple_of(EVERY_ROUNDS_WITHOUT_CLOCK)
        {
            self.last_progress = now;
            wire::show_progress();
        }
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        *RUNNING.lock() = None;
    }
}

/// Starts the test again on a fresh kernel, where the running search gets `state` back, of up to 120
/// bytes. Returns only if no host is attached.
pub fn restart(state: &[u8]) {
    let ordinal = SEARCHES.load(Ordering::Relaxed).to_le_bytes();
    let bytes = ordinal.iter().chain(state).copied();
    fresh_kernel::restart(&heapless::Vec::<u8, MAX_STATE>::from_iter(bytes));
}

/// Says which round is running, if one is.
fn describe() {
    if let Some(running) = RUNNING.lock_in_crash().and_then(|running| *running) {
        (running.describe_round)(running);
    }
}

fn describe_round(running: Running) {
    if let Some(name) = breadcrumb::get() {
        let mut note = Note::open(NoteKind::Problem, running.place);
        (running.describe)(&mut note, &name.numbers);
        let payload = trail::payload(name.kind, name.search, &name.numbers);
        note.replay(format_args!("{payload}"), name.kind == RACE_KIND);
    }
}

/// Adds to a crash report where the test was, and what the harness was doing to the kernel.
pub fn explain_crash(crash: Crash) {
    halt::describe_place();
    own_stack::run(|| {
        describe();
        All::on_crash(crash);
    });
}

/// Ends a failed test that cannot go on, because it has left the kernel in the middle of something.
pub fn abandon_test() -> ! {
    // SAFETY: this function ends with `finish`.
    unsafe { halt::begin() };
    explain_crash(Crash::Other);
    halt::finish(kharness_protocol::event::Cause::Abandoned)
}

#[inline]
pub fn finish_test() {
    SEARCHES.store(0, Ordering::Relaxed);
}
