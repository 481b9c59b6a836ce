//! The faults that are armed now, and the calls that they have made to fail. One lock makes the
//! counting exact on several CPUs.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering};

use kharness_protocol::trail::failed_call;

use super::injector::{Call, Fault, Injector, LeftOut, MOST_ARMED, Target};
use super::{Site, trail};
use crate::base::backtrace::{Backtrace, StackWalk};
use crate::base::lock::Lock;
use crate::test::permanent::is_permanent;
use crate::test::platform;
use crate::test::records::{RECORDS, Scope, THREADS};
use crate::test::report::{self, Bucket, Note, Phrase};

static STATE: Lock<State> = Lock::new(State {
    injector: Injector::new(),
    failed: [None; 2],
    backtraces: [Backtrace::EMPTY; 2],
    sweep: None,
});

/// Whether any fault is armed: all that an ordinary call has to look at.
static ANY_ARMED: AtomicBool = AtomicBool::new(false);
static ANY_FAILED: AtomicBool = AtomicBool::new(false);

struct State {
    injector: Injector,
    /// The first and the latest call that were made to fail.
    failed: [Option<FailedCall>; 2],
    backtraces: [Backtrace; 2],
    /// The running round of a sweep. It lies on the sweep's stack.
    sweep: Option<NonNull<Watch<'static>>>,
}

// SAFETY: the pointer is followed only under the lock, and leads to data that any CPU may use.
unsafe impl Send for State {}

/// What a round of a sweep has chosen, and what it has seen.
#[derive(Default)]
pub struct Watch<'a> {
    pub sites: Option<&'a [&'static Site]>,
    pub seen: Seen,
}

impl Watch<'_> {
    #[inline]
    fn has_chosen(&self, site: &'static Site) -> bool {
        (self.sites).is_none_or(|sites| sites.iter().any(|own| core::ptr::eq(*own, site)))
    }
}

/// The calls of a round.
#[derive(Default)]
pub struct Seen {
    /// A hash of the counted calls, in any order, if one is wanted.
    pub hash: Option<u32>,
    pub left_out: LeftOut,
}

impl Seen {
    #[inline]
    fn add(&mut self, site: &'static Site, walk: StackWalk) {
        if let Some(sum) = &mut self.hash {
            *sum = sum.wrapping_add((walk.hash() >> 16) as u32 ^ site.name.as_ptr().addr() as u32);
        }
    }
}

#[derive(Clone, Copy)]
struct FailedCall {
    site: &'static Site,
    number: u32,
}

#[inline(always)]
pub fn is_any() -> bool {
    ANY_ARMED.load(Ordering::Acquire)
}

#[track_caller]
pub(super) fn arm(fault: Fault) {
    arm_with(fault, None);
}

#[track_caller]
fn arm_with(fault: Fault, watch: Option<NonNull<Watch<'static>>>) {
    let mut state = STATE.lock();
    state.sweep = watch.or(state.sweep);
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
    let (in_interrupt, is_permanent) = (platform::in_interrupt(), is_permanent());
    let task = platform::current_task();
    let mut state = STATE.lock();
    let State {
        injector, sweep, ..
    } = &mut *state;
    // SAFETY: `end_round` clears the pointer, under this lock, before what it points to is gone.
    let watch = sweep.map(|mut watch| unsafe { watch.as_mut() });
    let call = Call {
        site,
        task,
        is_chosen: watch.as_ref().is_some_and(|watch| watch.has_chosen(site)),
        is_new_task,
    };
    let before = injector.seen_by_sweep();
    let number = (!in_interrupt && !is_permanent).then(|| injector.count(call));
    if let Some(Watch { seen, .. }) = watch {
        let left_out = &mut seen.left_out;
        match () {
            () if injector.seen_by_sweep() != before => seen.add(site, StackWalk::here()),
            () if !call.is_chosen => left_out.other_sites = left_out.other_sites.saturating_add(1),
            () if in_interrupt => left_out.in_interrupt = left_out.in_interrupt.saturating_add(1),
            () if is_permanent => left_out.permanent = left_out.permanent.saturating_add(1),
            () => left_out.other_tasks = left_out.other_tasks.saturating_add(1),
        }
    }
    let Some(number) = number.flatten() else {
        return false;
    };
    let slot = usize::from(state.failed[0].is_some());
    state.failed[slot] = Some(FailedCall { site, number });
    state.backtraces[slot].fill(StackWalk::here());
    trail::fail_call(number, site.name, &state.backtraces[slot]);
    ANY_FAILED.store(true, Ordering::Relaxed);
    true
}

fn remove(wanted: impl Fn(Target) -> bool) -> Option<Fault> {
    let mut state = STATE.lock();
    let fault = state.injector.take(|fault| wanted(fault.target));
    ANY_ARMED.store(!state.injector.is_empty(), Ordering::Release);
    fault
}

fn is_new_task(task: u64) -> bool {
    let records = RECORDS.lock();
    (records.get(&THREADS, task)).is_some_and(|thread| thread.scope == Scope::Round)
}

/// Begins a round of a sweep under `fault`. What is seen of its calls goes to `watch`.
///
/// # Safety
/// `watch` stays where it is, and is not used, until [`end_round`].
pub unsafe fn begin_round(fault: Fault, watch: &mut Watch) {
    arm_with(fault, Some(NonNull::from(watch).cast()));
}

/// Ends that round, and gives the number of calls that its fault counted.
pub fn end_round() -> u32 {
    let fault = remove(|target| matches!(target, Target::Sweep));
    STATE.lock().sweep = None;
    fault.map_or(0, |fault| fault.seen)
}

/// Whether the latest call that was made to fail was a heap allocation.
pub fn has_failed_allocation() -> bool {
    let call = STATE
        .lock_in_crash()
        .and_then(|state| state.failed[1].or(state.failed[0]));
    call.is_some_and(|call| core::ptr::eq(call.site, &super::HEAP))
}

/// Adds the backtrace of the latest call that was made to fail.
pub fn show_failed_call(note: &mut Note) {
    if let Some(state) = STATE.lock_in_crash() {
        note.frames(state.backtraces[usize::from(state.failed[1].is_some())].frames());
    }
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
    let State {
        failed, backtraces, ..
    } = &mut *state;
    let latest = usize::from(failed[1].is_some());
    for index in 0..2 {
        let Some(call) = failed[index].take() else {
            continue;
        };
        let mut note = Note::context();
        note.text(format_args!("{}", failed_call(call.number, call.site.name)));
        if out_of_memory && index == latest && core::ptr::eq(call.site, &super::HEAP) {
            note.say(Phrase::Infallible);
        }
        note.frames(backtraces[index].frames());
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
