//! Marks what the kernel acquires for good, such as a cache that grows on first use.

use core::sync::atomic::{AtomicBool, Ordering};

use super::{platform, report};
use crate::base::lock::Lock;

const MOST_TASKS: usize = 8;

/// Who is inside [`permanent`]. An interrupt handler is not the task that it interrupted.
static INSIDE: Lock<heapless::Vec<Caller, MOST_TASKS>> = Lock::new(heapless::Vec::new());
static ANYONE_INSIDE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Caller {
    task: u64,
    in_interrupt: bool,
}

impl Caller {
    fn current() -> Self {
        Self {
            task: platform::current_task(),
            in_interrupt: platform::in_interrupt(),
        }
    }
}

/// Runs `grow`, and lets what the calling task acquires inside it outlive the test. Calls inside
/// are not made to fail either, so that no verdict depends on which test came first.
///
/// Use it in the kernel, around caches and page tables that grow on first use.
#[inline(always)]
#[track_caller]
pub fn permanent<T>(grow: impl FnOnce() -> T) -> T {
    if !crate::ENABLED || platform::active().is_none() {
        return grow();
    }
    let entered = enter(Caller::current());
    let grown = grow();
    if let Some(caller) = entered {
        leave(caller);
    }
    grown
}

/// Puts all that another `task` does inside [`permanent`], or ends that.
pub fn set_for_task(task: u64, is_inside: bool) {
    let in_interrupt = false;
    match is_inside {
        true => _ = enter(Caller { task, in_interrupt }),
        false => leave(Caller { task, in_interrupt }),
    }
}

#[track_caller]
fn enter(caller: Caller) -> Option<Caller> {
    let mut inside = INSIDE.lock();
    if inside.contains(&caller) {
        return None;
    }
    if inside.push(caller).is_err() {
        drop(inside);
        report::fail(format_args!(
            "more than {MOST_TASKS} tasks are inside `permanent` at once: call it under your lock"
        ));
        return None;
    }
    ANYONE_INSIDE.store(true, Ordering::Relaxed);
    Some(caller)
}

fn leave(caller: Caller) {
    let mut inside = INSIDE.lock();
    inside.retain(|other| *other != caller);
    ANYONE_INSIDE.store(!inside.is_empty(), Ordering::Relaxed);
}

#[inline(always)]
pub fn is_permanent() -> bool {
    fn includes_caller() -> bool {
        let caller = Caller::current();
        INSIDE.lock().contains(&caller)
    }

    ANYONE_INSIDE.load(Ordering::Relaxed) && includes_caller()
}
