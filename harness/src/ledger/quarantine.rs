//! Red zones and poison. A freed block is filled with poison and waits in a short queue, so that
//! a late write shows when the block leaves.

use core::alloc::Layout;

use super::HEAP;
use super::book::BOOK;
use crate::arena::{self, Region};

pub const ON: bool = crate::ENABLED && cfg!(feature = "red-zones");

/// The bytes added after each block.
pub const RED_ZONE: usize = if ON { 16 } else { 0 };

const RED_WORD: u64 = u64::from_ne_bytes([0xfd; 8]);
const POISON_WORD: u64 = u64::from_ne_bytes([0xdd; 8]);

/// Only this much of a block is poisoned, which bounds the cost of a free.
const POISONED: usize = 4096;
const MOST_WAITING: usize = 64;

/// A block that has been freed, and the way back to its allocator.
#[derive(Clone, Copy)]
pub struct Freed {
    pub block: *mut u8,
    /// With the red zone.
    pub layout: Layout,
    pub allocator: *const (),
    pub dealloc: unsafe fn(*const (), *mut u8, Layout),
}

// SAFETY: the block has no other owner, and the allocator is a `Sync` static.
unsafe impl Send for Freed {}

/// A ring: the `len` places from `oldest` on are initialised.
pub struct Quarantine {
    ring: Region<Freed>,
    oldest: usize,
    len: usize,
}

impl Quarantine {
    pub const EMPTY: Self = Self {
        ring: arena::empty(),
        oldest: 0,
        len: 0,
    };

    pub fn new(region: &mut Region, most_bytes: usize) -> Self {
        let bytes = most_bytes.min(MOST_WAITING * size_of::<Freed>());
        Self {
            ring: arena::carve(region, if ON { bytes } else { 0 }),
            ..Self::EMPTY
        }
    }

    #[inline(always)]
    fn wrap(&self, index: usize) -> usize {
        index.checked_sub(self.ring.len()).unwrap_or(index)
    }

    /// Adds a block, and gives the one that must leave to make room.
    #[inline(always)]
    pub fn push(&mut self, freed: Freed) -> Option<Freed> {
        if self.ring.is_empty() {
            return Some(freed);
        }
        let leaving = (self.len == self.ring.len()).then(|| self.pop()).flatten();
        let place = self.wrap(self.oldest + self.len);
        self.ring[place].write(freed);
        self.len += 1;
        leaving
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Freed> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: the type's invariant.
        let freed = unsafe { self.ring[self.oldest].assume_init() };
        self.oldest = self.wrap(self.oldest + 1);
        Some(freed)
    }
}

/// Lets every waiting block go, and says whether there was one.
#[inline]
pub fn drain() -> bool {
    let mut any = false;
    while ON && let Some(freed) = { BOOK.lock().quarantine.pop() } {
        // SAFETY: it was poisoned before it was queued, and has left the queue.
        unsafe { freed.let_go() };
        any = true;
    }
    any
}

/// # Safety
/// `end` is the end of a block that has a red zone.
#[inline(always)]
pub unsafe fn paint_red_zone(end: *mut u8) {
    if ON {
        // SAFETY: the caller's promise.
        unsafe { end.cast::<[u64; 2]>().write_unaligned([RED_WORD; 2]) };
    }
}

/// What a red zone says of its block.
#[derive(PartialEq, Eq)]
pub enum RedZone {
    Intact,
    Poisoned,
    Overwritten,
}

/// Reads a block's red zone, and marks it as that of a freed block.
///
/// # Safety
/// As for [`paint_red_zone`].
#[inline(always)]
pub unsafe fn retire_red_zone(end: *mut u8) -> RedZone {
    if !ON {
        return RedZone::Intact;
    }
    let zone = end.cast::<[u64; 2]>();
    // SAFETY: the caller's promise.
    match unsafe { zone.read_unaligned() } {
        [RED_WORD, RED_WORD] => {
            // SAFETY: as above.
            unsafe { zone.write_unaligned([POISON_WORD; 2]) };
            RedZone::Intact
        }
        [_, POISON_WORD] => RedZone::Poisoned,
        _ => RedZone::Overwritten,
    }
}

impl Freed {
    /// The red zone makes up for a last word that is only partly the block's.
    #[inline(always)]
    fn words(&self) -> impl Iterator<Item = *mut u64> {
        let words = self.layout.size().min(POISONED) / size_of::<u64>();
        let start = self.block.cast::<u64>();
        (0..words).map(move |index| start.wrapping_add(index))
    }

    /// # Safety
    /// The block is allocated, and its owner has given it up.
    #[inline(always)]
    pub unsafe fn poison(&self) {
        // Hidden from the optimiser, or it calls `memset`, which is slower under emulation.
        let poison = core::hint::black_box(POISON_WORD);
        // SAFETY: the words lie inside the block.
        self.words()
            .for_each(|word| unsafe { word.write_unaligned(poison) });
    }

    /// Checks the poison, and hands the block back to its allocator.
    ///
    /// # Safety
    /// The block was poisoned, and is in no queue.
    #[inline(always)]
    pub unsafe fn let_go(self) {
        // SAFETY: the words lie inside the block, which is still allocated.
        let damage = |word: *mut u64| unsafe { word.read_unaligned() } ^ POISON_WORD;
        if let Some(word) = self.words().find(|&word| damage(word) != 0) {
            let byte = damage(word).to_ne_bytes().iter().position(|&b| b != 0);
            self.report_write(word.addr() - self.block.addr() + byte.unwrap_or(0));
        }
        // SAFETY: the block came from this allocator with this layout.
        unsafe { (self.dealloc)(self.allocator, self.block, self.layout) };
    }

    #[cold]
    fn report_write(self, offset: usize) {
        let size = self.layout.size() - RED_ZONE;
        let what = format_args!(
            "use after free: a write at offset {offset} of a freed block of {size} bytes"
        );
        BOOK.lock()
            .report(&HEAP, self.block.addr() as u64, what, None);
        crate::runner::taint();
    }
}
