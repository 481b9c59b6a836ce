//! Counts calls against the armed faults and says which to fail, as a plain type.

use core::panic::Location;

use super::Site;

pub const MOST_ARMED: usize = 8;

pub struct Injector {
    armed: heapless::Vec<Fault, MOST_ARMED>,
}

/// Whose calls a fault counts.
#[derive(Clone, Copy)]
pub enum Target {
    Site(&'static Site),
    /// Those of every site, for a sweep.
    Sweep,
}

/// An order to fail `times` calls in a row, from the `nth` on.
pub struct Fault {
    pub target: Target,
    /// The only task whose calls count, if there is one.
    task: Option<u64>,
    pub nth: u32,
    times: u32,
    /// How many calls it has counted.
    pub seen: u32,
    /// The line that armed it.
    pub place: &'static Location<'static>,
}

impl Fault {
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
    fn count(&mut self, site: &'static Site, task: u64) -> bool {
        let other_site = matches!(self.target, Target::Site(own) if !core::ptr::eq(own, site));
        if other_site || self.task.is_some_and(|own| own != task) {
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
    pub fn count(&mut self, site: &'static Site, task: u64) -> Option<u32> {
        let mut call = None;
        for fault in &mut self.armed {
            if fault.count(site, task) {
                call = Some(fault.seen);
            }
        }
        while call.is_some() && self.take(Fault::is_used_up).is_some() {}
        call
    }

    /// Removes one fault that is `wanted`.
    pub fn take(&mut self, wanted: impl Fn(&Fault) -> bool) -> Option<Fault> {
        let index = self.armed.iter().position(wanted)?;
        Some(self.armed.swap_remove(index))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::seeded;

    static SITES: [Site; 2] = [Site::new("disk"), Site::new("network")];

    #[test]
    fn a_fault_that_is_used_up_gives_up_its_place() {
        let (mut injector, fault) = (Injector::new(), || {
            Fault::new(Target::Site(&SITES[0]), None, 1, 1)
        });
        assert!((0..MOST_ARMED).all(|_| injector.arm(fault())));
        assert!(!injector.arm(fault()));
        assert_eq!(injector.count(&SITES[0], 0), Some(1));
        assert!(injector.is_empty());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn exactly_the_chosen_calls_fail(
            (site, task, nth, times) in (prop::option::of(0..2usize), prop::option::of(0..2u64), 1..9u32, 1..4u32),
            calls in prop::collection::vec((0..2usize, 0..2u64), 0..60),
        ) {
            let mut injector = Injector::new();
            injector.arm(Fault::new(site.map_or(Target::Sweep, |site| Target::Site(&SITES[site])), task, nth, times));
            let mut counted = 0;
            for (own_site, own_task) in calls {
                let counts = site.is_none_or(|site| site == own_site) && task.is_none_or(|task| task == own_task);
                counted += u32::from(counts);
                let fails = counts && (nth..nth + times).contains(&counted);
                prop_assert_eq!(injector.count(&SITES[own_site], own_task), fails.then_some(counted));
            }
        }
    }
}
