//! The comparison at the end of a test or a round, and what a test may declare about it.

use core::panic::Location;
use core::sync::atomic::{AtomicBool, Ordering};

use super::book::{BOOK, Book, OPEN, Record, Scope};
use super::{HEAP, THREADS, quarantine};
use crate::base::lock::Lock;
use crate::runner;
use crate::test::platform;
use crate::test::report::{self, Bucket, Note, Phrase, Place};

/// Origins past this many are summed up. Each one shown costs a pass over the records.
const ORIGINS_SHOWN: usize = 16;
const SIZES_SHOWN: usize = 8;

/// What the test has declared, for each [`Scope`].
static DECLARED: Lock<[Declared; 2]> = Lock::new([Declared::NOTHING; 2]);
static ANY_DECLARED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
struct Declared {
    expected: Option<(usize, &'static Location<'static>)>,
    ignored: bool,
    /// The line of the last remark, so that a sweep does not repeat it in each round.
    remarked: Option<&'static Location<'static>>,
}

impl Declared {
    const NOTHING: Self = Self {
        expected: None,
        ignored: false,
        remarked: None,
    };
}

/// Declares that exactly `bytes` of heap outlive this test, or this round of a sweep. More or
/// less fails it. Several calls add up.
#[track_caller]
pub fn expect_leak(bytes: usize, why: &str) {
    let place = Location::caller();
    declare(
        why,
        format_args!("expects to leak {bytes} bytes"),
        |declared| {
            let earlier = declared.expected.map_or(0, |(bytes, _)| bytes);
            declared.expected = Some((earlier.saturating_add(bytes), place));
        },
    );
}

/// Declares that this test's leaks, in every ledger, are not to be judged. Reports show `why`.
#[track_caller]
pub fn ignore_leaks(why: &str) {
    declare(why, format_args!("ignores leaks"), |declared| {
        declared.ignored = true;
    });
}

#[track_caller]
fn declare(why: &str, what: core::fmt::Arguments, change: impl FnOnce(&mut Declared)) {
    if why.trim_ascii().is_empty() {
        return report::fail(format_args!("a test that {what} must say why"));
    }
    let scope = BOOK.lock().scope;
    let here = Some(Location::caller());
    let mut all = DECLARED.lock();
    let declared = &mut all[scope as usize];
    change(declared);
    let repeated = core::mem::replace(&mut declared.remarked, here) == here;
    drop(all);
    ANY_DECLARED.store(true, Ordering::Relaxed);
    if !repeated {
        Note::new(Bucket::Passed, Place::caller()).text(format_args!("{what}: {why}"));
    }
}

/// Takes what was declared for `scope`. A test that ignores leaks ignores those of its rounds.
#[inline]
fn take_declared(scope: Scope) -> Declared {
    if !ANY_DECLARED.load(Ordering::Relaxed) {
        return Declared::NOTHING;
    }
    let [test, round] = &mut *DECLARED.lock();
    if scope == Scope::Test {
        ANY_DECLARED.store(false, Ordering::Relaxed);
        *round = Declared::NOTHING;
        return core::mem::replace(test, Declared::NOTHING);
    }
    Declared {
        expected: round.expected.take(),
        ignored: core::mem::take(&mut round.ignored) || test.ignored,
        remarked: None,
    }
}

#[inline]
pub fn open_test() {
    OPEN.store(true, Ordering::Relaxed);
}

pub fn open_round() {
    BOOK.lock().scope = Scope::Round;
}

#[inline]
pub fn close_test() {
    close(Scope::Test);
}

pub fn close_round() {
    close(Scope::Round);
}

fn close(scope: Scope) {
    if let Some(settle) = platform::active().and_then(|platform| platform.settle) {
        settle();
    }
    quarantine::drain();
    let declared = take_declared(scope);
    let mut book = BOOK.lock();
    let keeps_blocks = quarantine::ON && core::mem::take(&mut book.keeps_blocks[scope as usize]);
    let holds = book.held[scope as usize] > 0;
    if quarantine::ON && (holds || keeps_blocks) {
        book.check_live_blocks();
        // What a round keeps, the rest of its test can still overrun.
        book.keeps_blocks[Scope::Test as usize] = scope == Scope::Round;
    }
    if holds || book.full_at > 0 || declared.expected.is_some() {
        book.audit(scope, declared);
    }
    book.scope = Scope::Test;
    if scope == Scope::Test {
        OPEN.store(false, Ordering::Relaxed);
        book.records.clear();
        book.origins.clear();
    }
}

