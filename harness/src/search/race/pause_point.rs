//! Named places in a kernel at which a test can stop one thread.

use core::sync::atomic::{AtomicBool, Ordering};

use super::barrier::Meeting;
use crate::base::lock::Lock;
use crate::test::platform;

static ARMED: Lock<Option<Armed>> = Lock::new(None);

/// Whether [`ARMED`] holds anything: all that an ordinary call has to look at.
static WATCHING: AtomicBool = AtomicBool::new(false);

struct Armed {
    name: &'static str,
    task: u64,
    meeting: *const Meeting<'static>,
}

// SAFETY: only `task` follows the pointer, which leads to its own stack.
unsafe impl Send for Armed {}

/// A place where [`RaceBarrier::first_until`](super::RaceBarrier::first_until) can stop a thread
/// while its partner runs. Without the feature `enabled` it compiles to nothing.
#[inline(always)]
pub fn pause_point(name: &'static str) {
    if crate::ENABLED && WATCHING.load(Ordering::Relaxed) {
        reach(name);
    }
}

#[cold]
fn reach(name: &str) {
    if let Some(armed) = take_own(&|armed| armed.name == name && !platform::in_interrupt()) {
        // SAFETY: the caller is inside `armed_during`, which borrows the meeting.
        unsafe { &*armed.meeting }.pause();
    }
}

fn take_own(wanted: &dyn Fn(&Armed) -> bool) -> Option<Armed> {
    let task = platform::current_task();
    let mut slot = ARMED.lock();
    let armed = slot.take_if(|armed| armed.task == task && wanted(armed));
    WATCHING.store(slot.is_some(), Ordering::Relaxed);
    armed
}

/// Runs `operation`, and pauses `meeting` the first time that the calling task reaches `name`.
pub fn armed_during<T>(name: &'static str, meeting: &Meeting, operation: impl FnOnce() -> T) -> T {
    let armed = Armed {
        name,
        task: platform::current_task(),
        meeting: core::ptr::from_ref(meeting).cast(),
    };
    let mut slot = ARMED.lock();
    let taken = slot.is_some();
    slot.get_or_insert(armed);
    WATCHING.store(true, Ordering::Relaxed);
    drop(slot);
    if taken {
        meeting.give_up(format_args!("only one pause point can be armed at a time"));
        return operation();
    }
    let result = operation();
    if take_own(&|_| true).is_some() {
        meeting.give_up(format_args!(
            "the operation ended without reaching the pause point {name:?}"
        ));
    }
    result
}
