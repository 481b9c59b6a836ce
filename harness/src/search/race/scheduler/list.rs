//! A vector of fixed capacity in the arena.

use core::ops::{Deref, DerefMut};

use crate::base::arena::Region;

/// The first `len` places are initialised.
pub struct List<T: 'static> {
    places: Region<T>,
    len: usize,
}

impl<T: Copy> List<T> {
    pub fn new(places: Region<T>) -> Self {
        Self { places, len: 0 }
    }

    /// Gives `None` if there is no room.
    #[inline(always)]
    pub fn push(&mut self, value: T) -> Option<()> {
        self.places.get_mut(self.len)?.write(value);
        self.len = self.len.wrapping_add(1);
        Some(())
    }

    pub fn is_half_full(&self) -> bool {
        self.len > self.places.len() / 2
    }

    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `push` has written the first `len` places.
        unsafe { &*core::ptr::slice_from_raw_parts(self.places.as_ptr().cast(), self.len) }
    }
}

impl<T> DerefMut for List<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        let start = self.places.as_mut_ptr().cast();
        // SAFETY: `push` has written the first `len` places.
        unsafe { &mut *core::ptr::slice_from_raw_parts_mut(start, self.len) }
    }
}
