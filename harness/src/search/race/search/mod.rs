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
mod lender;
mod list;
mod plan;
mod trace;
mod waiting;

use core::cell::UnsafeCell;
use core::fmt::Arguments;
use core::sync::atomic::{AtomicPtr, Ordering};

use cpu::Identity;
use engine::{Engine, LEAST_BYTES, Next, Stop};
use kharness_protocol::event::INCOMPLETE;
use kharness_protocol::trail::RACE_KIND;
use lender::Lender;
use plan::{MOST_PREEMPTIONS, Plan};

use super::explorer::{Code, Explorer, Scene};
use crate::base::arch::InterruptsOff;
use crate::base::arena::{self, RAISE_LIMIT, Region};
use crate::base::lock::Lock;
use crate::search::rounds::{self, Search, Wanted};
use crate::test::platform;
use crate::test::report::{self, Bucket, Note, Place};

/// Caches and free lists settle during the first schedules, so a few may differ from their plan.
const MOST_SURPRISES: u32 = 8;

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
    lender: Option<Lender>,
    code: [Code; 2],
    scene: Scene<'a>,
    place: Place<'static>,
    /// How many schedules of the pass's depth have run, and how many may.
    count: u32,
    budget: u32,
    /// Whether the pass before this one was as deep, and ran to its end.
    is_repeat: bool,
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
    let threads = platform.threads.filter(|_| platform.cpus > 1);
    let lender = threads.and_then(|threads| Lender::hire(threads, platform.cpus));
    if threads.is_some() && lender.is_none() {
        return report::fail(format_args!("the kernel could not start a second thread"));
    }
    let place = Place::caller();
    let shared = UnsafeCell::new(Shared {
        engine: Engine::new(region, lender.is_none()),
    });
    RUNNING.store(shared.get(), Ordering::Release);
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
    };
    match wanted {
        Wanted::Everything | Wanted::Rest(_) => walk.everything(limits),
        Wanted::Nothing => _ = walk.pass(0),
        Wanted::Round(numbers) => walk.replay(&numbers),
    }
    RUNNING.store(core::ptr::null_mut(), Ordering::Release);
}

fn describe(note: &mut Note, _: &[u32]) {
    // SAFETY: this runs after a schedule or in a crash, and `Walk::engine` is not in use then.
    if let Some(shared) = unsafe { RUNNING.load(Ordering::Acquire).as_mut() } {
        finding::describe(note, shared);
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

    fn everything(&mut self, limits: Explorer) {
        let (mut total, mut surprises, mut depth) = (0, 0, 0);
        while depth <= limits.preemptions {
            self.budget = limits.budget - total;
            let outcome = self.pass(depth as usize);
            // Without a preemption a repeat is cheap, and lets the kernel's caches settle.
            self.is_repeat = outcome.is_ok() && self.engine().learned && depth > 0;
            match outcome {
                Ok(()) if self.engine().learned => {}
                Ok(()) if !self.engine().shares_memory() => {
                    return self.say(Bucket::Failed, format_args!(
                        "neither side writes memory that the other touches, so this search checked nothing"
                    ));
                }
                Ok(()) => (total, depth) = (total + self.count, depth + 1),
                Err(Cut::Reported) => return,
                Err(Cut::Budget) => {
                    return self.say(Bucket::Passed, format_args!(
                        "{INCOMPLETE} search: its budget ran out after {} schedules, among those with {depth} preemption(s); raise it with `race::Explorer::budget`",
                        limits.budget
                    ));
                }
                Err(Cut::Surprise) if surprises < MOST_SURPRISES => surprises += 1,
                Err(Cut::Surprise) => {
                    return self.say(Bucket::Failed, format_args!(
                        "the sides do different things under the same schedule, so they cannot be searched: make all their state in `setup`, and keep clocks, random numbers and other threads out of it"
                    ));
                }
            }
        }
        let mut note = Note::new(Bucket::Passed, self.place);
        note.text(format_args!(
            "explored {total} schedules: all with up to {} preemption(s)",
            limits.preemptions
        ));
        if self.engine().presumed_wait {
            note.text(format_args!(
                ", except that a loop which counts its spins was taken to wait after {}",
                waiting::PATIENCE
            ));
        }
    }

    fn replay(&mut self, numbers: &[u32]) {
        self.engine().share_everything();
        let outcome = Plan::from_numbers(numbers)
            .ok_or(Cut::Surprise)
            .and_then(|plan| {
                // As in the search, whatever the kernel sets up on first use is there by then.
                self.walk_from_both(0)?;
                self.engine().plan = plan;
                self.walk(0)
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
    fn pass(&mut self, depth: usize) -> Result<(), Cut> {
        self.count = 0;
        self.engine().begin_pass();
        self.walk_from_both(depth)
    }

    fn walk_from_both(&mut self, depth: usize) -> Result<(), Cut> {
        (0..2).try_for_each(|first| {
            let engine = self.engine();
            engine.points.truncate(0);
            engine.plan = Plan {
                first,
                ..Plan::default()
            };
            self.walk(depth)
        })
    }

    /// Runs the engine's plan, and all that extend it by up to `depth` preemptions.
    fn walk(&mut self, depth: usize) -> Result<(), Cut> {
        if depth == 0 {
            if self.count == self.budget {
                return Err(Cut::Budget);
            }
            self.count += 1;
            if self.is_repeat && self.engine().last_pass_had_plan() {
                return Ok(());
            }
        }
        let start = self.engine().points.len();
        self.engine().collects = depth > 0;
        self.run_schedule()?;
        for index in start..self.engine().points.len() {
            let engine = self.engine();
            // There is room, because the depth is limited to it.
            _ = engine.plan.preemptions.push(engine.points[index]);
            self.walk(depth - 1)?;
            self.engine().plan.preemptions.pop();
        }
        self.engine().points.truncate(start);
        Ok(())
    }

    fn run_schedule(&mut self) -> Result<(), Cut> {
        self.engine().trace.clear();
        let numbers = self.engine().plan.numbers();
        let (shared, lender, code) = (self.shared, self.lender.as_ref(), &self.code);
        let (scene, place) = (self.scene, self.place);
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
