//! A kernel whose `Threads::join` does not wait. Its one other thread runs when the first yields.

#![no_std]
#![no_main]

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use kharness::race::RaceBarrier;
use kharness::{Threads, check, qemu};

type Thread = (fn(usize), usize);

struct Ready(Cell<Option<Thread>>);

// SAFETY: There is one CPU, and no interrupt.
unsafe impl Sync for Ready {}

static READY: Ready = Ready(Cell::new(None));
static IS_STARVED: AtomicBool = AtomicBool::new(false);

kharness_boot::entry!(start);

fn start(_: kharness_boot::BootInfo) -> ! {
    let threads = Threads {
        spawn: |entry, argument, _| {
            READY
                .0
                .replace(Some((entry, argument)))
                .is_none()
                .then_some(1)
        },
        join: |_| (),
        yield_now: || {
            if let Some((entry, argument)) = READY.0.take().filter(|_| !IS_STARVED.load(SeqCst)) {
                entry(argument);
                // A second call must find nothing to run.
                entry(argument);
            }
        },
    };
    let platform = kharness::Platform {
        heap: false,
        threads: Some(threads),
        ..qemu::pc()
    };
    kharness::run(platform, kharness::arena!(4096))
}

#[kharness::test(cases(starved = true, late = false))]
fn the_second_thread_is(starved: bool) {
    IS_STARVED.store(starved, SeqCst);
    let mut has_run = false;
    RaceBarrier::new().run(|| (), || has_run = true);
    check!(has_run, "`run` has returned before its thread");
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    kharness::on_panic(info);
    qemu::debug_exit(false)
}
