//! The runner layer: starts a run, runs its tests under a host or by itself, and reports crashes.

pub mod crash;
mod early_panic;
pub mod executor;
pub mod expected_fault;
pub mod fixtures;
mod hosted;
mod one_test;
pub mod reboot;
mod standalone;

use core::mem::MaybeUninit;

use crate::base::arena::{Arena, Region};
use crate::base::once::Once;
use crate::detect::{All, Detector};
use crate::search::race;
use crate::test::phase::Phase;
use crate::test::platform::{self, Platform};
use crate::test::report::{Bucket, Note, Phrase, Place, wire};
use crate::test::{cleanup, fresh_kernel, records, registry};

/// The task that runs the tests.
static RUNNER_TASK: Once<u64> = Once::new();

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
    start(&platform, arena)
}

// Tests run below this frame and those that it leads to. Whatever needs much stack for a moment
// has a function of its own, which is not inlined. A microcontroller is shorter of flash.
fn start(platform: &Platform, arena: Region) -> ! {
    let platform = install(platform, arena);
    let passed = match hosted::run(platform) {
        Some(passed) => passed,
        None => run_without_host(platform),
    };
    (platform.exit)(passed)
}

#[cfg_attr(target_pointer_width = "64", inline(never))]
fn install(platform: &Platform, arena: Region) -> &'static Platform {
    let mut arena = Arena::new(arena);
    records::install(&mut arena);
    cleanup::install(&mut arena);
    fresh_kernel::install(&mut arena);
    race::install(&mut arena);
    All::install(&mut arena, platform);
    arena.finish();
    let platform = platform.install();
    RUNNER_TASK.set(platform::current_task());
    platform
}

#[cfg_attr(target_pointer_width = "64", inline(never))]
fn run_without_host(platform: &Platform) -> bool {
    if cfg!(feature = "standalone") {
        return standalone::run(platform);
    }
    wire::write_bytes(b"use `kharness run`\r\n");
    false
}

fn is_runner_task() -> bool {
    RUNNER_TASK.get() == Some(&platform::current_task())
}

/// Reads the clock before any test. If that traps, no test is blamed.
#[inline]
fn try_clock() {
    Phase::FirstClockRead.enter();
    platform::micros();
    Phase::BetweenTests.enter();
}

/// Says what the kernel lacks, and gives `false` if leaks could not be seen.
fn report_missing_hooks(platform: &Platform) -> bool {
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
