//! The harness's own lock: a spin lock that keeps interrupts off, so handlers may take it too.
//!
//! No code of the kernel or of a test runs under one, apart from the platform's hooks.

use core::ops::{Deref, DerefMut};

use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::arch::InterruptsOff;

/// How long a crash report waits for a lock. It is long enough for another virtual CPU that the
/// host has put to sleep.
const SPIN_LIMIT: u32 = 5_000_000;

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

    /// Takes the lock while interrupts are off already. Masking them is slow in an emulator.
    #[inline]
    pub fn lock_within<'a>(&'a self, _off: &'a InterruptsOff) -> SpinMutexGuard<'a, T> {
        self.0.lock()
    }

    /// Takes the lock, unless it stays held: in a crash, its holder may be the code that crashed.
    pub fn lock_in_crash(&self) -> Option<Guard<'_, T>> {
        let _off = InterruptsOff::new();
        let value = (0..SPIN_LIMIT).find_map(|_| self.0.try_lock())?;
        Some(Guard { value, _off })
    }

    /// Frees the lock without its guard.
    ///
    /// # Safety
    /// The lock is held, and its holder will never use or drop its guard.
    pub unsafe fn force_unlock(&self) {
        // SAFETY: no live guard is left, as the caller has promised.
        unsafe { self.0.force_unlock() };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_report_leaves_a_held_lock_to_its_holder() {
        let lock = Lock::new(1);
        let held = lock.lock();
        assert!(lock.lock_in_crash().is_none());
        drop(held);
        assert_eq!(lock.lock_in_crash().as_deref(), Some(&1));
    }
}
