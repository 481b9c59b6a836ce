//! Leaks that a test declares: `expect_leak` and `ignore_leaks`.

use core::panic::Location;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::base::lock::Lock;
use crate::test::records::{HEAP, Ledger, RECORDS, Scope};
use crate::test::report::{self, Bucket, Note, Place};

/// In how many ledgers one test or round can expect a leak.
const MOST_LEDGERS: usize = 6;

/// What the test has declared, for each [`Scope`].
static DECLARED: Lock<[Declared; 2]> = Lock::new([Declared::NOTHING; 2]);
static ANY_DECLARED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Declared {
    pub expected: [Option<Expected>; MOST_LEDGERS],
    pub ignored: bool,
    /// The line of the last remark, so that a sweep does not repeat it in each round.
    remarked: Option<&'static Location<'static>>,
}

/// How much of one ledger is to leak, and the line that says so.
#[derive(Clone, Copy)]
pub struct Expected {
    pub ledger: &'static Ledger,
    pub amount: usize,
    pub place: &'static Location<'static>,
}

impl Declared {
    const NOTHING: Self = Self {
        expected: [None; MOST_LEDGERS],
        ignored: false,
        remarked: None,
    };
}

/// Declares that exactly `bytes` of heap outlive this test, or this round of a sweep. More or
/// less fails it. Several calls add up.
#[track_caller]
pub fn expect_leak(bytes: usize, why: &str) {
    HEAP.expect_leak(bytes, why);
}

impl Ledger {
    /// Declares that items of this ledger outlive this test, or this round of a sweep, and that their
    /// sizes add up to exactly `amount`. More or less fails it. Several calls add up.
    #[track_caller]
    pub fn expect_leak(&'static self, amount: usize, why: &str) {
        let (ledger, place, mut has_room) = (self, Location::caller(), true);
        let what = format_args!("expects to leak {}", self.quantity(amount));
        declare(why, what, |declared| {
            let mut slots = declared.expected.iter_mut();
            let Some(slot) = slots.find(|it| it.is_none_or(|it| it.ledger.is(self))) else {
                return has_room = false;
            };
            let amount = amount.saturating_add(slot.map_or(0, |it| it.amount));
            *slot = Some(Expected {
                ledger,
                amount,
                place,
            });
        });
        if !has_room {
            report::fail(format_args!(
                "a test can expect leaks in at most {MOST_LEDGERS} ledgers: split it"
            ));
        }
    }

    /// An amount as reports word it: "24 bytes" of the heap, or "2 (timers)".
    pub(super) fn quantity(&self, amount: usize) -> impl core::fmt::Display {
        core::fmt::from_fn(move |f| match self.unit {
            "" => write!(f, "{amount} ({})", self.name),
            unit => write!(f, "{amount}{unit}"),
        })
    }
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
    let scope = RECORDS.lock().scope;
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

#[inline]
pub fn is_any() -> bool {
    ANY_DECLARED.load(Ordering::Relaxed)
}

/// Takes what was declared for `scope`. A test that ignores leaks ignores those of its rounds.
#[inline]
pub fn take(scope: Scope) -> Declared {
    if !is_any() {
        return Declared::NOTHING;
    }
    let [test, round] = &mut *DECLARED.lock();
    if scope == Scope::Test {
        ANY_DECLARED.store(false, Ordering::Relaxed);
        *round = Declared::NOTHING;
        return core::mem::replace(test, Declared::NOTHING);
    }
    Declared {
        expected: core::mem::take(&mut round.expected),
        ignored: core::mem::take(&mut round.ignored) || test.ignored,
        remarked: None,
    }
}
