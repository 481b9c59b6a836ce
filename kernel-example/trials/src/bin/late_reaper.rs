//! A kernel that keeps something at each step of a thread's life, as one does that reaps late. Its
//! one other thread runs when the first joins it.

#![no_std]
#![no_main]

use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use kharness::ledger::{Ledger, THREADS};
use kharness::race::RaceBarrier;
use kharness::{Threads, qemu};

type Thread = (fn(usize), usize);

struct Ready(Cell<Option<Thread>>);

// SAFETY: There is one CPU, and no interrupt.
unsafe impl Sync for Ready {}

static READY: Ready = Ready(Cell::new(None));
static TASK: AtomicU64 = AtomicU64::new(0);
static KEPT: Ledger = Ledger::new("kept");

kharness_boot::entry!(start);

fn keep() {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    KEPT.acquire(NEXT.fetch_add(1, SeqCst), 1);
}

fn spawn(entry: fn(usize), argument: usize, _: usize) -> Option<u64> {
    keep();
    THREADS.acquire(1, 1);
    READY.0.set(Some((entry, argument)));
    Some(1)
}

fn join(task: u64) {
    keep();
    TASK.store(task, SeqCst);
    keep();
    if let Some((entry, argument)) = READY.0.take() {
        entry(argument);
    }
    keep();
    TASK.store(0, SeqCst);
}

fn start(_: kharness_boot::BootInfo) -> ! {
    let platform = kharness::Platform {
        heap: false,
        current_task: Some(|| TASK.load(SeqCst)),
        threads: Some(Threads {
            spawn,
            join,
            yield_now: || (),
        }),
        ..qemu::pc()
    };
    kharness::run(platform, kharness::arena!(64 * 1024))
}

#[kharness::test(cases(nobody = [false; 2], first = [true, false], second = [false, true]))]
fn leaks_in(sides: [bool; 2]) {
    RaceBarrier::new().run(|| _ = sides[0].then(keep), || _ = sides[1].then(keep));
}

/// The kernel gives the id of the harness's thread to one of its own.
#[kharness::test]
fn leaks_under_the_same_id() {
    RaceBarrier::new().run(|| (), || ());
    TASK.store(1, SeqCst);
    keep();
    TASK.store(0, SeqCst);
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    kharness::on_panic(info);
    qemu::debug_exit(false)
}
