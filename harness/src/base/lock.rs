//! The harness's own lock: a spin lock that keeps interrupts off, so handlers may take it too.
//!
//! No code of the kernel or of a test runs under one, apart from the platform's hooks.

use core::ops::{Deref, DerefMut};

use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::base::arch::InterruptsOff;

pub struct Lock<T>(SpinMutex<T>);

/// Fields drop in order: the lock is free before interrupts come back.
pub struct Guard<'a, T> {
    value: SpinMutexGuard<'a, T>,
    _off: InterruptsOff,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        let _off = InterruptsOff::new();
        let value = self.0.lock();
        Guard { value, _off }
    }

    /// Takes the lock on the way to a halt, when its holder may be the code that has just crashed.
    pub fn seize(&self) -> Guard<'_, T> {
        // Long enough for another virtual CPU that the host has put to sleep.
        const PATIENCE: u32 = 5_000_000;
        if (0..PATIENCE).all(|_| self.0.is_locked()) {
            // SAFETY: the holder never runs again, and the kernel halts after this report.
            unsafe { self.0.force_unlock() };
        }
        self.lock()
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
