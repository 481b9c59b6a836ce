//! The armed faults, and what they have done. One lock makes counting exact on several CPUs.

use core::panic::Location;
use core::sync::atomic::{AtomicBool, Ordering};

use kharness_protocol::trail::failed_call;

use super::{Site, trail};
use crate::base::backtrace::{Trace, Walk};
use crate::base::lock::Lock;
use crate::ledger;
use crate::test::platform;
use crate::test::report::{self, Bucket, Note, Phrase};

const MOST_ARMED: usize = 8;

static INJECTOR: Lock<Injector> = Lock::new(Injector {
    armed: heapless::Vec::new(),
    first: None,
    latest: None,
});

/// Whether any fault is armed: all that an ordinary call has to look at.
static WATCHING: AtomicBool = AtomicBool::new(false);
static FIRED: AtomicBool = AtomicBool::new(false);

struct Injector {
    armed: heapless::Vec<Armed, MOST_ARMED>,
    first: Option<Fired>,
    latest: Option<Fired>,
}

#[derive(Clone, Copy)]
pub enum Target {
    Site(&'static Site),
    /// Every site, for a sweep.
    All,
}

pub struct Armed {
    target: Target,
    task: Option<u64>,
    nth: u32,
    times: u32,
    pub seen: u32,
    place: &'static Location<'static>,
}

#[derive(Clone, Copy)]
struct Fired {
    site: &'static Site,
    call: u32,
    trace: Trace,
}

impl Injector {
    /// `retain` and `swap_remove` would link `memmove`, which is 1.5 KiB on a microcontroller.
    fn take(&mut self, wanted: impl Fn(&Armed) -> bool) -> Option<Armed> {
        let index = self.armed.iter().position(wanted)?;
        let last = self.armed.pop()?;
        Some(match self.armed.get_mut(index) {
            Some(place) => core::mem::replace(place, last),
            None => last,
        })
    }
}

impl Armed {
    #[track_caller]
    pub fn new(target: Target, task: Option<u64>, nth: u32, times: u32) -> Self {
        Self {
            target,
            task,
            nth,
            times,
            seen: 0,
            place: Location::caller(),
        }
    }

    /// Counts the call if it is one that this fault watches, and says whether to fail it.
    #[inline]
    fn strikes(&mut self, site: &'static Site, task: u64) -> bool {
        let other_site = matches!(self.target, Target::Site(own) if !core::ptr::eq(own, site));
        if other_site || self.task.is_some_and(|own| own != task) {
            return false;
        }
        self.seen = self.seen.saturating_add(1);
        self.seen >= self.nth && self.seen - self.nth < self.times
    }
}

#[inline(always)]
pub fn is_watching() -> bool {
    WATCHING.load(Ordering::Acquire)
}

#[track_caller]
pub fn arm(armed: Armed) {
    let mut injector = INJECTOR.lock();
    let full = injector.armed.push(armed).is_err();
    WATCHING.store(true, Ordering::Release);
    drop(injector);
    if full {
        report::fail(format_args!(
            "at most {MOST_ARMED} faults can wait at once: use `times` or `disarm`"
        ));
    }
}

#[inline(never)]
pub fn decide(site: &'static Site) -> bool {
    if platform::in_interrupt() || ledger::is_permanent() {
        return false;
    }
    let task = platform::current_task();
    let mut injector = INJECTOR.lock();
    let mut struck = None;
    for armed in &mut injector.armed {
        if armed.strikes(site, task) {
            struck = Some(armed.seen);
        }
    }
    let Some(call) = struck else { return false };
    // A spent fault gives up its place. A sweep's goes on counting.
    let is_spent = |armed: &Armed| {
        !matches!(armed.target, Target::All)
            && armed.seen >= armed.nth.saturating_add(armed.times - 1)
    };
    while injector.take(is_spent).is_some() {}
    let trace = Trace::of(Walk::here());
    trail::fail_call(call, site.name, &trace);
    let fired = Some(Fired { site, call, trace });
    if injector.first.is_none() {
        injector.first = fired;
    } else {
        injector.latest = fired;
    }
    FIRED.store(true, Ordering::Relaxed);
    true
}

fn remove(wanted: impl Fn(Target) -> bool) -> Option<Armed> {
    let mut injector = INJECTOR.seize();
    let armed = injector.take(|armed| wanted(armed.target));
    WATCHING.store(!injector.armed.is_empty(), Ordering::Release);
    armed
}

/// Ends a sweep's fault, and gives the number of calls that it saw.
pub fn disarm_sweep() -> u32 {
    remove(|target| matches!(target, Target::All)).map_or(0, |armed| armed.seen)
}

/// Ends the faults of one site or of all. One that never fired is a mistake in the test.
pub fn disarm(only: Option<&'static Site>) {
    let wanted = |target| match target {
        Target::Site(site) => only.is_none_or(|only| core::ptr::eq(only, site)),
        Target::All => false,
    };
    while let Some(armed) = remove(wanted) {
        if let Target::Site(Site { name }) = armed.target
            && armed.seen < armed.nth
        {
            Note::new(Bucket::Failed, armed.place.into())
                .text(format_args!("this {name}"))
                .say(Phrase::NeverFired)
                .text(format_args!(
                    "{}, and saw {} call(s)",
                    armed.nth, armed.seen
                ));
        }
    }
}

#[inline]
pub fn disarm_all() {
    if is_watching() {
        disarm(None);
    }
}

/// Says which calls were made to fail since the last [`forget_fired`].
pub fn describe_fired(allocation_failed: bool) {
    let mut injector = INJECTOR.seize();
    let (mut next, mut latest) = (injector.first.take(), injector.latest.take());
    drop(injector);
    while let Some(Fired { site, call, trace }) = next {
        next = latest.take();
        let mut note = Note::context();
        note.text(format_args!("{}", failed_call(call, site.name)));
        if allocation_failed && next.is_none() && core::ptr::eq(site, &super::HEAP) {
            note.say(Phrase::Infallible);
        }
        note.frames(trace.frames());
    }
}

#[inline]
pub fn forget_fired() {
    if FIRED.load(Ordering::Relaxed) {
        FIRED.store(false, Ordering::Relaxed);
        trail::forget_call();
        let mut injector = INJECTOR.lock();
        (injector.first, injector.latest) = (None, None);
    }
}

/// Adds the injected faults to a red test's report, and forgets them.
#[inline]
pub fn finish_test() {
    if FIRED.load(Ordering::Relaxed) && report::standing().is_red() {
        describe_fired(false);
    }
    forget_fired();
}
