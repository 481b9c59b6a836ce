//! Tells who is calling a mocked function. One that is inside its mock already gets the original.

use core::sync::atomic::{AtomicUsize, Ordering};

use crate::base::arch;
use crate::base::lock::Lock;
use crate::test::platform;

/// The most stack that the platform's hooks use on their way to a mocked function.
const HOOK_STACK: usize = 2048;

/// Held while the hooks are asked. With interrupts off, only they run below [`ASKING_AT`].
static ASKING: Lock<()> = Lock::new(());
/// Where on its stack the holder of [`ASKING`] is, or 0.
static ASKING_AT: AtomicUsize = AtomicUsize::new(0);

/// A thread, or the interrupt handlers of one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Task(u64),
    /// All the threads of a CPU, in a kernel that cannot name its tasks.
    Cpu(usize),
    Interrupt(usize),
}

impl Caller {
    /// `None` if the harness itself is the caller: `is_harness` says so, or the mocked function is
    /// one of the hooks that this function asks.
    #[inline(never)]
    pub fn current(is_harness: fn() -> bool) -> Option<Self> {
        let here = arch::below_frame();
        let depth = ASKING_AT.load(Ordering::Relaxed).checked_sub(here);
        if depth.is_some_and(|depth| depth < HOOK_STACK) {
            return None;
        }
        let _asking = ASKING.lock();
        ASKING_AT.store(here, Ordering::Relaxed);
        let caller = match platform::active().and_then(|platform| platform.current_task) {
            _ if is_harness() => None,
            _ if platform::in_interrupt() => Some(Self::Interrupt(platform::current_cpu())),
            Some(current_task) => Some(Self::Task(current_task())),
            None => Some(Self::Cpu(platform::current_cpu())),
        };
        ASKING_AT.store(0, Ordering::Relaxed);
        caller
    }
}
