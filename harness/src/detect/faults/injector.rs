//! Counts calls against the armed faults and says which to fail, as a plain type.

use core::panic::Location;

use super::Site;

pub const MOST_ARMED: usize = 8;

#[derive(Default)]
pub struct Injector {
    armed: heapless::Vec<Fault, MOST_ARMED>,
}

/// Whose calls a fault counts.
#[derive(Clone, Copy)]
pub enum Target {
    Site(&'static Site),
    /// Those of all sites that the running sweep has chosen.
    Sweep,
}

/// The tasks whose calls a fault counts.
#[derive(Clone, Copy)]
pub enum Tasks {
    Any,
    Only(u64),
    /// This one, and those that were started during the running round.
    WithChildren(u64),
}

/// One call that asks whether to fail.
#[derive(Clone, Copy)]
pub struct Call {
    pub site: &'static Site,
    pub task: u64,
    /// Whether the running sweep has chosen its site.
    pub is_chosen: bool,
    /// Whether a task was started during the running round. Asking is slow.
    pub is_new_task: fn(u64) -> bool,
}

/// How many calls a round of a sweep could not fail, for each reason.
#[derive(Clone, Copy, Default)]
pub struct LeftOut {
    pub other_sites: u32,
    pub other_tasks: u32,
    pub in_interrupt: u32,
    pub permanent: u32,
}

/// An order to fail `times` calls in a row, from the `nth` on.
pub struct Fault {
    pub target: Target,
    tasks: Tasks,
    pub nth: u32,
    times: u32,
    /// How many calls it has counted.
    pub seen: u32,
    /// The line that armed it.
    pub place: &'static Location<'static>,
}

impl Fault {
    #[track_caller]
    pub fn new(target: Target, tasks: Tasks, nth: u32, times: u32) -> Self {
        Self {
            target,
            tasks,
            nth,
            times,
            seen: 0,
            place: Location::caller(),
        }
    }

    /// Counts the call if it is one that this fault watches, and says whether to fail it.
    #[inline]
    fn count(&mut self, call: Call) -> bool {
        let is_own_site = match self.target {
            Target::Site(own) => core::ptr::eq(own, call.site),
            Target::Sweep => call.is_chosen,
        };
        let is_own_task = || match self.tasks {
            Tasks::Any => true,
            Tasks::Only(own) => own == call.task,
            Tasks::WithChildren(own) => own == call.task || (call.is_new_task)(call.task),
        };
        if !is_own_site || !is_own_task() {
            return false;
        }
        self.seen = self.seen.saturating_add(1);
        self.seen >= self.nth && self.seen - self.nth < self.times
    }

    /// Whether it has failed its last call. A sweep's fault goes on counting.
    fn is_used_up(&self) -> bool {
        matches!(self.target, Target::Site(_))
            && self.seen >= self.nth.saturating_add(self.times - 1)
    }
}

impl Injector {
    pub const fn new() -> Self {
        Self {
            armed: heapless::Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.armed.is_empty()
    }

    /// Gives `false` if [`MOST_ARMED`] faults wait already.
    pub fn arm(&mut self, fault: Fault) -> bool {
        self.armed.push(fault).is_ok()
    }

    /// Counts a call. If it is to fail, gives its number among the calls that the fault has seen.
    #[inline]
    pub fn count(&mut self, call: Call) -> Option<u32> {
        let mut number = None;
        for fault in &mut self.armed {
            if fault.count(call) {
                number = Some(fault.seen);
            }
        }
        while number.is_some() && self.take(Fault::is_used_up).is_some() {}
        number
    }

    /// How many calls the sweep's fault has counted.
    #[inline]
    pub fn seen_by_sweep(&self) -> Option<u32> {
        let mut faults = self.armed.iter();
        faults.find_map(|fault| matches!(fault.target, Target::Sweep).then_some(fault.seen))
    }

    /// Removes one fault that is `wanted`.
    pub fn take(&mut self, wanted: impl Fn(&Fault) -> bool) -> Option<Fault> {
        let index = self.armed.iter().position(wanted)?;
        // `swap_remove` would link `memmove`, which is 1.5 KiB on a microcontroller.
        let last = self.armed.pop()?;
        Some(match self.armed.get_mut(index) {
            Some(place) => core::mem::replace(place, last),
            None => last,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::seeded;

    static SITES: [Site; 2] = [Site::new("disk"), Site::new("network")];
    const CHILD: u64 = 2;

    /// The sweep has chosen site 0.
    fn call(site: usize, task: u64) -> Call {
        Call {
            site: &SITES[site],
            task,
            is_chosen: site == 0,
            is_new_task: |task| task == CHILD,
        }
    }

    #[test]
    fn a_fault_that_is_used_up_gives_up_its_place() {
        let mut injector = Injector::new();
        let fault = || Fault::new(Target::Site(&SITES[0]), Tasks::Any, 1, 1);
        assert!((0..MOST_ARMED).all(|_| injector.arm(fault())));
        assert!(!injector.arm(fault()));
        assert_eq!(injector.count(call(0, 0)), Some(1));
        assert!(injector.is_empty());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn exactly_the_chosen_calls_fail(
            (site, tasks, nth, times) in (prop::option::of(0..2usize), 0..3usize, 1..9u32, 1..4u32),
            calls in prop::collection::vec((0..2usize, 0..3u64), 0..60),
        ) {
            let choices: [(_, &[u64]); 3] =
                [(Tasks::Any, &[0, 1, CHILD]), (Tasks::Only(0), &[0]), (Tasks::WithChildren(0), &[0, CHILD])];
            let (tasks, counted_tasks) = choices[tasks];
            let (mut injector, mut counted) = (Injector::new(), 0);
            injector.arm(Fault::new(site.map_or(Target::Sweep, |site| Target::Site(&SITES[site])), tasks, nth, times));
            for (own_site, task) in calls {
                let counts = site.unwrap_or(0) == own_site && counted_tasks.contains(&task);
                counted += u32::from(counts);
                let fails = counts && (nth..nth + times).contains(&counted);
                prop_assert_eq!(injector.count(call(own_site, task)), fails.then_some(counted));
            }
        }
    }
}
