//! The simplest kernel object: a flag that threads can wait for.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::sched::WaitQueue;

/// A flag that stays set once it is signalled.
#[derive(Default)]
pub struct Event {
    signalled: AtomicBool,
    waiters: WaitQueue,
}

impl Event {
    /// An event that is not signalled.
    pub const fn new() -> Self {
        Self {
            signalled: AtomicBool::new(false),
            waiters: WaitQueue::new(),
        }
    }

    /// Sets the flag, and wakes all who wait for it.
    pub fn signal(&self) {
        self.signalled.store(true, SeqCst);
        self.waiters.wake_all();
    }

    /// Whether the flag is set.
    pub fn is_signalled(&self) -> bool {
        self.signalled.load(SeqCst)
    }

    /// Blocks until the flag is set.
    pub fn wait(&self) {
        self.waiters.wait_until(|| self.is_signalled());
    }
}
