//! Rounds: a sweep or a race search runs its closure many times inside one test, and each time
//! is followed by its own cleanup and leak check.

use core::sync::atomic::{AtomicU32, Ordering};

use kharness_protocol::event::Event;

use crate::base::lock::Lock;
use crate::ledger;
use crate::test::cleanup;
use crate::test::platform;
use crate::test::report::{self, Phrase, wire};

/// Says in a note which round is running, and how to replay it.
static DESCRIBE: Lock<Option<fn()>> = Lock::new(None);

/// The request's replay payload, until a search claims it.
static REPLAY: Lock<Replay> = Lock::new(Replay {
    payload: "",
    claimed: false,
});

/// How many searches the running test has begun.
static SEARCHES: AtomicU32 = AtomicU32::new(0);

struct Replay {
    payload: &'static str,
    claimed: bool,
}

/// What a replay asks of one search.
pub enum Wanted {
    /// There is no replay: search as usual.
    Everything,
    /// The replay is for another search of this test.
    Nothing,
    /// Run only the round that this text names.
    Round(&'static str),
}

/// A sweep or a race search in progress.
pub struct Search {
    /// Which search of its test this is, from 1.
    pub ordinal: u32,
    rounds: u32,
    last_progress: u32,
}

impl Search {
    /// Begins a search, or fails the test if one is running. `describe` runs when a round goes
    /// wrong, perhaps in the middle of a crash.
    #[track_caller]
    pub fn begin(describe: fn()) -> Option<Self> {
        let mut current = DESCRIBE.lock();
        if current.is_some() {
            drop(current);
            report::fail(format_args!(
                "a sweep or race search cannot run inside another"
            ));
            return None;
        }
        *current = Some(describe);
        Some(Self {
            ordinal: SEARCHES.fetch_add(1, Ordering::Relaxed) + 1,
            rounds: 0,
            last_progress: platform::micros(),
        })
    }

    /// A payload reads `KIND` `ORDINAL` `-` `ROUND`, where the kind is one letter.
    pub fn wanted(&self, kind: u8) -> Wanted {
        let mut replay = REPLAY.lock();
        let Some((&first, rest)) = replay.payload.as_bytes().split_first() else {
            return Wanted::Everything;
        };
        match take_number(rest) {
            (ordinal, [b'-', round @ ..]) if first == kind && ordinal == self.ordinal => {
                replay.claimed = true;
                let start = replay.payload.len() - round.len();
                Wanted::Round(replay.payload.get(start..).unwrap_or_default())
            }
            _ => Wanted::Nothing,
        }
    }

    /// Runs `body`, its deferred actions and the leak check. If anything went wrong, describes
    /// the round and gives `false`.
    pub fn round(&mut self, body: &mut dyn FnMut()) -> bool {
        let (problems, deferred) = (report::problems(), cleanup::height());
        ledger::open_round();
        body();
        cleanup::run_down_to(deferred);
        ledger::close_round();
        self.show_progress();
        let clean = report::problems() == problems;
        if !clean {
            describe();
        }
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
            wire::send(Event::Progress);
        }
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        *DESCRIBE.lock() = None;
    }
}

/// Splits leading decimal digits off `text`.
pub fn take_number(mut text: &[u8]) -> (u32, &[u8]) {
    let mut number = 0u32;
    while let [digit @ b'0'..=b'9', rest @ ..] = text {
        number = number
            .saturating_mul(10)
            .saturating_add((digit - b'0').into());
        text = rest;
    }
    (number, text)
}

/// Says which round is running, if one is.
pub fn describe() {
    let describe = *DESCRIBE.seize();
    if let Some(describe) = describe {
        describe();
    }
}

pub fn set_replay(payload: &'static str) {
    REPLAY.lock().payload = payload;
}

/// Ends a test. A replay that found nothing to replay must not look like a fixed bug.
#[inline]
pub fn finish_test(replaying: bool) {
    SEARCHES.store(0, Ordering::Relaxed);
    if replaying && !core::mem::take(&mut REPLAY.lock().claimed) {
        report::Note::new(report::Bucket::Failed, report::Place::UNKNOWN).say(Phrase::ReplayMissed);
    }
}
