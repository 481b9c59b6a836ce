//! The bytes around a heap block, and the poison in a freed one. It reads and writes, and reports
//! nothing.
//!
//! ```text
//! | padding up to the alignment | header, 16 bytes | the block | trailer, 16 bytes |
//! ```
//!
//! The header holds the block's size and alignment twice, under different masks. So it tells a
//! stray write from a free with the wrong layout. Blocks aligned to more than 1 MiB have no
//! header, since its padding would double them.
//!
//! Each allocation runs this code, often unoptimised. There an iterator or a method of `Layout`
//! costs more than the work itself, so the loops are plain and a layout is read once, as a [`Shape`].

use core::alloc::Layout;

const ZONE: usize = size_of::<Zone>();
const LARGEST_ALIGNMENT_WITH_HEADER: usize = 1 << 20;

/// Only this much of a freed block is poisoned, which bounds the cost of a free.
const MOST_POISONED: usize = 4096;

const POISON_BYTE: u8 = 0xdd;
const POISON: Zone = Zone([u64::from_ne_bytes([POISON_BYTE; 8]); 2]);
const TRAILER: u64 = 0xfdfd_fdfd_fdfd_fdfd;
const HEADER_MASKS: [u64; 2] = [0xfbfb_fbfb_fbfb_fbfb, 0xfafa_fafa_fafa_fafa];

/// A block's size and alignment.
#[derive(Clone, Copy)]
pub struct Shape {
    pub size: usize,
    pub align: usize,
}

impl From<Layout> for Shape {
    #[inline(always)]
    fn from(layout: Layout) -> Self {
        let (size, align) = (layout.size(), layout.align());
        Self { size, align }
    }
}

/// 16 bytes at any alignment. Reaching them through a plain pointer spares the checks that
/// `read_unaligned` has in a debug build.
#[repr(C, packed)]
#[derive(Clone, Copy)]
struct Zone([u64; 2]);

impl Zone {
    #[inline(always)]
    fn header_of(shape: Shape) -> Self {
        let word = (shape.size as u64) << 8 | u64::from(shape.align.trailing_zeros());
        Self([word ^ HEADER_MASKS[0], word ^ HEADER_MASKS[1]])
    }

    /// It depends on the alignment, so that a wrong one shows in a block with no header too.
    #[inline(always)]
    fn trailer_of(shape: Shape) -> Self {
        Self([TRAILER, TRAILER ^ shape.align as u64])
    }

    /// The layout in an undamaged header.
    fn layout(self) -> Option<Layout> {
        let (word, copy) = (self.0[0] ^ HEADER_MASKS[0], self.0[1] ^ HEADER_MASKS[1]);
        let align = 1usize.checked_shl((word & 0xff) as u32)?;
        let layout = Layout::from_size_align((word >> 8).try_into().ok()?, align);
        layout.ok().filter(|_| word == copy)
    }

    #[inline(always)]
    fn is(self, other: Self) -> bool {
        self.0[0] == other.0[0] && self.0[1] == other.0[1]
    }
}

/// What is wrong with a block, or with the call that frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    WriteBefore,
    WriteAfter,
    /// It was allocated with this other layout.
    WrongLayout(Layout),
    AlreadyFree,
    /// Nothing shows that a block begins at this address.
    NoBlock,
}

/// How far a block lies from the start of what the allocator handed out.
#[inline(always)]
pub fn offset(shape: Shape) -> usize {
    match shape.align {
        ..=ZONE => ZONE,
        align @ ..=LARGEST_ALIGNMENT_WITH_HEADER => align,
        _ => 0,
    }
}

/// How many bytes the zones add to a block.
#[inline(always)]
pub fn overhead(shape: Shape) -> usize {
    offset(shape) + ZONE
}

#[inline(always)]
fn header(block: *mut u8, shape: Shape) -> Option<*mut Zone> {
    match offset(shape) {
        0 => None,
        _ => Some(block.wrapping_sub(ZONE) as *mut Zone),
    }
}

#[inline(always)]
fn trailer(block: *mut u8, shape: Shape) -> *mut Zone {
    block.wrapping_add(shape.size) as *mut Zone
}

/// # Safety
/// The block has room for its zones.
#[inline(always)]
pub unsafe fn paint(block: *mut u8, shape: Shape) {
    // SAFETY: both zones lie in the room that the caller has promised.
    unsafe {
        if let Some(header) = header(block, shape) {
            *header = Zone::header_of(shape);
        }
        *trailer(block, shape) = Zone::trailer_of(shape);
    }
}

/// Compares the zones with what [`paint`] wrote for a block of this layout.
///
/// # Safety
/// The zones are mapped. They may hold anything, since a wrong free is what this looks for.
#[inline(always)]
pub unsafe fn check(block: *mut u8, shape: Shape) -> Result<(), Damage> {
    let expected = Zone::header_of(shape);
    let found = match header(block, shape) {
        // SAFETY: the header is mapped, as the caller has promised.
        Some(header) => unsafe { *header },
        None => expected,
    };
    // SAFETY: so is the trailer.
    if found.is(expected) && unsafe { *trailer(block, shape) }.is(Zone::trailer_of(shape)) {
        return Ok(());
    }
    // SAFETY: both are mapped.
    Err(unsafe { diagnose(block, shape, found, expected) })
}

