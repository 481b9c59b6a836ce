//! Leaves the verdict on leaks to a host that has `allow_leaks` rules, since only the host can name
//! the functions in a backtrace. Such a leak fails nothing here, so a search goes on past it.

use core::sync::atomic::{AtomicBool, Ordering};

use crate::base::backtrace::DEPTH;
use crate::test::report::wire;

static IS_WANTED: AtomicBool = AtomicBool::new(false);

/// Whether the running round has sent the host a leak.
static SENT_IN_ROUND: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn set_wanted(is_wanted: bool) {
    if DEPTH != 0 {
        IS_WANTED.store(is_wanted, Ordering::Relaxed);
    }
}

#[inline]
pub fn is_wanted() -> bool {
    DEPTH != 0 && IS_WANTED.load(Ordering::Relaxed)
}

/// Counts a leak that has been sent as a red result, so that the host notices if it is lost.
pub fn count_sent(in_round: bool) {
    SENT_IN_ROUND.store(in_round, Ordering::Relaxed);
    if let Some(mut wire) = wire::lock() {
        wire.red += 1;
    }
}

/// Calls `describe` if the round that has just ended sent a leak. The host shows those notes only
/// if it does not allow that leak.
#[inline]
pub fn describe_round(describe: impl FnOnce()) {
    if is_wanted() && SENT_IN_ROUND.swap(false, Ordering::Relaxed) {
        let mark = |on| wire::lock().map(|mut wire| wire.describes_leak = on);
        mark(true);
        describe();
        mark(false);
    }
}
