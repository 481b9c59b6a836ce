//! Chooses the schedules to run, and knows when all have run.
//!
//! Schedules form a tree. A run collects a *candidate* at each point after its last preemption, and
//! each of those makes a child with one preemption more. A pass walks the tree to its *depth*, so
//! memory grows with the length of a schedule, never with their number.
//!
//! A pass may show more instructions to be shared, and is then repeated for the schedules that this
//! adds. After a pass that shows none, any other schedule of that depth differs from one that ran
//! only in the order of accesses that do not conflict.

use super::{NEVER, Progress, SIDES, Schedule, Scheduler};
use crate::search::race::request::Limits;

/// Caches and free lists settle during the first schedules, so a few may differ from their plan.
const MOST_SURPRISES: u8 = 8;

/// What runs the sides' code, and gives the scheduler its events.
pub trait Source {
    /// What the source keeps for each instruction.
    type Decoded: Copy + Default + 'static;

    fn scheduler(&mut self) -> &mut Scheduler<Self::Decoded>;

    /// Runs the sides on a new state, from [`Scheduler::begin`] until all have ended. Gives `false`
    /// if the search is to end, for a reason that the source has reported.
    fn run(&mut self) -> bool;
}

/// Why a search ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// See [`Source::run`].
    Reported,
    Budget,
    /// A schedule did not repeat the one that it was planned from.
    Surprise,
    /// The accesses of a schedule are too many to compare.
    NoRoom,
}

/// How far the passes have got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many schedules have run at smaller depths, and in this pass.
    pub total: u32,
    pub count: u32,
    pub depth: u8,
    pub surprises: u8,
}

pub struct Passes<S> {
    pub source: S,
    pub limits: Limits,
    pub tally: Tally,
    /// Whether the pass before this one was as deep, and ran to its end.
    is_repeat: bool,
}

impl<S: Source> Passes<S> {
    pub fn new(source: S, limits: Limits) -> Self {
        Self {
            source,
            limits,
            tally: Tally::default(),
            is_repeat: false,
        }
    }

    /// Runs every schedule within the bound, and gives their number.
    pub fn run_all(&mut self) -> Result<u32, Cut> {
        self.tally = Tally::default();
        while u32::from(self.tally.depth) <= self.limits.preemptions {
            let outcome = self.run_pass();
            let learned = self.source.scheduler().learned;
            // Without a preemption a repeat is cheap, and lets the kernel's caches settle.
            self.is_repeat = outcome.is_ok() && learned && self.tally.depth > 0;
            self.end_pass(outcome, learned)?;
        }
        Ok(self.tally.total)
    }

    /// Runs one pass. The first has no preemption.
    pub fn run_pass(&mut self) -> Result<(), Cut> {
        let scheduler = self.source.scheduler();
        (scheduler.pass, scheduler.learned) = (scheduler.pass.saturating_add(1), false);
        for first in 0..SIDES as u8 {
            self.source.scheduler().plan_start(first, false);
            self.visit()?;
            while self.source.scheduler().plan_next() {
                self.visit()?;
            }
        }
        Ok(())
    }

    /// Runs one schedule, with every instruction taken as shared so that any plan can be followed.
    pub fn replay(&mut self, schedule: Schedule) -> Result<(), Cut> {
        self.source.scheduler().pass = u32::MAX;
        if schedule.on_fresh_kernel {
            self.source.scheduler().plan = schedule.into();
            return self.run_once();
        }
        // As in the search, whatever the kernel sets up on first use is there by then.
        self.run_pass()?;
        self.source.scheduler().plan = schedule.into();
        self.run_until_settled()
    }

    /// Runs the schedule that this fresh kernel was started for, and moves `progress` on to the
    /// next. After the last it gives their number.
    pub fn run_fresh(&mut self, progress: &mut Progress) -> Result<Option<u32>, Cut> {
        self.tally = progress.tally;
        let scheduler = self.source.scheduler();
        (scheduler.pass, scheduler.learned) = (1, progress.learned);
        scheduler.needed_in = progress.details.map(|is| if is { 0 } else { NEVER });
        (scheduler.known_shared, scheduler.plan) = (progress.shared, progress.next.clone().into());
        self.count_plan()?;
        let outcome = self.run_once();
        let scheduler = self.source.scheduler();
        let (next_first, learned) = (progress.next.first + 1, scheduler.learned);
        // Candidates are taken from the last to the first, so this run has passed all that remain.
        if outcome.is_err() || !scheduler.plan_next() {
            let pass_ends = outcome.is_err() || usize::from(next_first) == SIDES;
            scheduler.plan_start(if pass_ends { 0 } else { next_first }, true);
            if pass_ends {
                scheduler.learned = false;
                self.end_pass(outcome, learned)?;
            }
        }
        let scheduler = self.source.scheduler();
        (progress.tally, progress.learned) = (self.tally, scheduler.learned);
        progress.next.clone_from(&scheduler.plan.schedule);
        progress.add_learned(scheduler);
        Ok((u32::from(self.tally.depth) > self.limits.preemptions).then_some(self.tally.total))
    }

