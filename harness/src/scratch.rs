//! Buffers too large for a kernel's stack, taken from the arena.

use core::alloc::Layout;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering};

use linked_list_allocator::Heap;

use crate::base::arena::{RAISE_LIMIT, Region};
use crate::base::lock::Lock;
use crate::base::signal::unwatched;
use crate::runner;
use crate::test::report::{Bucket, Note, Place};

/// The size of the guard on each side of a buffer, and the buffer's alignment.
const GUARD: usize = 64;
const GUARD_BYTE: u8 = 0xfd;
const MOST_WATCHED: usize = if cfg!(feature = "red-zones") { 16 } else { 0 };

static POOL: Lock<Pool> = Lock::new(Pool {
    unused: None,
    heap: Heap::empty(),
    latest: Place::UNKNOWN,
    watched: heapless::Vec::new(),
});

static LIVE: AtomicUsize = AtomicUsize::new(0);

struct Pool {
    /// The region until the first buffer, so that a kernel that wants none links no allocator.
    unused: Option<Region>,
    heap: Heap,
    latest: Place<'static>,
    /// Copies of the first live buffers, whose guards an expected panic checks.
    watched: heapless::Vec<Block, MOST_WATCHED>,
}

/// A buffer with a guard on each side.
#[derive(Clone, Copy)]
struct Block {
    start: NonNull<u8>,
    layout: Layout,
    place: Place<'static>,
}

// SAFETY: it is only an address, which a `Scratch` owns as a `Box<[u8]>` does its bytes.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

pub fn install(region: Region) {
    POOL.lock().unused = Some(region);
}

/// A zeroed buffer from [`scratch`]. Dropping it checks its guards and frees it.
pub struct Scratch(Block);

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
    let (Some(start), Some(layout)) = (block, layout) else {
        drop(pool);
        panic!("no room for {bytes} bytes of scratch, {free} are free: {RAISE_LIMIT}");
    };
    let block = Block {
        start,
        layout,
        place,
    };
    // Under the lock, where a race search does not see it.
    LIVE.fetch_add(1, Ordering::Relaxed);
    // SAFETY: the block holds the buffer and both guards.
    unsafe {
        start.write_bytes(GUARD_BYTE, GUARD);
        start.add(GUARD + bytes).write_bytes(GUARD_BYTE, GUARD);
    }
    _ = pool.watched.push(block);
    drop(pool);
    // SAFETY: as above.
    unwatched(|| unsafe { start.add(GUARD).write_bytes(0, bytes) });
    Scratch(block)
}

impl Block {
    /// Fails the test for a damaged guard, and says whether both are whole.
    ///
    /// # Safety
    /// The block is live.
    unsafe fn check_guards(&self) -> bool {
        let size = self.layout.size() - 2 * GUARD;
        let mut intact = true;
        for (offset, side) in [(0, "before the start"), (GUARD + size, "past the end")] {
            // SAFETY: both guards lie inside the block.
            let guard = unsafe { self.start.add(offset).cast::<[u8; GUARD]>().read_volatile() };
            if guard != [GUARD_BYTE; GUARD] {
                intact = false;
                Note::new(Bucket::Failed, self.place).text(format_args!(
                    "something wrote {side} of this scratch buffer of {size} bytes"
                ));
            }
        }
        intact
    }
}

impl Scratch {
    fn buffer(&self) -> NonNull<[u8]> {
        // SAFETY: the first guard lies inside the block.
        let start = unsafe { self.0.start.add(GUARD) };
        NonNull::slice_from_raw_parts(start, self.0.layout.size() - 2 * GUARD)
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
        // SAFETY: it is ours until this returns.
        let intact = unwatched(|| unsafe { self.0.check_guards() });
        let mut pool = POOL.lock();
        pool.watched.retain(|block| block.start != self.0.start);
        LIVE.fetch_sub(1, Ordering::Relaxed);
        if intact {
            // SAFETY: the block came from this heap with this layout.
            unsafe { pool.heap.deallocate(self.0.start, self.0.layout) };
        } else {
            runner::taint();
        }
    }
}

/// Checks the buffers that a panic keeps from being dropped.
pub fn check_in_crash() {
    if MOST_WATCHED != 0 {
        for block in &POOL.seize().watched {
            // SAFETY: a buffer leaves the list before it is freed.
            unsafe { block.check_guards() };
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
