//! Waiting for another thread, for a limited time.

use crate::test::platform;

/// How long a thread waits for its partner, unless the test says otherwise.
pub const DEFAULT_TIMEOUT_MS: u32 = 2000;

/// A host may stop the whole machine for a while, so time alone does not show that the partner had
/// its chance.
const FEWEST_POLLS: u64 = 1000;
const POLLS_PER_MILLI_WITHOUT_CLOCK: u64 = 2000;

/// Lets other threads run, if the kernel has a hook for that.
pub fn yield_now() {
    match platform::active().and_then(|platform| platform.threads) {
        Some(threads) => (threads.yield_now)(),
        None => core::hint::spin_loop(),
    }
}

/// Calls `relax` until `done` holds. Gives `false` if `millis` pass first.
pub fn wait(millis: u32, relax: fn(), done: &mut dyn FnMut() -> bool) -> bool {
    let clock = platform::active().and_then(|platform| platform.micros);
    let (mut polls, mut began) = (0, None);
    while !done() {
        polls += 1;
        let waited = match clock.map(|micros| micros()) {
            Some(now) => now.saturating_sub(*began.get_or_insert(now)) / 1000,
            None => polls / POLLS_PER_MILLI_WITHOUT_CLOCK,
        };
        if polls > FEWEST_POLLS && waited >= millis.into() {
            return done();
        }
        relax();
    }
    true
}
