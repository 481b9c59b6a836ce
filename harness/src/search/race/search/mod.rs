//! The search: which schedules to run, and when it has seen them all.
//!
//! Schedules form a tree. A run notes each point after its last preemption, and each of those
//! makes a child with one preemption more. One *pass* walks the tree to a given depth, so memory
//! grows with the length of a schedule, never with their number.
//!
//! A pass may show more instructions to be shared, and is then repeated for the schedules that this
//! adds. After a pass that shows none, any other schedule of that depth differs from one that ran
//! only in the order of accesses that do not conflict.

mod cpu;
mod decode;
mod engine;
mod finding;
mod first_use;
mod lender;
mod list;
mod paging;
mod plan;
mod trace;
mod waiting;

use core::cell::UnsafeCell;
use core::fmt::Arguments;
use core::sync::atomic::{AtomicPtr, Ordering};

use cpu::Identity;
use engine::{Engine, LEAST_BYTES, Next, Stop};
use first_use::Progress;
use kharness_protocol::event::INCOMPLETE;
use kharness_protocol::trail::RACE_KIND;
use lender::Lender;
use plan::{MOST_PREEMPTIONS, Schedule};

use super::explorer::{Code, Explorer, Scene};
use crate::base::arch::InterruptsOff;
use crate::base::arena::{self, RAISE_LIMIT, Region};
use crate::base::lock::Lock;
use crate::search::replay;
use crate::search::rounds::{self, Search, Wanted};
use crate::test::platform;
use crate::test::report::{self, Bucket, Note, Place};

/// Caches and free lists settle during the first schedules, so a few may differ from their plan.
const MOST_SURPRISES: u8 = 8;

static REGION: Lock<Region> = Lock::new(arena::empty());

/// The running search's state, for a crash report.
static RUNNING: AtomicPtr<Shared> = AtomicPtr::new(core::ptr::null_mut());

/// The host gives a second CPU to an image that has this section.
#[cfg_attr(target_os = "none", unsafe(link_section = "kharness_races"))]
static WANTS_SECOND_CPU: u8 = 1;

pub fn install(region: Region) {
    *REGION.lock() = region;
}

/// What both the search and a crash report need.
struct Shared {
    engine: Engine,
}

/// Why a pass ended early.
enum Cut {
    /// A schedule went wrong or skipped the test, and has said so.
    Reported,
    Budget,
    /// A schedule did not repeat the one that it was planned from.
    Surprise,
}

struct Walk<'a> {
    search: Search,
    shared: &'a UnsafeCell<Shared>,
    lender: Option<&'a Lender>,
    code: [Code; 2],
    scene: Scene<'a>,
    place: Place<'static>,
    /// How many schedules of the pass's depth have run, and how many may.
    count: u32,
    budget: u32,
    /// Whether the pass before this one was as deep, and ran to its end.
    is_repeat: bool,
    limits: Explorer,
}

#[track_caller]
pub fn run(limits: Explorer, code: [Code; 2], scene: Scene) {
    core::hint::black_box(&WANTS_SECOND_CPU);
    if limits.preemptions as usize > MOST_PREEMPTIONS || limits.budget < 2 {
        return report::fail(format_args!(
            "a race search takes at most {MOST_PREEMPTIONS} preemptions, and a budget of at least 2"
        ));
    }
    let (Some(platform), Some(search)) = (platform::active(), Search::begin(RACE_KIND, describe))
    else {
        return;
    };
    // SAFETY: `Search::begin` lets one search run at a time, and nothing here outlives it.
    let region = unsafe { &mut *core::ptr::from_mut(&mut **REGION.lock()) };
    if region.len() < LEAST_BYTES {
        return report::fail(format_args!(
            "a race search needs an arena of 2 MiB: {RAISE_LIMIT}"
        ));
    }
    let place = Place::caller();
    let threads = platform.threads.filter(|_| platform.cpus > 1);
    let shared = UnsafeCell::new(Shared {
        engine: Engine::new(region, threads.is_none()),
    });
    RUNNING.store(shared.get(), Ordering::Release);
    let mut search = Some(search);
    let mut walk_with = |lender: Option<&Lender>| {
        let Some(search) = search.take() else { return };
        let wanted = search.wanted();
        let mut walk = Walk {
            search,
            shared: &shared,
            lender,
            code,
            scene,
            place,
            count: 0,
            budget: limits.budget,
            is_repeat: false,
            limits,
        };
        match wanted {
            Wanted::Everything => walk.everything(None),
            Wanted::Rest(state) => walk.everything(Progress::from_bytes(state)),
            Wanted::Nothing if replay::is_requested() => _ = walk.pass(0),
            // A later search has restarted the test, which may count what `verify` sees here.
            Wanted::Nothing => _ = walk.all_passes(),
            Wanted::Round(numbers) => walk.replay(&numbers),
        }
    };
    match threads {
        Some(threads) => Lender::during(threads, &mut |lender| walk_with(Some(lender))),
        None => walk_with(None),
    }
    RUNNING.store(core::ptr::null_mut(), Ordering::Release);
}

