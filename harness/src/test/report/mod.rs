//! The running test's standing, and how it gets out of the kernel.
//!
//! Any CPU may lower the standing at any time. Only the runner resets it, with a swap, so a
//! failure is never lost: at worst it falls on the next test or on the run.

mod note;
mod text;
pub mod wire;

use core::sync::atomic::{AtomicU8, AtomicU32, Ordering};

pub use kharness_protocol::phrase::Phrase;
pub use kharness_protocol::summary::Bucket;
pub use note::{Note, Place};

/// Problems past this many in one test are counted, not shown.
const PROBLEMS_SHOWN: u32 = 100;

static WORST: AtomicU8 = AtomicU8::new(Bucket::Passed as u8);
static PROBLEMS: AtomicU32 = AtomicU32::new(0);

/// Puts the test in `bucket`, unless it is in an earlier one. Says whether to show why.
fn lower(bucket: Bucket) -> bool {
    WORST.fetch_min(bucket as u8, Ordering::SeqCst);
    !bucket.is_red() || PROBLEMS.fetch_add(1, Ordering::Relaxed) < PROBLEMS_SHOWN
}

/// The bucket that the test would land in now.
#[inline]
pub fn standing() -> Bucket {
    bucket(WORST.load(Ordering::SeqCst))
}

/// How many problems the test has had.
#[inline]
pub fn problems() -> u32 {
    PROBLEMS.load(Ordering::Relaxed)
}

/// Gives the test's bucket, and starts the next test as passed.
#[inline]
pub fn judge() -> Bucket {
    if standing() == Bucket::Passed {
        return Bucket::Passed;
    }
    judge_other_result()
}

#[cold]
#[cfg_attr(target_pointer_width = "64", inline(never))]
fn judge_other_result() -> Bucket {
    let hidden = PROBLEMS
        .swap(0, Ordering::Relaxed)
        .saturating_sub(PROBLEMS_SHOWN);
    if hidden > 0 {
        Note::context()
            .number(hidden as usize)
            .say(Phrase::MoreProblems);
    }
    bucket(WORST.swap(Bucket::Passed as u8, Ordering::SeqCst))
}

#[inline]
fn bucket(number: u8) -> Bucket {
    let known = Bucket::ALL.get(usize::from(number));
    known.copied().unwrap_or(Bucket::Failed)
}

/// Fails the test with `message`, at the line of the outermost `#[track_caller]` call.
#[cold]
#[track_caller]
pub fn fail(message: core::fmt::Arguments) {
    Note::new(Bucket::Failed, Place::caller()).text(message);
}
