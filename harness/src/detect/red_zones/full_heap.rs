//! Tells a test that fails after the heap ran full that the red zones take room too.

use core::alloc::Layout;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{ON, zones};
use crate::test::report::Note;

/// The size of the last block that the allocator refused in this test or round, or 0.
static REFUSED: AtomicUsize = AtomicUsize::new(0);
/// What the zones added to it.
static ADDED: AtomicUsize = AtomicUsize::new(0);

/// The allocator has no room for a block, although the quarantine is empty.
#[inline]
pub fn note_refusal(layout: Layout) {
    if ON {
        ADDED.store(zones::overhead(layout.into()), Relaxed);
        REFUSED.store(layout.size(), Relaxed);
    }
}

#[inline(always)]
pub fn forget() {
    if ON {
        REFUSED.store(0, Relaxed);
    }
}

pub fn explain() {
    if ON && let size @ 1.. = REFUSED.swap(0, Relaxed) {
        let (added, least) = (
            ADDED.load(Relaxed),
            zones::overhead(Layout::new::<u8>().into()),
        );
        Note::context().text(format_args!(
            "the heap was full: it had no room for {size} bytes and their red zones, which add {added} bytes to this block and {least} to most others\n\
             give the heap more room, or turn the feature `red-zones` off: \
             set `default-features = false, features = [\"backtrace\", \"standalone\"]` on each `kharness` dependency"
        ));
    }
}
