//! Finds heap damage: a write beside a block or into a freed one, and a wrong free.
//!
//! - A *red zone* is a few known bytes on each side of a block.
//! - A freed block is filled with *poison*, and waits in a short queue, the *quarantine*. A late
//!   write shows when the block leaves.

mod full_heap;
mod quarantine;
mod report;
mod zones;

use core::alloc::Layout;

pub use full_heap::note_refusal;
use quarantine::Quarantine;
use zones::Shape;

use super::{Block, Crash, Detector, Free};
use crate::base::arena::Arena;
use crate::base::lock::Lock;
use crate::base::own_stack;
use crate::test::platform::Platform;
use crate::test::records::{self, RECORDS, Scope};

const ON: bool = crate::ENABLED && cfg!(feature = "red-zones");
const MOST_WAITING: usize = 64;

static QUARANTINE: Lock<Quarantine<Block>> = Lock::new(Quarantine::EMPTY);

pub struct RedZones;

impl Detector for RedZones {
    fn install(arena: &mut Arena, _: &Platform) {
        if ON {
            *QUARANTINE.lock() =
                Quarantine::new(arena.share(16, MOST_WAITING * size_of::<Block>()));
        }
    }

    #[inline]
    fn begin(_: Scope) {
        full_heap::forget();
    }

    fn explain() {
        full_heap::explain();
    }

    #[inline]
    fn end(scope: Scope) {
        if ON {
            empty_quarantine();
            let records = RECORDS.lock();
            if records.has_live_items(scope) {
                own_stack::run(|| report::damaged_live_blocks(&records));
            }
        }
    }

    #[inline(always)]
    fn on_free(free: &mut Free) {
        let (true, Some(block)) = (ON, free.hand_back) else {
            return;
        };
        let shape = Shape::from(block.layout);
        // SAFETY: the block came from `add_zones` and is given up, unless the check says otherwise.
        // A wild pointer faults in the check, which fails the test too.
        unsafe {
            if let Err(damage) = zones::check(block.address, shape) {
                // The block stays out of the allocator, whose own data may be what was overwritten.
                free.hand_back = None;
                return report::wrong_free(&block, damage, free);
            }
            zones::mark_free(block.address, shape);
            if records::is_open() {
                zones::poison(block.address, shape);
                free.hand_back = QUARANTINE.lock_within(free.interrupts_off).push(block);
                if let Some(leaving) = &free.hand_back {
                    check_poison(leaving);
                }
            }
        }
    }

    fn on_crash(crash: Crash) {
        if !ON || crash != Crash::Expected {
            return full_heap::explain();
        }
        let (Some(mut waiting), Some(records)) =
            (QUARANTINE.lock_in_crash(), RECORDS.lock_in_crash())
        else {
            return report::unchecked();
        };
        report::damaged_live_blocks(&records);
        drop(records);
        // The allocator may be locked, so the blocks are not handed back.
        while let Some(block) = waiting.pop() {
            // SAFETY: it was poisoned before it was queued.
            unsafe { check_poison(&block) };
        }
    }
}

/// # Safety
/// The block was poisoned, and has not been handed back.
#[inline(always)]
unsafe fn check_poison(block: &Block) {
    // SAFETY: the caller has promised the same.
    if let Some(offset) = unsafe { zones::find_write(block.address, block.layout.into()) } {
        report::write_after_free(block, offset);
    }
}

/// What to ask the allocator for, so that a block of `layout` has room for its zones.
#[inline(always)]
pub fn padded(layout: Layout) -> Option<Layout> {
    let shape = Shape::from(layout);
    let overhead = if ON { zones::overhead(shape) } else { 0 };
    Layout::from_size_align(shape.size.wrapping_add(overhead), shape.align).ok()
}

/// Moves `block` from the start of its room to its place between the zones, and writes those.
///
/// # Safety
/// Its address is that of new memory of the [`padded`] layout.
#[inline(always)]
pub unsafe fn add_zones(block: &mut Block) {
    if ON {
        let shape = Shape::from(block.layout);
        block.address = block.address.wrapping_add(zones::offset(shape));
        // SAFETY: the padded layout has room for both zones.
        unsafe { zones::paint(block.address, shape) };
    }
}

/// Gives a block and its zones back to its allocator.
///
/// # Safety
/// The block came from [`add_zones`], and nobody uses it any more.
#[inline(always)]
pub unsafe fn hand_back(block: Block) {
    let shape = Shape::from(block.layout);
    let (mut size, mut start) = (shape.size, block.address);
    if ON {
        size = size.wrapping_add(zones::overhead(shape));
        start = start.wrapping_sub(zones::offset(shape));
    }
    // SAFETY: this is the address and the layout that the allocator knows the memory by.
    unsafe {
        let padded = Layout::from_size_align_unchecked(size, shape.align);
        (*block.allocator).dealloc(start, padded);
    }
}

/// Checks each waiting block and hands it back. Says whether there was one.
#[inline]
pub fn empty_quarantine() -> bool {
    let mut any = false;
    while ON && let Some(block) = { QUARANTINE.lock().pop() } {
        // SAFETY: it was poisoned before it was queued, and has left the queue.
        unsafe {
            check_poison(&block);
            hand_back(block);
        }
        any = true;
    }
    any
}

/// Drops the waiting blocks of the allocator that was at `address`, without handing them back.
#[cold]
pub fn forget_allocator(address: usize) {
    if ON {
        QUARANTINE
            .lock()
            .retain(|block| block.allocator.addr() != address);
    }
}

/// Checks the freed heap blocks that wait in quarantine, and hands them back to the allocator.
/// Call it before a test reads the allocator's own statistics.
#[inline(always)]
pub fn settle() {
    if ON {
        empty_quarantine();
    }
}
