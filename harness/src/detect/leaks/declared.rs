//! Leaks that a test declares: `expect_leak` and `ignore_leaks`.

use core::panic::Location;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::base::lock::Lock;
use crate::test::records::{RECORDS, Scope};
use crate::test::report::{self, Bucket, Note, Place};

/// What the test has declared, for each [`Scope`].
static DECLARED: Lock<[Declared; 2]> = Lock::new([Declared::NOTHING; 2]);
static ANY_DECLARED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Declared {
    /// How many bytes are to leak, and the line that says so.
    pub expected: Option<(usize, &'static Location<'static>)>,
    pub ignored: bool,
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

/// Takes what was declared for `scope`. A test that ignores leaks ignores those of its rounds.
#[inline]
pub fn take(scope: Scope) -> Declared {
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
