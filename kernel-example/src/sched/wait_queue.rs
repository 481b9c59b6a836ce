//! Blocks threads until a condition holds.

use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::{NoPreemption, RUNNABLE, current_bit};

/// The threads that wait for one thing. Whoever changes that thing calls [`Self::wake_all`].
#[derive(Default)]
pub struct WaitQueue(AtomicU64);

impl WaitQueue {
    /// A queue with no waiters.
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Blocks until `poll` gives a value. `poll` may take locks, but may not block.
    pub fn wait_for<T>(&self, mut poll: impl FnMut() -> Option<T>) -> T {
        if let Some(value) = poll() {
            return value;
        }
        let _stay = NoPreemption::new();
        let me = current_bit();
        loop {
            // Join the queue before the last look, so that no wake-up can fall in between.
            RUNNABLE.fetch_and(!me, SeqCst);
            self.0.fetch_or(me, SeqCst);
            if let Some(value) = poll() {
                self.0.fetch_and(!me, SeqCst);
                RUNNABLE.fetch_or(me, SeqCst);
                return value;
            }
            super::reschedule();
        }
    }

    /// Blocks until `condition` holds.
    pub fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        self.wait_for(|| condition().then_some(()));
    }

    /// Has each waiter look at its condition again.
    pub fn wake_all(&self) {
        let waiters = self.take_waiters();
        if waiters != 0 {
            super::wake(waiters);
        }
    }

    /// How many threads wait.
    pub fn waiters(&self) -> usize {
        self.0.load(SeqCst).count_ones() as usize
    }

    pub(super) fn take_waiters(&self) -> u64 {
        self.0.swap(0, SeqCst)
    }
}
