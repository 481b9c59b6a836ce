//! Keeps the last call that was made to fail where the host can read it after a hang.

use core::sync::atomic::{AtomicUsize, Ordering};

use kharness_protocol::trail::{CALL, FRAMES, SITE, WORDS};

use crate::base::backtrace::{Backtrace, DEPTH};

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
pub fn fail_call(call: u32, site: &'static str, trace: &Backtrace) {
    write(CALL, [call as usize]);
    write(SITE, [site.as_ptr().addr(), site.len()]);
    write(FRAMES, trace.frames().chain([0]));
}

#[inline(always)]
pub fn forget_call() {
    write(CALL, [0]);
}