impl Book {
    fn leaks(&self, scope: Scope) -> impl Iterator<Item = (usize, &Record)> {
        let records = (0..self.records.len()).map(|index| (index, &self.records[index]));
        records.filter(move |(_, record)| record.scope == scope && record.amount > 0)
    }

    /// Writes off the leaks that are `chosen`, and gives their number and their sum.
    fn write_off(&mut self, scope: Scope, chosen: &dyn Fn(&Record) -> bool) -> (usize, usize) {
        let (mut count, mut sum) = (0, 0usize);
        for index in 0..self.records.len() {
            let record = self.records[index];
            if record.scope == scope && record.amount > 0 && chosen(&record) {
                (count, sum) = (count + 1, sum.saturating_add(record.amount as usize));
                self.set_amount(index, 0);
            }
        }
        (count, sum)
    }

    #[cold]
    fn audit(&mut self, scope: Scope, declared: Declared) {
        let full_at = core::mem::take(&mut self.full_at);
        if full_at > 0 && !declared.ignored {
            Note::new(Bucket::Failed, Place::UNKNOWN)
                .say(Phrase::OutOfRoomAt)
                .number(full_at)
                .say(Phrase::LiveItems);
        }
        let mut heap_bytes = 0;
        for (_, record) in self.leaks(scope) {
            if record.ledger.is(&THREADS) {
                runner::taint();
            } else if record.ledger.is(&HEAP) {
                heap_bytes += record.amount as usize;
            }
        }
        match declared.expected {
            Some((bytes, _)) if bytes == heap_bytes => {
                self.write_off(scope, &|record| record.ledger.is(&HEAP));
            }
            Some((bytes, place)) => {
                Note::new(Bucket::Failed, place.into()).text(format_args!(
                    "expected a leak of {bytes} bytes, but {heap_bytes} bytes leaked"
                ));
            }
            None => {}
        }
        if declared.ignored {
            self.write_off(scope, &|_| true);
        }
        for _ in 0..ORIGINS_SHOWN {
            self.report_first_origin(scope);
        }
        let worst = self.leaks(scope).map(|(_, r)| r.ledger.bucket).min();
        if let Some(bucket) = worst {
            let (count, _) = self.write_off(scope, &|_| true);
            Note::new(bucket, Place::UNKNOWN)
                .number(count)
                .say(Phrase::MoreLeaks);
        }
    }

    fn report_first_origin(&mut self, scope: Scope) {
        if self.held[scope as usize] == 0 {
            return;
        }
        let Some((index, &first)) = self.leaks(scope).next() else {
            return;
        };
        let ledger = first.ledger;
        let alike = |record: &Record| record.origin == first.origin && record.ledger.is(ledger);
        let sizes = self.leaks(scope).filter(|(_, record)| alike(record));
        let sizes = sizes
            .take(SIZES_SHOWN)
            .map(|(_, record)| record.amount as usize);
        let sizes: heapless::Vec<usize, SIZES_SHOWN> = sizes.collect();
        let id = self.records.key(index) as usize;
        let (count, sum) = self.write_off(scope, &alike);

        let mut note = Note::new(ledger.bucket, Place::UNKNOWN);
        if ledger.is(&THREADS) {
            note.number(count).say(Phrase::ThreadsLeft).number(id);
        } else if count == 1 {
            note.text(format_args!(
                "{} leak: {sum}{} (id {id:#x})",
                ledger.name, ledger.unit
            ));
        } else {
            note.text(format_args!(
                "{} leak: {sum}{} in {count} items, of size",
                ledger.name, ledger.unit
            ));
            for size in &sizes {
                note.text(format_args!(" {size}"));
            }
            if count > sizes.len() {
                note.text(format_args!(" ..."));
            }
        }
        note.frames(self.trace(&first).frames());
    }
}
