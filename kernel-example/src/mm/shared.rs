//! Shared ownership whose allocation can fail. `Arc::try_new` is not stable yet.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicUsize, Ordering};
use core::{fmt, ops::Deref, ptr::NonNull};

use super::fallible::try_box;
use crate::Result;

/// A counted reference to a value on the heap. The last one to go drops the value.
pub struct Shared<T>(NonNull<Counted<T>>);

struct Counted<T> {
    references: AtomicUsize,
    value: T,
}

// SAFETY: Any thread with a reference may use the value or drop it, and the count is atomic.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T) -> Result<Self> {
        let references = AtomicUsize::new(1);
        Ok(Self(
            Box::leak(try_box(Counted { references, value })?).into(),
        ))
    }

    /// How many references to the value there are.
    pub fn references(this: &Self) -> usize {
        this.counted().references.load(Ordering::Relaxed)
    }

    fn counted(&self) -> &Counted<T> {
        // SAFETY: This reference keeps the block alive.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.counted().references.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        T::fmt(self, formatter)
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.counted().references.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: The block came from a `Box`, and this was the last reference to it.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}
