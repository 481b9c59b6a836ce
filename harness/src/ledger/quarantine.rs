//! Red zones and poison. A freed block is filled with poison and waits in a short queue, so that
//! a late write shows when the block leaves.

use core::alloc::Layout;

use super::HEAP;
use super::book::{BOOK, Book, RELEASED};
use super::tracked::Inner;
use crate::base::arena::{self, Region};
use crate::base::backtrace::Walk;

pub const ON: bool = crate::ENABLED && cfg!(feature = "red-zones");

/// The bytes added after each block.
pub const RED_ZONE: usize = if ON { 16 } else { 0 };

const RED_BYTE: u8 = 0xfd;
const POISON_BYTE: u8 = 0xdd;

/// As many bytes as a red zone, at any alignment. Reaching them through a plain pointer spares
/// the checks that `read_unaligned` has in a debug build.
#[repr(C, packed)]
#[derive(Clone, Copy, PartialEq)]
struct Stripe(u128);

const RED: Stripe = Stripe(u128::from_ne_bytes([RED_BYTE; 16]));
const POISON: Stripe = Stripe(u128::from_ne_bytes([POISON_BYTE; 16]));

/// Only this much of a block is poisoned, which bounds the cost of a free.
const POISONED: usize = 4096;
const MOST_WAITING: usize = 64;

/// A block that has been freed, and the way back to its allocator.
#[derive(Clone, Copy)]
pub struct Freed {
    pub block: *mut u8,
    /// With the red zone.
    pub layout: Layout,
    pub inner: Inner,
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

/// Looks for damage on the way to a halt, where the allocator may be locked.
pub fn check_in_crash() {
    if ON {
        let mut book = BOOK.seize();
        book.check_live_blocks();
        while let Some(freed) = book.quarantine.pop() {
            // SAFETY: it was poisoned before it was queued.
            if !unsafe { freed.is_intact() } {
                // SAFETY: as above.
                unsafe { freed.report_write(&book) };
            }
        }
    }
}

impl Book {
    /// Checks the red zones of the blocks that the test has allocated and not freed.
    #[cold]
    pub fn check_live_blocks(&self) {
        for index in 0..self.records.len() {
            let (record, id) = (self.records[index], self.records.key(index));
            if record.size == 0 || record.amount == RELEASED {
                continue;
            }
            let size = record.size as usize;
            let zone = core::ptr::with_exposed_provenance_mut::<Stripe>(id as usize + size);
            // SAFETY: the block is live, and a free would wait for the book.
            if unsafe { zone.read_volatile() } != RED {
                self.report_red_zone(RedZone::Overwritten, id, size, None);
                // SAFETY: as above. Mended, it is not reported again.
                unsafe { paint_red_zone(zone.cast()) };
            }
        }
    }

    #[cold]
    pub fn report_red_zone(&self, zone: RedZone, id: u64, size: usize, walk: Option<Walk>) {
        let what = match zone {
            RedZone::Poisoned => "double free of",
            _ => "overrun: something wrote past the end of",
        };
        let what = format_args!("{what} this block of {size} bytes");
        self.report(&HEAP, id, what, walk);
        crate::runner::taint();
    }
}

/// # Safety
/// `end` is the end of a block that has a red zone.
#[inline(always)]
pub unsafe fn paint_red_zone(end: *mut u8) {
    if ON {
        // SAFETY: the caller's promise.
        unsafe { *end.cast() = RED };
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
    // SAFETY: the caller's promise.
    let zone = unsafe { &mut *end.cast::<Stripe>() };
    if *zone == RED {
        *zone = POISON;
        RedZone::Intact
    } else if zone.0.to_ne_bytes()[8..] == [POISON_BYTE; 8] {
        // The allocator may have written over the first half.
        RedZone::Poisoned
    } else {
        RedZone::Overwritten
    }
}

impl Freed {
    /// The red zone makes up for a last stripe that is only partly the block's.
    #[inline(always)]
    fn stripes(&self) -> *mut [Stripe] {
        let count = self.layout.size().min(POISONED) / size_of::<Stripe>();
        core::ptr::slice_from_raw_parts_mut(self.block.cast(), count)
    }

    /// # Safety
    /// The block is allocated, and its owner has given it up.
    #[inline(always)]
    pub unsafe fn poison(&self) {
        // Hidden from the optimiser, or it calls `memset`, which is slower under emulation.
        let poison = core::hint::black_box(POISON);
        // SAFETY: the stripes lie inside the block.
        unsafe { &mut *self.stripes() }.fill(poison);
    }

    /// Checks the poison, and hands the block back to its allocator.
    ///
    /// # Safety
    /// The block was poisoned, and is in no queue.
    #[inline(always)]
    pub unsafe fn let_go(self) {
        // SAFETY: the caller's promise, and the block came from this allocator with this layout.
        unsafe {
            if !self.is_intact() {
                self.report_write(&BOOK.lock());
            }
            (*self.inner).dealloc(self.block, self.layout);
        }
    }

    /// # Safety
    /// The block was poisoned, and is still allocated.
    #[inline(always)]
    unsafe fn is_intact(&self) -> bool {
        // SAFETY: the stripes lie inside the block.
        let stripes = unsafe { &*self.stripes() };
        stripes.iter().all(|stripe| *stripe == POISON)
    }

    /// # Safety
    /// As for [`Self::is_intact`].
    #[cold]
    unsafe fn report_write(self, book: &Book) {
        // SAFETY: the stripes lie inside the block.
        let stripes = unsafe { &*self.stripes() };
        let bytes = stripes.iter().flat_map(|stripe| stripe.0.to_ne_bytes());
        let offset = bytes.take_while(|&byte| byte == POISON_BYTE).count();
        let size = self.layout.size() - RED_ZONE;
        let what = format_args!(
            "use after free: a write at offset {offset} of a freed block of {size} bytes"
        );
        book.report(&HEAP, self.block.addr() as u64, what, None);
        crate::runner::taint();
    }
}