fn describe(note: &mut Note, _: &[u32]) {
    // SAFETY: this runs after a schedule or in a crash, and `Walk::engine` is not in use then.
    if let Some(shared) = unsafe { RUNNING.load(Ordering::Acquire).as_mut() } {
        finding::describe(note, &mut shared.engine);
    }
}

/// The engine, for a moment.
///
/// # Safety
/// The borrow ends before any code of the test runs, since a crash in that reads the engine.
#[expect(clippy::mut_from_ref, reason = "the cell is for this")]
#[inline(always)]
unsafe fn engine_in(shared: &UnsafeCell<Shared>) -> &mut Engine {
    // SAFETY: the caller's promise.
    unsafe { &mut (*shared.get()).engine }
}

impl Walk<'_> {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        // SAFETY: a schedule needs `self`, so none runs during the borrow.
        unsafe { engine_in(self.shared) }
    }

    fn say(&self, bucket: Bucket, text: Arguments) {
        Note::new(bucket, self.place).text(text);
    }

    /// Reports schedules within the bound that have not run.
    fn incomplete(&self, text: Arguments) -> Note {
        let allowed = self.limits.allows_incomplete;
        let mut note = Note::new(
            if allowed {
                Bucket::Passed
            } else {
                Bucket::Failed
            },
            self.place,
        );
        note.text(format_args!("{INCOMPLETE} search: {text}"));
        if !allowed {
            note.text(format_args!(
                ", or accept the gap with `race::Explorer::allow_incomplete`"
            ));
        }
        note
    }

    fn out_of_budget(&self, depth: u8) {
        self.incomplete(format_args!(
            "its budget ran out after {} schedules, among those with {depth} preemption(s); raise it with `race::Explorer::budget`",
            self.limits.budget
        ));
    }

    fn cannot_repeat(&self) {
        self.say(Bucket::Failed, format_args!(
            "the sides do different things under the same schedule, so they cannot be searched: make all their state in `setup`, and keep clocks, random numbers and other threads out of it"
        ));
    }

    fn everything(&mut self, resumed: Option<Progress>) {
        let was_resumed = resumed.is_some();
        let mut on_fresh_kernels = None;
        if let Some(progress) = resumed {
            on_fresh_kernels = self.on_fresh_kernel(progress);
            if report::standing() != Bucket::Passed {
                return;
            }
        }
        // After fresh kernels this runs once more, because the test may count what `verify` saw.
        let total = match self.all_passes() {
            Ok(total) => total,
            Err((Cut::Reported, _)) => return,
            Err((Cut::Budget, depth)) => return self.out_of_budget(depth),
            Err((Cut::Surprise, _)) => return self.cannot_repeat(),
        };
        if !self.engine().shares_memory() {
            self.say(Bucket::Failed, format_args!(
                "neither side writes memory that the other touches, so this search checked nothing"
            ));
        } else if let Some(pc) = self.engine().first_use().filter(|_| !was_resumed) {
            // Each restart would repeat what the test has reported.
            if report::standing() != Bucket::Passed {
                return;
            }
            Note::new(Bucket::Passed, self.place)
                .text(format_args!("this code runs only on first use:"))
                .frames([pc].into_iter());
            let mut progress = Progress::default();
            progress.next.on_fresh_kernel = true;
            self.restart(progress);
            self.incomplete(format_args!(
                "only a host can give each schedule a fresh kernel; run the image with `kharness run`, or use that code before the search"
            ));
        } else if on_fresh_kernels.is_some() || !was_resumed {
            self.claim(total, on_fresh_kernels);
        }
    }

    /// Says what a complete search has shown.
    fn claim(&mut self, total: u32, on_fresh_kernels: Option<u32>) {
        let mut note = Note::new(Bucket::Passed, self.place);
        note.text(format_args!("explored {total} schedules"));
        if let Some(count) = on_fresh_kernels {
            note.text(format_args!(", and {count} on fresh kernels"));
        }
        note.text(format_args!(
            ": all with up to {} preemption(s), in sequentially consistent memory (no store buffer) and with no interrupts",
            self.limits.preemptions
        ));
        let engine = self.engine();
        if engine.skipped_laps {
            let laps = waiting::RECORDED_LAPS;
            note.text(format_args!(
                "; a spin loop was preempted in its first {laps} laps only"
            ));
        }
        let spins = engine.spins_followed;
        if spins < u32::MAX {
            note.text(format_args!(
                "; a loop that had not given up after {spins} spins was taken to wait"
            ));
        }
        if engine.translations.missed_a_table {
            note.text(format_args!("; the page tables are not mapped, so all memory was taken to be RAM with one fixed address"));
        }
    }

    /// Runs every schedule within the bound, and counts them. An error has the depth that it got to.
    fn all_passes(&mut self) -> Result<u32, (Cut, u8)> {
        let (mut total, mut surprises, mut depth) = (0, 0, 0);
        while u32::from(depth) <= self.limits.preemptions {
            self.budget = self.limits.budget - total;
            let outcome = self.pass(depth);
            // Without a preemption a repeat is cheap, and lets the kernel's caches settle.
            self.is_repeat = outcome.is_ok() && self.engine().learned && depth > 0;
            match outcome {
                Ok(()) if self.engine().learned => {}
                Ok(()) => (total, depth) = (total + self.count, depth + 1),
                Err(Cut::Surprise) if surprises < MOST_SURPRISES => surprises += 1,
                Err(cut) => return Err((cut, depth)),
            }
        }
        Ok(total)
    }

    /// Runs the schedule that this kernel was started for, and restarts for the next. After the
    /// last it gives their number.
    fn on_fresh_kernel(&mut self, mut progress: Progress) -> Option<u32> {
        let is_leaf = progress.next.points.len() == progress.depth.into();
        let engine = self.engine();
        engine.begin_pass();
        engine.trace_extras(progress.extras);
        (engine.known_shared, engine.collects) = (progress.shared, !is_leaf);
        engine.plan = progress.next.clone().into();
        let outcome = self.run_schedule();
        let engine = self.engine();
        progress.learned |= engine.learned;
        progress.count += u32::from(is_leaf);
        // The run has passed every point that is still to be tried, since they are taken from the
        // last to the first.
        let has_next = outcome.is_ok() && engine.take_next_point();
        let next = &mut progress.next;
        match outcome {
            Ok(()) if has_next => next.clone_from(&engine.plan.schedule),
            Ok(()) if next.first == 0 => (next.first, next.points) = (1, heapless::Vec::new()),
            Err(Cut::Surprise) if progress.surprises == MOST_SURPRISES => {
                self.cannot_repeat();
                return None;
            }
            Ok(()) | Err(Cut::Surprise) => {
                (next.first, next.points) = (0, heapless::Vec::new());
                progress.surprises += u8::from(outcome.is_err());
                if outcome.is_ok() && !progress.learned {
                    progress.total += progress.count;
                    progress.depth += 1;
                }
                (progress.count, progress.learned) = (0, false);
            }
            Err(_) => return None,
        }
        if u32::from(progress.depth) > self.limits.preemptions {
            return Some(progress.total);
        }
        if progress.total + progress.count >= self.limits.budget {
            self.out_of_budget(progress.depth);
        } else {
            self.restart(progress);
        }
        None
    }

    /// Starts the test again with what has been learned. Returns only if there is no host.
    fn restart(&mut self, mut progress: Progress) {
        let engine = self.engine();
        progress.extras = engine.traced_extras();
        (engine.shared_places()).for_each(|place| progress.shared.insert(place));
        self.search.restart(&progress.to_bytes());
    }

    fn replay(&mut self, numbers: &[u32]) {
        self.engine().share_everything();
        let outcome = Schedule::from_numbers(numbers)
            .ok_or(Cut::Surprise)
            .and_then(|schedule| {
                let is_fresh = schedule.on_fresh_kernel;
                if !is_fresh {
                    // As in the search, whatever the kernel sets up on first use is there by then.
                    self.walk_from_both(0)?;
                }
                self.engine().plan = schedule.into();
                if is_fresh {
                    self.run_schedule()
                } else {
                    self.run_settled()
                }
            });
        match outcome {
            Ok(()) => self.say(Bucket::Passed, format_args!("replayed one schedule only")),
            Err(Cut::Reported) => {}
            Err(_) => self.say(
                Bucket::Failed,
                format_args!("this search has no such schedule: run the test without --replay"),
            ),
        }
    }

    /// Runs every schedule with `depth` preemptions.
    fn pass(&mut self, depth: u8) -> Result<(), Cut> {
        self.count = 0;
        self.engine().begin_pass();
        self.walk_from_both(depth)
    }

    fn walk_from_both(&mut self, depth: u8) -> Result<(), Cut> {
        for first in 0..2 {
            let engine = self.engine();
            engine.points.truncate(0);
            engine.plan = Schedule {
                first,
                ..Schedule::default()
            }
            .into();
            self.visit(depth)?;
            while self.engine().take_next_point() {
                self.visit(depth)?;
            }
        }
        Ok(())
    }

    /// Runs the engine's plan. If it has fewer than `depth` preemptions, collects the next points.
    fn visit(&mut self, depth: u8) -> Result<(), Cut> {
        let is_leaf = self.engine().plan.schedule.points.len() == depth.into();
        if is_leaf {
            if self.count == self.budget {
                return Err(Cut::Budget);
            }
            self.count += 1;
            if self.is_repeat && self.engine().last_pass_had_plan() {
                return Ok(());
            }
        }
        let start = self.engine().points.len();
        self.engine().collects = !is_leaf;
        self.run_settled()?;
        // The earliest point is to be taken first.
        self.engine().points[start..].reverse();
        Ok(())
    }

    /// Runs the plan, and again if it met new code or a new endless spin. Code that the second run
    /// leaves out runs only on first use.
    fn run_settled(&mut self) -> Result<(), Cut> {
        let engine = self.engine();
        let (start, sites, spins) = (
            engine.points.len(),
            engine.site_count(),
            engine.endless_spins.len(),
        );
        let outcome = self.run_schedule();
        let engine = self.engine();
        let new_sites = sites..engine.site_count();
        if matches!(outcome, Err(Cut::Reported))
            || new_sites.is_empty() && spins == engine.endless_spins.len()
        {
            return outcome;
        }
        engine.points.truncate(start);
        let outcome = self.run_schedule();
        // Fewer spins may leave code out too, such as a longer back-off.
        if spins == self.engine().endless_spins.len() {
            self.engine().note_vanished(new_sites);
        }
        outcome
    }

    fn run_schedule(&mut self) -> Result<(), Cut> {
        self.engine().trace.clear();
        let (shared, lender, code) = (self.shared, self.lender, &{ self.code });
        let (scene, place) = (self.scene, self.place);
        let numbers = self.engine().plan.schedule.numbers();
        let clean = self.search.round(&numbers, &mut || {
            scene(&mut |state| race(shared, lender, code, state, place));
        });
        if !clean || report::standing() == Bucket::Skipped {
            return Err(Cut::Reported);
        }
        if self.engine().learn().is_none() {
            self.say(
                Bucket::Failed,
                format_args!("the sides touch too much memory to compare: {RAISE_LIMIT}"),
            );
            return Err(Cut::Reported);
        }
        self.engine()
            .followed_plan()
            .then_some(())
            .ok_or(Cut::Surprise)
    }
}

