//! Buffers too large for a kernel's stack, taken from the arena. Each has a *guard* of known bytes
//! on either side, which shows a write beside it.

use core::alloc::Layout;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering};

use linked_list_allocator::Heap;

use super::{Crash, Detector};
use crate::base::arena::{self, RAISE_LIMIT};
use crate::base::lock::Lock;
use crate::base::race_markers::unwatched;
use crate::test::fresh_kernel;
use crate::test::records::Scope;
use crate::test::report::{Bucket, Note, Place};

/// The size of the guard on each side of a buffer, and the buffer's alignment.
const GUARD: usize = 64;
const GUARD_BYTE: u8 = 0xfd;

/// Before the first guard lies the [`Link`] to the next older buffer.
const BUFFER_OFFSET: usize = 2 * GUARD;

static POOL: Lock<Pool> = Lock::new(Pool {
    heap: Heap::empty(),
    newest: None,
});

/// Whether the test has made a buffer.
static USED: AtomicBool = AtomicBool::new(false);

struct Pool {
    heap: Heap,
    /// The start of the list of the test's live buffers.
    newest: Link,
}

type Link = Option<Block>;

/// A buffer with its link and its guards.
#[derive(Clone, Copy)]
struct Block {
    start: NonNull<u8>,
    layout: Layout,
    place: Place<'static>,
}

// SAFETY: it is only an address, which a `Scratch` owns as a `Box<[u8]>` does its bytes.
unsafe impl Send for Block {}
// SAFETY: a shared `Scratch` only reads its bytes.
unsafe impl Sync for Block {}

pub struct ScratchBuffers;

impl Detector for ScratchBuffers {
    #[inline]
    fn end(scope: Scope) {
        if scope == Scope::Test && USED.load(Ordering::Relaxed) {
            USED.store(false, Ordering::Relaxed);
            if let Some(block) = POOL.lock().newest.take() {
                Note::new(Bucket::Failed, block.place)
                    .text(format_args!("this scratch buffer outlived the test"));
                fresh_kernel::request();
            }
        }
    }

    /// Checks the buffers that the panic keeps from being dropped.
    fn on_crash(crash: Crash) {
        if crash == Crash::Expected && USED.load(Ordering::Relaxed) {
            // No panic happens under this lock.
            let pool = POOL.lock();
            let mut next = pool.newest;
            // SAFETY: a buffer leaves the list before it is freed. Its guard protects its link.
            while let Some(block) = next.filter(|block| unsafe { block.check_guards() }) {
                // SAFETY: as above.
                next = unsafe { *block.link() };
            }
        }
    }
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
    let mut pool = POOL.lock();
    // The heap begins with the first buffer, so that a kernel that wants none links no allocator.
    let spare = core::mem::take(&mut *arena::SPARE.lock());
    if spare.len() > GUARD {
        pool.heap.init_from_slice(spare);
    }
    let layout = Layout::from_size_align(bytes.saturating_add(BUFFER_OFFSET + GUARD), GUARD).ok();
    let layout = layout.filter(|layout| layout.size() <= pool.heap.free());
    let start = layout.and_then(|layout| pool.heap.allocate_first_fit(layout).ok());
    let (Some(start), Some(layout)) = (start, layout) else {
        let free = pool.heap.free();
        drop(pool);
        panic!("no room for {bytes} bytes of scratch, {free} are free: {RAISE_LIMIT}");
    };
    let block = Block {
        start,
        layout,
        place: Place::caller(),
    };
    // Under the lock, where a race search does not see it.
    USED.store(true, Ordering::Relaxed);
    // SAFETY: the new block has room for the link and both guards.
    unsafe {
        block.link().write(pool.newest.replace(block));
        for (guard, _) in block.guards() {
            guard.write([GUARD_BYTE; GUARD]);
        }
    }
    drop(pool);
    // SAFETY: the buffer lies inside the new block.
    unwatched(|| unsafe { start.add(BUFFER_OFFSET).write_bytes(0, bytes) });
    Scratch(block)
}

impl Block {
    fn size(&self) -> usize {
        self.layout.size() - BUFFER_OFFSET - GUARD
    }

    fn link(&self) -> *mut Link {
        const { assert!(size_of::<Link>() <= BUFFER_OFFSET - GUARD) };
        self.start.as_ptr().cast()
    }

    fn guards(&self) -> [(*mut [u8; GUARD], &str); 2] {
        let at = |offset| self.start.as_ptr().wrapping_add(offset).cast();
        [
            (at(BUFFER_OFFSET - GUARD), "before the start"),
            (at(BUFFER_OFFSET + self.size()), "past the end"),
        ]
    }

    /// Fails the test for a damaged guard, and says whether both are whole.
    ///
    /// # Safety
    /// The block is live.
    unsafe fn check_guards(&self) -> bool {
        let mut intact = true;
        for (guard, side) in self.guards() {
            // SAFETY: both guards lie inside the live block.
            if unsafe { guard.read_volatile() } != [GUARD_BYTE; GUARD] {
                intact = false;
                Note::new(Bucket::Failed, self.place).text(format_args!(
                    "something wrote {side} of this scratch buffer of {} bytes",
                    self.size()
                ));
            }
        }
        intact
    }
}

impl Scratch {
    fn buffer(&self) -> NonNull<[u8]> {
        // SAFETY: the buffer lies inside the block.
        let start = unsafe { self.0.start.add(BUFFER_OFFSET) };
        NonNull::slice_from_raw_parts(start, self.0.size())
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
        // SAFETY: the buffer is initialised, and only `self` leads to it.
        unsafe { self.buffer().as_mut() }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: the block is ours until this returns.
        let intact = unwatched(|| unsafe { self.0.check_guards() });
        let mut pool = POOL.lock();
        if !intact {
            // The links may be damaged too.
            pool.newest = None;
            return fresh_kernel::request();
        }
        let mut link = &raw mut pool.newest;
        // SAFETY: each block on the list is live, and the lock protects the links. This block came
        // from the heap with this layout.
        unsafe {
            while let Some(block) = *link {
                if block.start == self.0.start {
                    *link = *block.link();
                    break;
                }
                link = block.link();
            }
            pool.heap.deallocate(self.0.start, self.0.layout);
        }
    }
}