/// # Safety
/// As for [`check`].
#[cold]
unsafe fn diagnose(block: *mut u8, shape: Shape, found: Zone, expected: Zone) -> Damage {
    if let Some(right) = found
        .layout()
        .filter(|right| (right.size(), right.align()) != (shape.size, shape.align))
    {
        return Damage::WrongLayout(right);
    }
    // SAFETY: the trailer is mapped, as the caller has promised.
    let trailer = unsafe { *trailer(block, shape) };
    // The allocator may have written its own data over the start of a block that is free.
    if trailer.0[1] == POISON.0[1] {
        Damage::AlreadyFree
    } else if found.is(expected) {
        Damage::WriteAfter
    } else if found.0[0] == expected.0[0] || found.0[1] == expected.0[1] {
        Damage::WriteBefore
    } else {
        Damage::NoBlock
    }
}

/// Marks the zones as those of a freed block.
///
/// # Safety
/// The block has zones, and its owner has given it up.
#[inline(always)]
pub unsafe fn mark_free(block: *mut u8, shape: Shape) {
    // SAFETY: both zones belong to the block, which nobody else uses.
    unsafe {
        if let Some(header) = header(block, shape) {
            *header = POISON;
        }
        *trailer(block, shape) = POISON;
    }
}

/// The poisoned part of a block. The trailer makes up for a last zone that is only partly its own.
#[inline(always)]
fn poisoned(block: *mut u8, shape: Shape) -> *mut [Zone] {
    let size = match shape.size {
        size @ ..MOST_POISONED => size,
        _ => MOST_POISONED,
    };
    core::ptr::slice_from_raw_parts_mut(block as *mut Zone, size.div_ceil(ZONE))
}

/// # Safety
/// As for [`mark_free`].
#[inline(always)]
pub unsafe fn poison(block: *mut u8, shape: Shape) {
    // Hidden from the optimiser, or it calls `memset`, which is slower under emulation.
    let poison = core::hint::black_box(POISON);
    // SAFETY: this lies within the block and its trailer, which nobody else uses.
    let mut zones = unsafe { &mut *poisoned(block, shape) };
    while let [zone, rest @ ..] = zones {
        (*zone, zones) = (poison, rest);
    }
}

/// The offset of the first byte that was written since [`mark_free`] and [`poison`]. It is negative
/// in the header.
///
/// # Safety
/// The block was marked and poisoned, and has not been handed back.
#[inline(always)]
pub unsafe fn find_write(block: *mut u8, shape: Shape) -> Option<isize> {
    let end = trailer(block, shape);
    let start = header(block, shape).unwrap_or(end);
    // SAFETY: all of this lies within the block and its zones, which are still allocated.
    unsafe {
        if !(*start).is(POISON) {
            return first_change(block, start);
        }
        let mut unchecked = &*poisoned(block, shape);
        while let [zone, rest @ ..] = unchecked {
            if !zone.is(POISON) {
                return first_change(block, zone);
            }
            unchecked = rest;
        }
        if !(*end).is(POISON) {
            return first_change(block, end);
        }
    }
    None
}

/// # Safety
/// `zone` can be read.
#[cold]
#[inline(never)]
unsafe fn first_change(block: *mut u8, zone: *const Zone) -> Option<isize> {
    // SAFETY: the caller has promised that it can be read.
    let words = unsafe { *zone }.0;
    let mut bytes = words.into_iter().flat_map(u64::to_ne_bytes);
    let within = bytes.position(|byte| byte != POISON_BYTE)?;
    Some((zone.addr() + within).wrapping_sub(block.addr()) as isize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::{region, seeded};

    fn painted(size: usize, align: usize) -> (*mut u8, Layout) {
        let memory = region(1024).write_copy_of_slice(&[0; 1024]);
        let block = memory.as_mut_ptr().wrapping_add(256);
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: the region has room on both sides.
        unsafe { paint(block, layout.into()) };
        (block, layout)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_changed_byte_is_found_in_the_zones_only(size in 1..100usize, at in -20..120isize, flip in 1..=255u8) {
            let (block, layout) = painted(size, 8);
            let expected = match at {
                -16..0 => Err(Damage::WriteBefore),
                _ if (size..size + 16).contains(&(at as usize)) => Err(Damage::WriteAfter),
                _ => Ok(()),
            };
            // SAFETY: all of this lies in the region.
            unsafe {
                *block.offset(at) ^= flip;
                prop_assert_eq!(check(block, layout.into()), expected);
            }
        }

        #[test]
        fn a_free_with_another_layout_learns_the_right_one(sizes: [u8; 2], shifts in [0..13u32, 0..13u32]) {
            let [(block, right), (_, other)] = [0, 1].map(|n| painted(sizes[n].into(), 1 << shifts[n]));
            let expected = if other == right { Ok(()) } else { Err(Damage::WrongLayout(right)) };
            // SAFETY: the zones of either layout lie in the region.
            prop_assert_eq!(unsafe { check(block, other.into()) }, expected);
        }

        #[test]
        fn a_freed_block_shows_a_write_and_a_second_free(size in 1..100usize, at: prop::sample::Index) {
            let ((block, layout), at) = (painted(size, 8), at.index(size + 24) as isize - 16);
            // SAFETY: all of this lies in the region.
            unsafe {
                mark_free(block, layout.into());
                poison(block, layout.into());
                prop_assert_eq!(find_write(block, layout.into()), None);
                *block.offset(at) = 0;
                prop_assert_eq!(find_write(block, layout.into()), Some(at));
                prop_assert_eq!(check(block, layout.into()), Err(Damage::AlreadyFree));
            }
        }
    }
}
