//! The runner: set-up, body, cleanup, teardown and ledgers for each test.

pub mod early_panic;
mod hosted;
#[cfg(feature = "remote")]
pub mod remote;
mod standalone;

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use kharness_protocol::registry::flags;

use crate::base::arena;
use crate::base::backtrace;
use crate::base::once::Once;
use crate::search::round;
use crate::test::cleanup;
use crate::test::platform;
use crate::test::registry::{self, Fixture, Stage, Test};
use crate::test::report::{self, Bucket, Note, Phrase, Place};
use crate::{Platform, fault, ledger, log, scratch};

static PHASE: AtomicU8 = AtomicU8::new(Phase::Between as u8);
static TAINTED: AtomicBool = AtomicBool::new(false);
static RUNNER_TASK: Once<u64> = Once::new();

#[derive(Clone, Copy)]
enum Phase {
    Between,
    Setup,
    Body,
    BodyThatShouldPanic,
    Cleanup,
    Teardown,
}

impl Phase {
    #[inline]
    fn enter(self) {
        PHASE.store(self as u8, Ordering::Relaxed);
    }

    fn is_current(self) -> bool {
        PHASE.load(Ordering::Relaxed) == self as u8
    }
}

/// Runs the tests, and ends the machine. Call it once the kernel has booted, inside
/// `if kharness::ENABLED`.
///
/// `arena` is all the memory that the harness uses: see [`arena!`](crate::arena!). It need not be
/// cleared, and costs no time until a test uses it.
#[inline(always)]
pub fn run(platform: Platform, arena: &'static mut [MaybeUninit<u8>]) -> ! {
    if !crate::ENABLED {
        panic!("kharness::run needs the cargo feature kharness/enabled");
    }
    start(platform, arena)
}

fn start(platform: Platform, mut arena: arena::Region) -> ! {
    let size = arena.len();
    ledger::install(arena::carve(&mut arena, size / 2));
    cleanup::install(arena::carve(&mut arena, (size / 8).min(1 << 20)));
    log::install(arena::carve(&mut arena, (size / 8).min(1 << 18)));
    crate::search::race::install(&mut arena, size);
    scratch::install(arena);
    let platform = platform.install();
    RUNNER_TASK.set(platform::current_task());
    let passed = match hosted::request() {
        Some(request) => hosted::serve(platform, request),
        None if cfg!(feature = "standalone") => standalone::run(platform),
        None => {
            report::wire::write_bytes(b"use `kharness run`\r\n");
            false
        }
    };
    (platform.exit)(passed)
}

/// Says what the kernel lacks, and gives `false` if leaks could not be seen.
fn survey(platform: &Platform) -> bool {
    let mut note = None;
    let mut unless = |has: bool, name| {
        if !has {
            let note = note.get_or_insert_with(|| {
                let mut note = Note::new(Bucket::Passed, Place::UNKNOWN);
                note.say(Phrase::Without);
                note
            });
            note.say(name);
        }
    };
    unless(platform.heap, Phrase::NoHeap);
    unless(platform.threads.is_some(), Phrase::NoThreads);
    unless(platform.micros.is_some(), Phrase::NoClock);
    unless(platform.read.is_some(), Phrase::NoSerialInput);
    unless(!platform.boot_conf.is_empty(), Phrase::NoBootConf);
    let untracked = platform.heap && registry::tracked_heaps().is_empty();
    if untracked {
        Note::context().say(Phrase::NoLedger);
    }
    !untracked
}

