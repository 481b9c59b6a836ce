//! Runs the scheduler on scripted sides, and compares what it reaches with a brute-force search.

extern crate std;
use std::collections::BTreeSet;
use std::vec;
use std::vec::Vec;

use proptest::prelude::*;

use super::*;
use crate::base::host_tests::{region, seeded};
use crate::search::race::request::Limits;

const CELLS: usize = 3;

/// One instruction of a script. Each side has one register.
#[derive(Clone, Copy, Debug)]
enum Op {
    Load(usize),
    /// Stores the register plus a number.
    Store(usize, u8),
    AtomicAdd(usize),
    /// A read and then a write.
    UnlockedAdd(usize),
    SkipIfZero,
    /// Spins until it has changed the cell from 0 to 1.
    Lock(usize),
    Unlock(usize),
}

type Scripts = [Vec<Op>; SIDES];

/// The cells, and every value that each side has loaded.
type Outcome = ([u8; CELLS], [Vec<u8>; SIDES]);

#[derive(Clone, Default)]
struct Machine {
    cells: [u8; CELLS],
    loaded: [Vec<u8>; SIDES],
    next: [usize; SIDES],
    /// What an unlocked addition has read, if it has not written yet.
    read: [Option<u8>; SIDES],
}

impl Machine {
    /// Runs a side's next instruction, or half of an unlocked addition. Gives `false` if it spins.
    fn step(&mut self, side: usize, op: Op) -> bool {
        let register = self.loaded[side].last().copied().unwrap_or(0);
        match op {
            Op::Load(cell) => self.loaded[side].push(self.cells[cell]),
            Op::Store(cell, number) => self.cells[cell] = register + number,
            Op::AtomicAdd(cell) => self.cells[cell] += 1,
            Op::UnlockedAdd(cell) => match self.read[side].take() {
                Some(value) => self.cells[cell] = value + 1,
                None => {
                    self.read[side] = Some(self.cells[cell]);
                    return true;
                }
            },
            Op::SkipIfZero => self.next[side] += usize::from(register == 0),
            Op::Lock(cell) if self.cells[cell] != 0 => return false,
            Op::Lock(cell) => self.cells[cell] = 1,
            Op::Unlock(cell) => self.cells[cell] = 0,
        }
        self.next[side] += 1;
        true
    }

    /// Adds the outcome of every interleaving with up to `left` preemptions.
    fn search(&self, scripts: &Scripts, side: usize, left: u32, outcomes: &mut BTreeSet<Outcome>) {
        let op = |side: usize| scripts[side].get(self.next[side]).copied();
        let (mut stepped, other) = (self.clone(), 1 - side);
        if op(side).is_some_and(|op| stepped.step(side, op)) {
            stepped.search(scripts, side, left, outcomes);
            if left > 0 && op(other).is_some() {
                self.search(scripts, other, left - 1, outcomes);
            }
        } else if op(other).is_some() {
            self.search(scripts, other, left, outcomes);
        } else {
            outcomes.insert((self.cells, self.loaded.clone()));
        }
    }
}

fn brute_force(scripts: &Scripts, preemptions: u32) -> BTreeSet<Outcome> {
    let mut outcomes = BTreeSet::new();
    (0..SIDES)
        .for_each(|first| Machine::default().search(scripts, first, preemptions, &mut outcomes));
    outcomes
}

struct Scripted {
    scheduler: Scheduler<()>,
    scripts: Scripts,
    /// Whether the cells keep their values from one schedule to the next, as statics do.
    kept: Option<[u8; CELLS]>,
    runs: Vec<(Schedule, Outcome)>,
    stuck: Option<Stuck>,
}

