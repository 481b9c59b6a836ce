//! The memory that the kernel hands over, from which every capacity derives.
//!
//! It is never cleared, so a large arena costs a boot nothing.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering};

use super::lock::Lock;

/// A part of the arena.
pub type Region<T = u8> = &'static mut [MaybeUninit<T>];

/// What is left once each part of the harness has taken its share.
pub static SPARE: Lock<Region> = Lock::new(empty());

/// What to do when any part is too small.
pub const RAISE_LIMIT: &str = "give `kharness::run` a larger arena";

/// A region of no size.
pub const fn empty<T>() -> Region<T> {
    // SAFETY: an empty slice needs only an aligned pointer.
    unsafe { core::slice::from_raw_parts_mut(core::ptr::dangling_mut(), 0) }
}

/// Takes `bytes` off the front of `region`, as room for values of `T`.
pub fn carve<T>(region: &mut Region, bytes: usize) -> Region<T> {
    let bytes = bytes.min(region.len());
    let (part, rest) = core::mem::take(region)
        .split_at_mut_checked(bytes)
        .unwrap_or_default();
    *region = rest;
    // SAFETY: any bytes are a valid `MaybeUninit<T>`.
    unsafe { part.align_to_mut().1 }
}

/// A region as default values.
pub fn filled<T: Default>(mut region: Region) -> &'static mut [T] {
    let room = carve::<T>(&mut region, usize::MAX);
    room.iter_mut()
        .for_each(|place| _ = place.write(T::default()));
    // SAFETY: the line above has written each element.
    unsafe { room.assume_init_mut() }
}

/// The arena, while the parts of the harness take their shares of it.
pub struct Arena {
    size: usize,
    rest: Region,
}

impl Arena {
    pub fn new(rest: Region) -> Self {
        let size = rest.len();
        Self { size, rest }
    }

    /// Takes the fraction `1 / divisor` of the whole arena, but at most `limit` bytes.
    pub fn share(&mut self, divisor: usize, limit: usize) -> Region {
        carve(&mut self.rest, (self.size / divisor).min(limit))
    }

    /// Leaves the rest in [`SPARE`].
    pub fn finish(self) {
        *SPARE.lock() = self.rest;
    }
}

/// The memory behind [`arena!`](crate::arena!).
pub struct StaticArena<const N: usize> {
    bytes: UnsafeCell<[MaybeUninit<u8>; N]>,
    taken: AtomicBool,
}

// SAFETY: `take` hands the bytes out once.
unsafe impl<const N: usize> Sync for StaticArena<N> {}

impl<const N: usize> StaticArena<N> {
    /// An arena that nobody has taken.
    #[expect(
        clippy::new_without_default,
        reason = "it only makes sense as a static"
    )]
    pub const fn new() -> Self {
        Self {
            bytes: UnsafeCell::new([MaybeUninit::uninit(); N]),
            taken: AtomicBool::new(false),
        }
    }

    /// The bytes the first time, and none after that.
    pub fn take(&'static self) -> Region {
        if self.taken.swap(true, Ordering::Relaxed) {
            return &mut [];
        }
        // SAFETY: only the first caller gets here.
        unsafe { &mut *self.bytes.get() }
    }
}

/// A static arena of this many bytes, for [`run`](crate::run).
///
/// Half of it tracks live blocks, at about 40 bytes each, and most of the rest is
/// [`scratch`](crate::scratch()).
#[macro_export]
macro_rules! arena {
    ($bytes:expr) => {{
        static ARENA: $crate::__private::StaticArena<{ if $crate::ENABLED { $bytes } else { 0 } }> =
            $crate::__private::StaticArena::new();
        ARENA.take()
    }};
}