/// Runs one test. Backtraces end here.
#[inline(never)]
fn run_test(platform: &Platform, test: &Test, replaying: bool) -> Bucket {
    backtrace::end_at_this_frame();
    if test.has(flags::REQUIRES) && !meets_requirements(platform, test) {
        return report::judge();
    }
    let fixtures = registry::fixtures();
    let buffers = scratch::live();
    ledger::open_test();
    let run_stage =
        |stage| (fixtures.first()).is_none_or(|any| (any.run_stage)(fixtures, test, stage));
    if run_stage(Stage::Setup) {
        let should_panic = test.has(flags::SHOULD_PANIC);
        match should_panic {
            true => Phase::BodyThatShouldPanic.enter(),
            false => Phase::Body.enter(),
        }
        (test.run)();
        if should_panic && report::standing() != Bucket::Skipped {
            Note::new(Bucket::Failed, Place::UNKNOWN).say(Phrase::DidNotPanic);
        }
    }
    clean_up();
    run_stage(Stage::Teardown);
    // A cleanup action may have armed one.
    fault::disarm_all();
    ledger::close_test();
    Phase::Between.enter();
    scratch::check_freed(buffers);
    round::finish_test(replaying);
    fault::finish_test();
    log::reset();
    report::judge()
}

#[inline]
fn clean_up() {
    Phase::Cleanup.enter();
    fault::disarm_all();
    cleanup::run_down_to(0);
}

#[cold]
fn meets_requirements(platform: &Platform, test: &Test) -> bool {
    let mut met = true;
    for word in test.describe().requirements() {
        let (bucket, quote, why) = match platform.has(word) {
            Some(true) => continue,
            Some(false) => (Bucket::Skipped, "", Phrase::Lacking),
            None => (Bucket::Failed, "`", Phrase::UnknownWord),
        };
        let mut note = Note::new(bucket, Place::UNKNOWN);
        note.text(format_args!("requires {quote}{word}")).say(why);
        met = false;
    }
    met
}

/// The test's fixtures of one stage, each once: outermost first for set-up, last for teardown.
fn in_order(fixtures: &[Fixture], test: &Test, stage: Stage, visit: &mut dyn FnMut(&Fixture)) {
    let rank = |(index, fixture): (usize, &Fixture)| match stage {
        Stage::Setup => (fixture.module.len(), index),
        Stage::Teardown => (!fixture.module.len(), index),
    };
    let mut done = None;
    loop {
        let own = fixtures.iter().enumerate();
        let own = own.filter(|(_, fixture)| fixture.stage == stage && fixture.covers(test));
        let next = own.map(rank).filter(|&rank| Some(rank) > done).min();
        let Some((_, index)) = next else { return };
        visit(&fixtures[index]);
        done = next;
    }
}

/// Runs the test's fixtures of one stage, and says whether the test may go on.
pub fn run_stage(fixtures: &[Fixture], test: &Test, stage: Stage) -> bool {
    match stage {
        Stage::Setup => return set_up(fixtures, test),
        Stage::Teardown => tear_down(fixtures, test),
    }
    true
}

/// Says whether the body may run.
fn set_up(fixtures: &[Fixture], test: &Test) -> bool {
    Phase::Setup.enter();
    let sound = || matches!(report::standing(), Bucket::Passed | Bucket::Pending);
    in_order(fixtures, test, Stage::Setup, &mut |fixture| {
        if sound() {
            (fixture.run)();
        }
    });
    sound()
}

fn tear_down(fixtures: &[Fixture], test: &Test) {
    in_order(fixtures, test, Stage::Teardown, &mut |fixture| {
        Phase::Teardown.enter();
        (fixture.run)();
        clean_up();
    });
}

/// Asks for a fresh kernel after this test.
pub fn taint() {
    TAINTED.store(true, Ordering::Relaxed);
}

fn is_tainted() -> bool {
    TAINTED.load(Ordering::Relaxed)
}

/// Whether a panic of the caller is what the running test wants.
pub fn expects_panic_here() -> bool {
    Phase::BodyThatShouldPanic.is_current()
        && !platform::in_interrupt()
        && RUNNER_TASK.get() == Some(&platform::current_task())
}

/// Says in a crash report which part of the test was running, unless it was the body.
pub fn describe_stage() {
    for &(phase, name) in &[
        (Phase::Setup, Phrase::DuringSetup),
        (Phase::Cleanup, Phrase::DuringCleanup),
        (Phase::Teardown, Phrase::DuringTeardown),
    ] {
        if phase.is_current() {
            Note::context().say(name);
        }
    }
}
