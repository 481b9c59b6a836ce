//! Buffers too large for a kernel's stack, taken from the arena.

use core::alloc::Layout;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering};

use linked_list_allocator::Heap;

use crate::arena::{RAISE_LIMIT, Region};
use crate::lock::Lock;
use crate::report::{Bucket, Note, Place};
use crate::runner;

/// The size of the guard on each side of a buffer, and the buffer's alignment.
const GUARD: usize = 64;
const GUARD_BYTE: u8 = 0xfd;

static POOL: Lock<Pool> = Lock::new(Pool {
    unused: None,
    heap: Heap::empty(),
    latest: Place::UNKNOWN,
});

static LIVE: AtomicUsize = AtomicUsize::new(0);

struct Pool {
    /// The region until the first buffer, so that a kernel that wants none links no allocator.
    unused: Option<Region>,
    heap: Heap,
    latest: Place<'static>,
}

pub fn install(region: Region) {
    POOL.lock().unused = Some(region);
}

/// A zeroed buffer from [`scratch`]. Dropping it checks its guards and frees it.
pub struct Scratch {
    block: NonNull<u8>,
    layout: Layout,
    place: Place<'static>,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Scratch {}
// SAFETY: as above.
unsafe impl Sync for Scratch {}

/// A zeroed buffer of `bytes`, aligned to 64, outside fault injection and the ledgers.
///
/// A write just before or after it fails the test, and so does a buffer that outlives the test.
///
/// # Panics
/// If the arena has no room for it.
#[track_caller]
pub fn scratch(bytes: usize) -> Scratch {
    let place = Place::caller();
    let mut pool = POOL.lock();
    if let Some(region) = pool.unused.take_if(|region| region.len() > GUARD) {
        pool.heap.init_from_slice(region);
    }
    let layout = Layout::from_size_align(bytes.saturating_add(2 * GUARD), GUARD).ok();
    let layout = layout.filter(|layout| layout.size() <= pool.heap.free());
    let block = layout.and_then(|layout| pool.heap.allocate_first_fit(layout).ok());
    let free = pool.heap.free();
    pool.latest = place;
    // Under the lock, where a race search does not see it.
    LIVE.fetch_add(block.is_some().into(), Ordering::Relaxed);
    drop(pool);
    let (Some(block), Some(layout)) = (block, layout) else {
        panic!("no room for {bytes} bytes of scratch, {free} are free: {RAISE_LIMIT}");
    };
    // SAFETY: the block holds the buffer and both guards.
    unsafe {
        block.write_bytes(GUARD_BYTE, GUARD);
        block.add(GUARD).write_bytes(0, bytes);
        block.add(GUARD + bytes).write_bytes(GUARD_BYTE, GUARD);
    }
    Scratch {
        block,
        layout,
        place,
    }
}

impl Scratch {
    fn buffer(&self) -> NonNull<[u8]> {
        // SAFETY: the first guard lies inside the block.
        let start = unsafe { self.block.add(GUARD) };
        NonNull::slice_from_raw_parts(start, self.layout.size() - 2 * GUARD)
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer is initialised, and ours until we drop.
        unsafe { self.buffer().as_ref() }
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { self.buffer().as_mut() }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let size = self.len();
        let mut intact = true;
        for (offset, side) in [(0, "before the start"), (GUARD + size, "past the end")] {
            // SAFETY: both guards lie inside the block.
            let guard = unsafe { self.block.add(offset).cast::<[u8; GUARD]>().read_volatile() };
            if guard != [GUARD_BYTE; GUARD] {
                intact = false;
                Note::new(Bucket::Failed, self.place).text(format_args!(
                    "something wrote {side} of this scratch buffer of {size} bytes"
                ));
            }
        }
        let mut pool = POOL.lock();
        LIVE.fetch_sub(1, Ordering::Relaxed);
        if intact {
            // SAFETY: the block came from this heap with this layout.
            unsafe { pool.heap.deallocate(self.block, self.layout) };
        } else {
            runner::taint();
        }
    }
}

#[inline]
pub fn live() -> usize {
    LIVE.load(Ordering::Relaxed)
}

/// Fails the test if more buffers are live than `before` it.
#[inline]
pub fn check_freed(before: usize) {
    #[cold]
    fn report(kept: usize) {
        let place = POOL.lock().latest;
        Note::new(Bucket::Failed, place).text(format_args!(
            "{kept} scratch buffer(s) outlived the test; the latest was made here"
        ));
        runner::taint();
    }

    if live() > before {
        report(live() - before);
    }
}
