//! The faults that are armed now, and the calls that they have made to fail. One lock makes the
//! counting exact on several CPUs.

use core::sync::atomic::{AtomicBool, Ordering};

use kharness_protocol::trail::failed_call;

use super::injector::{Fault, Injector, MOST_ARMED, Target};
use super::{Site, trail};
use crate::base::backtrace::{Backtrace, StackWalk};
use crate::base::lock::Lock;
use crate::test::permanent::is_permanent;
use crate::test::platform;
use crate::test::report::{self, Bucket, Note, Phrase};

static STATE: Lock<State> = Lock::new(State {
    injector: Injector::new(),
    failed: [None; 2],
});

/// Whether any fault is armed: all that an ordinary call has to look at.
static ANY_ARMED: AtomicBool = AtomicBool::new(false);
static ANY_FAILED: AtomicBool = AtomicBool::new(false);

struct State {
    injector: Injector,
    /// The first and the latest call that were made to fail.
    failed: [Option<FailedCall>; 2],
}

#[derive(Clone, Copy)]
struct FailedCall {
    site: &'static Site,
    number: u32,
    backtrace: Backtrace,
}

#[inline(always)]
pub fn is_any() -> bool {
    ANY_ARMED.load(Ordering::Acquire)
}

#[track_caller]
pub(super) fn arm(fault: Fault) {
    let mut state = STATE.lock();
    let has_room = state.injector.arm(fault);
    ANY_ARMED.store(true, Ordering::Release);
    drop(state);
    if !has_room {
        report::fail(format_args!(
            "at most {MOST_ARMED} faults can wait at once: use `times` or `disarm`"
        ));
    }
}

#[inline(never)]
pub fn should_fail(site: &'static Site) -> bool {
    if platform::in_interrupt() || is_permanent() {
        return false;
    }
    let task = platform::current_task();
    let mut state = STATE.lock();
    let Some(number) = state.injector.count(site, task) else {
        return false;
    };
    let backtrace = Backtrace::of(StackWalk::here());
    trail::fail_call(number, site.name, &backtrace);
    let slot = usize::from(state.failed[0].is_some());
    state.failed[slot] = Some(FailedCall {
        site,
        number,
        backtrace,
    });
    ANY_FAILED.store(true, Ordering::Relaxed);
    true
}

fn remove(wanted: impl Fn(Target) -> bool) -> Option<Fault> {
    let mut state = STATE.lock();
    let fault = state.injector.take(|fault| wanted(fault.target));
    ANY_ARMED.store(!state.injector.is_empty(), Ordering::Release);
    fault
}

/// Runs one round of a sweep, in which `times` calls of the calling task fail from the `nth` on.
/// Gives the number of calls that it made.
#[track_caller]
pub fn during_round(nth: u32, times: u32, operation: &mut dyn FnMut()) -> u32 {
    let task = Some(platform::current_task());
    arm(Fault::new(Target::Sweep, task, nth, times));
    operation();
    remove(|target| matches!(target, Target::Sweep)).map_or(0, |fault| fault.seen)
}

/// Ends the faults of one site or of all. One that never fired is a mistake in the test.
pub fn disarm(only: Option<&'static Site>) {
    let wanted = |target| match target {
        Target::Site(site) => only.is_none_or(|only| core::ptr::eq(only, site)),
        Target::Sweep => false,
    };
    while let Some(fault) = remove(wanted) {
        if let Target::Site(Site { name }) = fault.target
            && fault.seen < fault.nth
        {
            Note::new(Bucket::Failed, fault.place.into())
                .text(format_args!("this {name}"))
                .say(Phrase::NeverFired)
                .text(format_args!(
                    "{}, and saw {} call(s)",
                    fault.nth, fault.seen
                ));
        }
    }
}

/// Says which calls were made to fail, and forgets them. If `out_of_memory`, the kernel has just
/// panicked over a failed allocation.
pub fn describe_failed_calls(out_of_memory: bool) {
    let Some(mut state) = STATE.lock_in_crash() else {
        return;
    };
    let latest = usize::from(state.failed[1].is_some());
    for (index, slot) in state.failed.iter_mut().enumerate() {
        let Some(call) = slot else { continue };
        let mut note = Note::context();
        note.text(format_args!("{}", failed_call(call.number, call.site.name)));
        if out_of_memory && index == latest && core::ptr::eq(call.site, &super::HEAP) {
            note.say(Phrase::Infallible);
        }
        note.frames(call.backtrace.frames());
        *slot = None;
    }
}

#[inline]
pub fn forget_failed_calls() {
    if ANY_FAILED.load(Ordering::Relaxed) {
        ANY_FAILED.store(false, Ordering::Relaxed);
        trail::forget_call();
        STATE.lock().failed = [None; 2];
    }
}
