//! Writes the trail, from which the host explains a hang or a triple fault under an injected fault.

use core::sync::atomic::{AtomicUsize, Ordering};

use kharness_protocol::trail::{CALL, FRAMES, ROUND, Round, SITE, SWEEP, WORDS};

use crate::base::backtrace::{DEPTH, Trace};

// Exported, or the compiler would drop what nothing in the kernel reads.
#[cfg_attr(all(feature = "enabled", feature = "backtrace"), unsafe(no_mangle))]
static KHARNESS_TRAIL: [AtomicUsize; WORDS] = [const { AtomicUsize::new(0) }; WORDS];

#[inline(always)]
fn write(start: usize, words: impl IntoIterator<Item = usize>) {
    if DEPTH != 0 {
        for (place, word) in KHARNESS_TRAIL[start..].iter().zip(words) {
            place.store(word, Ordering::Relaxed);
        }
    }
}

#[inline(always)]
pub fn enter_round(sweep: u32, round: Round) {
    write(SWEEP, [sweep as usize]);
    write(ROUND, [round.0 as usize]);
}

#[inline(always)]
pub fn leave_round() {
    write(SWEEP, [0]);
}

#[inline(always)]
pub fn fail_call(call: u32, site: &'static str, trace: &Trace) {
    write(CALL, [call as usize]);
    write(SITE, [site.as_ptr().addr(), site.len()]);
    write(FRAMES, trace.frames().chain([0]));
}

#[inline(always)]
pub fn forget_call() {
    write(CALL, [0]);
}
