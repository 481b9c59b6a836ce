//! The kernel's spin lock. Its holder is never preempted, and may not block.

use core::ops::{Deref, DerefMut};

use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::NoPreemption;

struct Relax;

impl spin::RelaxStrategy for Relax {
    fn relax() {
        super::relax();
    }
}

/// A value that one thread at a time may use, briefly.
pub struct Lock<T>(SpinMutex<T, Relax>);

/// The use of a locked value. Dropping it unlocks.
pub struct Guard<'a, T> {
    // Fields drop in order: the lock is free before the thread can be preempted.
    value: SpinMutexGuard<'a, T, Relax>,
    _stay: NoPreemption,
}

impl<T> Lock<T> {
    /// An unlocked lock.
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    /// Waits until the lock is free, and takes it.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        let _stay = NoPreemption::new();
        let value = self.0.lock();
        Guard { value, _stay }
    }

    /// Whether a thread holds the lock right now.
    pub fn is_locked(&self) -> bool {
        self.0.is_locked()
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