impl Scripted {
    fn play(&mut self, machine: &mut Machine) -> Result<(), Stuck> {
        let scheduler = &mut self.scheduler;
        scheduler.begin();
        loop {
            let side = scheduler.current();
            scheduler.reach(side << 8 | machine.next[side], || ())?;
            let Some(&op) = self.scripts[side].get(machine.next[side]) else {
                match scheduler.finish_side() {
                    true => return Ok(()),
                    false => continue,
                }
            };
            let (action, cell) = match op {
                Op::Load(cell) => (Action::Reads, cell),
                Op::Store(cell, _) | Op::Unlock(cell) => (Action::Writes, cell),
                Op::AtomicAdd(cell) | Op::Lock(cell) => (Action::UpdatesAtomically, cell),
                Op::UnlockedAdd(cell) => (Action::Updates, cell),
                Op::SkipIfZero => {
                    machine.step(side, op);
                    continue;
                }
            };
            let access = Access::new(action, 0x1000 + cell, 1);
            let permit = scheduler.ask(access)?;
            if permit == Permit::Preempted {
                continue;
            }
            scheduler.record(access)?;
            if !machine.step(side, op) {
                scheduler.end_lap(0)?;
            } else if permit == Permit::ReadOnly {
                scheduler.preempt()?;
            } else if machine.read[side].is_some() {
                machine.step(side, op);
            }
        }
    }

    fn outcomes(&self) -> BTreeSet<Outcome> {
        self.runs.iter().map(|run| run.1.clone()).collect()
    }
}

impl Source for Scripted {
    type Decoded = ();

    fn scheduler(&mut self) -> &mut Scheduler<()> {
        &mut self.scheduler
    }

    fn run(&mut self) -> bool {
        let mut machine = Machine {
            cells: self.kept.unwrap_or_default(),
            ..Machine::default()
        };
        self.stuck = self.play(&mut machine).err();
        self.kept = self.kept.and(Some(machine.cells));
        let schedule = self.scheduler.schedule().clone();
        self.runs.push((schedule, (machine.cells, machine.loaded)));
        self.stuck.is_none()
    }
}

fn passes(scripts: &Scripts, preemptions: u32, budget: u32) -> Passes<Scripted> {
    let source = Scripted {
        scheduler: Scheduler::new(region(32 * 1024), region(0)),
        scripts: scripts.clone(),
        kept: None,
        runs: Vec::new(),
        stuck: None,
    };
    let allows_incomplete = false;
    Passes::new(
        source,
        Limits {
            preemptions,
            budget,
            allows_incomplete,
        },
    )
}

/// Runs each schedule with a new scheduler, which has only the bytes that a fresh kernel would.
fn on_fresh_kernels(scripts: &Scripts, preemptions: u32) -> (u32, BTreeSet<Outcome>) {
    let mut bytes = Progress::new(&Scheduler::<()>::new(region(0), region(0))).to_bytes();
    let mut outcomes = BTreeSet::new();
    loop {
        assert!(bytes.len() <= 124);
        let mut progress = Progress::from_bytes(&bytes).unwrap();
        let mut passes = passes(scripts, preemptions, u32::MAX);
        let total = passes.run_fresh(&mut progress).unwrap();
        assert_eq!(passes.source.runs.len(), 1);
        outcomes.extend(passes.source.outcomes());
        match total {
            Some(total) => return (total, outcomes),
            None => bytes = progress.to_bytes(),
        }
    }
}

