//! A value that is set once and read from anywhere, with no waiting and no way to panic.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering};

pub struct Once<T> {
    value: UnsafeCell<MaybeUninit<T>>,
    claimed: AtomicBool,
    ready: AtomicBool,
}

// SAFETY: one caller writes the value, and others read it only after that.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self {
            value: UnsafeCell::new(MaybeUninit::uninit()),
            claimed: AtomicBool::new(false),
            ready: AtomicBool::new(false),
        }
    }

    /// Sets the value, unless somebody has been first.
    pub fn set(&self, value: T) -> Option<&T> {
        if self.claimed.swap(true, Ordering::Relaxed) {
            return None;
        }
        // SAFETY: only one caller gets here, and nobody reads before `ready`.
        let value = unsafe { &mut *self.value.get() }.write(value);
        self.ready.store(true, Ordering::Release);
        Some(value)
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        let ready = self.ready.load(Ordering::Acquire);
        // SAFETY: once it is ready, it has been written and never changes.
        ready.then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }
}