/// Runs both sides on `state`, as the engine's plan says.
fn race(
    shared: &UnsafeCell<Shared>,
    lender: Option<&Lender>,
    code: &[Code; 2],
    state: *const (),
    place: Place,
) {
    let borrowed = lender.map(|lender| {
        lender.borrow().unwrap_or_else(|| {
            Note::new(Bucket::Failed, place).text(format_args!(
                "the second CPU stayed busy, so side b could not have it: stop other threads first"
            ));
            rounds::abandon_test()
        })
    });
    let off = InterruptsOff::new();
    let own = Identity::current();
    // SAFETY: interrupts are off, the gates are loaded and the other identity is borrowed until
    // both sides have ended. Each borrow of the engine ends before a side is stepped.
    unsafe {
        let gates = engine_in(shared).gates;
        let kernels = gates.load();
        engine_in(shared).begin(code, state, [own, borrowed.unwrap_or(own)]);
        let mut stepped = core::ptr::null_mut();
        loop {
            stepped = match engine_in(shared).advance(stepped) {
                Next::Step(registers) => cpu::step(registers),
                Next::StepOnLender(registers) => lender::step(gates, registers),
                Next::Done => break,
                Next::Stop(stop) => abandon(engine_in(shared), stop, own, place),
            };
        }
        kernels.load();
    }
    drop(off);
    lender.inspect(|lender| lender.give_back());
}

#[cold]
fn abandon(engine: &Engine, stop: Stop, own: Identity, place: Place) -> ! {
    // SAFETY: interrupts are off, and this is the CPU's own.
    unsafe { Identity::current().change_to(own) };
    finding::report(engine, stop, place);
    rounds::abandon_test()
}