fn scripts(cells: usize, longest: usize) -> impl Strategy<Value = Scripts> {
    let op = prop_oneof![
        (0..cells).prop_map(Op::Load),
        (0..cells, 1..4u8).prop_map(|(cell, number)| Op::Store(cell, number)),
        (0..cells).prop_map(Op::AtomicAdd),
        (0..cells).prop_map(Op::UnlockedAdd),
        Just(Op::SkipIfZero),
    ];
    prop::array::uniform(prop::collection::vec(op, 1..=longest))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_reaches_what_brute_force_does(scripts in scripts(CELLS, 7), preemptions in 0..4u32) {
        let mut passes = passes(&scripts, preemptions, u32::MAX);
        prop_assert!(passes.run_all().is_ok());
        prop_assert_eq!(passes.source.outcomes(), brute_force(&scripts, preemptions));
        prop_assert_eq!(passes.source.scheduler.first_use(), None);
    }

    #[test]
    fn so_it_does_with_a_lock(
        mut scripts in scripts(CELLS - 1, 5),
        places in any::<[[prop::sample::Index; 2]; SIDES]>(),
        preemptions in 0..3u32,
    ) {
        for (script, [lock, unlock]) in scripts.iter_mut().zip(places) {
            script.retain(|op| !matches!(op, Op::SkipIfZero));
            let lock = lock.index(script.len() + 1);
            script.insert(lock + unlock.index(script.len() + 1 - lock), Op::Unlock(CELLS - 1));
            script.insert(lock, Op::Lock(CELLS - 1));
        }
        let mut passes = passes(&scripts, preemptions, u32::MAX);
        prop_assert!(passes.run_all().is_ok());
        prop_assert_eq!(passes.source.outcomes(), brute_force(&scripts, preemptions));
    }

    #[test]
    fn so_it_does_on_fresh_kernels(scripts in scripts(CELLS, 4), preemptions in 0..3u32) {
        prop_assert_eq!(on_fresh_kernels(&scripts, preemptions).1, brute_force(&scripts, preemptions));
    }

    #[test]
    fn each_schedule_replays_from_its_numbers(scripts in scripts(CELLS, 5), run: prop::sample::Index) {
        let mut search = passes(&scripts, 2, u32::MAX);
        prop_assert!(search.run_all().is_ok());
        let (schedule, outcome) = run.get(&search.source.runs);
        let mut replay = passes(&scripts, 2, u32::MAX);
        prop_assert_eq!(replay.replay(Schedule::from_numbers(&schedule.numbers()).unwrap()), Ok(()));
        prop_assert_eq!(&replay.source.runs.last().unwrap().1, outcome);
    }

    #[test]
    fn a_budget_one_too_small_runs_out(scripts in scripts(CELLS, 5)) {
        let total = passes(&scripts, 2, u32::MAX).run_all().unwrap();
        prop_assert_eq!(passes(&scripts, 2, total).run_all(), Ok(total));
        prop_assert_eq!(passes(&scripts, 2, total - 1).run_all(), Err(Cut::Budget));
    }
}

#[test]
fn no_interleaving_is_counted_twice() {
    let scripts = [(); SIDES].map(|()| vec![Op::AtomicAdd(0); 3]);
    assert_eq!(passes(&scripts, 6, u32::MAX).run_all(), Ok(20));
    assert_eq!(on_fresh_kernels(&scripts, 6).0, 20);
}

#[test]
fn two_locks_in_two_orders_deadlock_and_in_one_order_do_not() {
    let take = |x, y| vec![Op::Lock(x), Op::Lock(y), Op::Unlock(y), Op::Unlock(x)];
    let mut crossed = passes(&[take(0, 1), take(1, 0)], 2, u32::MAX);
    assert_eq!(crossed.run_all(), Err(Cut::Reported));
    assert!(matches!(crossed.source.stuck, Some(Stuck::Deadlock)));
    assert_eq!(crossed.tally.depth, 1);
    assert!(
        passes(&[take(0, 1), take(0, 1)], 2, u32::MAX)
            .run_all()
            .is_ok()
    );
}

#[test]
fn code_that_only_the_first_schedule_runs_is_noticed() {
    let once = vec![Op::Load(0), Op::SkipIfZero, Op::Load(1), Op::Store(0, 0)];
    let mut passes = passes(&[once, vec![Op::Unlock(0)]], 1, u32::MAX);
    passes.source.kept = Some([1, 0, 0]);
    assert!(passes.run_all().is_ok());
    assert_eq!(passes.source.scheduler.first_use(), Some(2));
}
