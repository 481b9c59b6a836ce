//! Runs an `async` test or fixture to its end: on the kernel's executor if the platform has one,
//! and else by polling it on the runner's own thread.
//!
//! Each future that we poll has a *generation*, a number that its wakers carry as their only data.
//! A waker of an earlier generation does nothing, so it may outlive its test.

use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use core::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use kharness_protocol::pending_future::{FRAMES, POLLS, WORDS};

use crate::base::backtrace::{DEPTH, StackWalk};
use crate::base::lock::Lock;
use crate::test::check::Conclusion;
use crate::test::report::{Bucket, Note, Place};
use crate::test::{platform, timed_wait};

type Task<'a> = Pin<&'a mut dyn Future<Output = ()>>;

/// What the host reads after a timeout. `kharness_protocol::pending_future` has the layout.
#[cfg_attr(feature = "enabled", unsafe(no_mangle))]
static KHARNESS_PENDING_FUTURE: [AtomicUsize; WORDS] = [const { AtomicUsize::new(0) }; _];

static WAKERS: Lock<Wakers> = Lock::new(Wakers {
    generation: 0,
    clones: 0,
    woken: false,
});

/// Whether [`WAKERS`] is worth another look. Waiting on the lock would keep interrupts off.
static CHANGED: AtomicBool = AtomicBool::new(false);

/// The wakers of the future that is being polled.
#[derive(Clone, Copy)]
struct Wakers {
    generation: usize,
    /// How many exist, apart from the executor's own.
    clones: usize,
    woken: bool,
}

/// Runs `future` to its end, and judges what it gives.
#[track_caller]
pub fn run_async(future: impl Future<Output: Conclusion>) {
    let (mut future, mut output) = (pin!(future), None);
    let task = poll_fn(|context| {
        if output.is_none() {
            let Poll::Ready(value) = future.as_mut().poll(context) else {
                count_pending_poll();
                return Poll::Pending;
            };
            output = Some(value);
        }
        Poll::Ready(())
    });
    let why_unfinished = execute(pin!(task));
    match output {
        Some(output) => output.conclude(),
        None => {
            Note::new(Bucket::Failed, Place::caller()).text(format_args!(
                "this async function never completes: {why_unfinished}"
            ));
        }
    }
}

/// Gives what to say if the task turns out not to have completed.
fn execute(task: Task) -> &'static str {
    let why = match platform::active().and_then(|platform| platform.block_on) {
        Some(block_on) => {
            block_on(task);
            "`Platform::block_on` returned while its future was pending"
        }
        None => {
            poll_while_wakeable(task);
            "its future is pending, and no clone of its waker is left that could wake it"
        }
    };
    for word in &record()[..=FRAMES] {
        word.store(0, Ordering::Relaxed);
    }
    why
}

fn record() -> &'static [AtomicUsize; WORDS] {
    // The compiler must keep what nothing in the kernel reads.
    core::hint::black_box(&KHARNESS_PENDING_FUTURE)
}

fn count_pending_poll() {
    let polls = &record()[POLLS];
    polls.store(
        polls.load(Ordering::Relaxed).saturating_add(1),
        Ordering::Relaxed,
    );
}

fn poll_while_wakeable(mut task: Task) {
    let generation = WAKERS.lock().generation;
    // SAFETY: the functions of `VTABLE` never use the data as a pointer, and any thread or
    // interrupt handler may call them at any time.
    let waker = unsafe { Waker::new(core::ptr::without_provenance(generation), &VTABLE) };
    // It is no clone, so its end is not to be counted.
    let waker = core::mem::ManuallyDrop::new(waker);
    let mut context = Context::from_waker(&waker);
    while task.as_mut().poll(&mut context).is_pending() && wait_for_wake() {}
    *WAKERS.lock() = Wakers {
        generation: generation.wrapping_add(1),
        clones: 0,
        woken: false,
    };
}

/// Waits until the future has been woken. Gives `false` once nothing can wake it.
fn wait_for_wake() -> bool {
    loop {
        // A future that wakes itself may be waiting for another thread too.
        timed_wait::yield_now();
        let mut wakers = WAKERS.lock();
        CHANGED.store(false, Ordering::Relaxed);
        if wakers.woken || wakers.clones == 0 {
            return core::mem::take(&mut wakers.woken);
        }
        drop(wakers);
        while !CHANGED.load(Ordering::Relaxed) {
            timed_wait::yield_now();
        }
    }
}

static VTABLE: RawWakerVTable = RawWakerVTable::new(
    clone_waker,
    |waker| {
        wake(waker);
        drop_waker(waker);
    },
    wake,
    drop_waker,
);

fn update(waker: *const (), change: impl FnOnce(&mut Wakers)) {
    let mut wakers = WAKERS.lock();
    if wakers.generation == waker.addr() {
        change(&mut wakers);
        CHANGED.store(true, Ordering::Relaxed);
    }
}

fn wake(waker: *const ()) {
    update(waker, |wakers| wakers.woken = true);
}

fn drop_waker(waker: *const ()) {
    update(waker, |wakers| wakers.clones -= 1);
}

/// A future clones its waker where it begins to wait, so this backtrace shows the `.await`.
fn clone_waker(waker: *const ()) -> RawWaker {
    let frames = StackWalk::here().take(DEPTH).chain([0]);
    update(waker, |wakers| {
        wakers.clones += 1;
        for (word, address) in record()[FRAMES..].iter().zip(frames) {
            word.store(address, Ordering::Relaxed);
        }
    });
    RawWaker::new(waker, &VTABLE)
}