    fn end_pass(&mut self, outcome: Result<(), Cut>, learned: bool) -> Result<(), Cut> {
        let tally = &mut self.tally;
        match outcome {
            Ok(()) if learned => {}
            Ok(()) => (tally.total, tally.depth) = (tally.total + tally.count, tally.depth + 1),
            Err(Cut::Surprise) if tally.surprises < MOST_SURPRISES => tally.surprises += 1,
            Err(cut) => return Err(cut),
        }
        tally.count = 0;
        Ok(())
    }

    /// Counts the plan and gives `true` if it has the pass's depth. A shorter one is to collect.
    fn count_plan(&mut self) -> Result<bool, Cut> {
        let (scheduler, tally) = (self.source.scheduler(), &mut self.tally);
        let is_leaf = scheduler.plan.schedule.points.len() == tally.depth.into();
        if is_leaf && tally.total + tally.count == self.limits.budget {
            return Err(Cut::Budget);
        }
        (scheduler.collects, tally.count) = (!is_leaf, tally.count + u32::from(is_leaf));
        Ok(is_leaf)
    }

    fn visit(&mut self) -> Result<(), Cut> {
        if self.count_plan()? && self.is_repeat && self.source.scheduler().last_pass_ran_plan() {
            return Ok(());
        }
        let start = self.source.scheduler().candidates.len();
        self.run_until_settled()?;
        // The earliest is to be taken first.
        self.source.scheduler().candidates[start..].reverse();
        Ok(())
    }

    /// Runs the plan, and again if it met new code or a new endless spin. Code that the second run
    /// leaves out may run only on first use.
    fn run_until_settled(&mut self) -> Result<(), Cut> {
        let known = |s: &Scheduler<_>| (s.instructions.len(), s.endless_spins.len());
        let start = self.source.scheduler().candidates.len();
        let before = known(self.source.scheduler());
        let outcome = self.run_once();
        let after = known(self.source.scheduler());
        if before == after || outcome.is_err_and(|cut| cut != Cut::Surprise) {
            return outcome;
        }
        self.source.scheduler().candidates.truncate(start);
        let outcome = self.run_once();
        let scheduler = self.source.scheduler();
        // Fewer spins may leave code out too, such as a longer back-off.
        if before.1 == scheduler.endless_spins.len() {
            for index in before.0..after.0 {
                let instruction = &mut scheduler.instructions[index];
                instruction.vanished = instruction.last.iter().all(|&t| t < scheduler.run.began);
            }
        }
        outcome
    }

    fn run_once(&mut self) -> Result<(), Cut> {
        self.source.scheduler().log.clear();
        self.source.run().then_some(()).ok_or(Cut::Reported)?;
        let scheduler = self.source.scheduler();
        scheduler.learn().ok_or(Cut::NoRoom)?;
        let followed_plan = scheduler.run.taken == scheduler.plan.schedule.points.len();
        followed_plan.then_some(()).ok_or(Cut::Surprise)
    }
}

impl<T: Copy + Default> Scheduler<T> {
    /// Plans the schedule that starts with side `first` and has no preemption.
    fn plan_start(&mut self, first: u8, on_fresh_kernel: bool) {
        let schedule = &mut self.plan.schedule;
        (schedule.first, schedule.on_fresh_kernel) = (first, on_fresh_kernel);
        schedule.points.clear();
        self.candidates.truncate(0);
    }

    /// Plans the schedule that ends with the last candidate. Gives `false` if none is left.
    fn plan_next(&mut self) -> bool {
        let Some(&next) = self.candidates.last() else {
            return false;
        };
        self.candidates.truncate(self.candidates.len() - 1);
        self.plan.chosen[usize::from(next.level)] = Some(next);
        self.plan.schedule.points.truncate(next.level.into());
        self.plan.schedule.points.push(next.point).is_ok()
    }

    /// True if the previous pass already ran this schedule, and recorded as much of it.
    fn last_pass_ran_plan(&self) -> bool {
        let (last, length) = (self.pass - 1, self.plan.schedule.points.len());
        let mut chosen = self.plan.chosen[..length].iter().flatten();
        !self.needed_in.contains(&last) && chosen.all(|candidate| candidate.learned_in < last)
    }
}
