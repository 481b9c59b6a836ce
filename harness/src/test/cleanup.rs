//! Deferred actions: a stack of closures in the arena, each followed by its header.
//!
//! Both are stored unaligned, so that a small arena loses nothing to padding.

use core::sync::atomic::{AtomicUsize, Ordering};

use crate::base::arena::{Arena, RAISE_LIMIT, Region};
use crate::base::lock::{Guard, Lock};
use crate::test::report;

static STACK: Lock<Option<Region>> = Lock::new(None);

/// The bytes in use. It changes only under the lock.
static HEIGHT: AtomicUsize = AtomicUsize::new(0);

type Held = Guard<'static, Option<Region>>;

#[repr(C, packed)]
struct Header {
    call: unsafe fn(*const u8, Held),
    size: usize,
}

pub fn install(arena: &mut Arena) {
    *STACK.lock() = Some(arena.share(8, 1 << 20));
}

/// Runs `action` after the test's body, last in first out, whether the test passed or failed.
/// Inside a sweep or a race search it runs after the round.
///
/// After a panic it does not run: the next test gets a fresh kernel.
#[track_caller]
pub fn defer<F: FnOnce() + Send + 'static>(action: F) {
    /// # Safety
    /// `closure` holds an `F` that nothing else will read.
    unsafe fn call<F: FnOnce()>(closure: *const u8, held: Held) {
        // SAFETY: `closure` holds an `F` that is read only here. The lock keeps the bytes from being reused until now.
        let action = unsafe { closure.cast::<F>().read_unaligned() };
        drop(held);
        action();
    }

    let header = Header {
        call: call::<F>,
        size: size_of::<F>(),
    };
    let mut stack = STACK.lock();
    let start = height();
    let end = start + header.size + size_of::<Header>();
    let Some(room) = stack.as_mut().and_then(|bytes| bytes.get_mut(start..end)) else {
        drop(stack);
        return report::fail(format_args!("the cleanup stack is full: {RAISE_LIMIT}"));
    };
    let room = room.as_mut_ptr();
    // SAFETY: `room` has space for both.
    unsafe {
        room.cast::<F>().write_unaligned(action);
        room.add(header.size).cast::<Header>().write(header);
    }
    HEIGHT.store(end, Ordering::Relaxed);
}

#[inline]
pub fn height() -> usize {
    HEIGHT.load(Ordering::Relaxed)
}

/// Runs the actions deferred since the stack had the height `mark`, and any that they defer.
#[inline]
pub fn run_down_to(mark: usize) {
    while height() > mark {
        run_last();
    }
}

fn run_last() {
    let stack = STACK.lock();
    let (Some(bytes), Some(at)) = (&*stack, height().checked_sub(size_of::<Header>())) else {
        return;
    };
    let bytes = bytes.as_ptr().cast::<u8>();
    // SAFETY: `defer` left a header at the top and its closure below. Lowering the height gives
    // the closure up, so it is read once.
    unsafe {
        let Header { call, size } = bytes.add(at).cast::<Header>().read();
        HEIGHT.store(at - size, Ordering::Relaxed);
        call(bytes.add(at - size), stack);
    }
}
