//! `async` tests on the harness's own executor: those that complete, and each way not to.

use alloc::boxed::Box;
use core::future::{pending, poll_fn};
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use core::task::{Poll, Waker};

use kernel_example::arch::traps;
use kernel_example::sched::{Lock, thread};
use kharness::{Result, check, check_eq, require, skip};

/// Like a driver's, it keeps its last waker for good.
static WAITER: Lock<Option<Waker>> = Lock::new(None);
static SIGNALLED: AtomicBool = AtomicBool::new(false);

fn signal() {
    SIGNALLED.store(true, SeqCst);
    WAITER.lock().iter().for_each(Waker::wake_by_ref);
}

/// Waits for [`signal`], and gives how often it was polled.
async fn signalled() -> u32 {
    let mut polls = 0;
    poll_fn(|context| {
        polls += 1;
        *WAITER.lock() = Some(context.waker().clone());
        match SIGNALLED.swap(false, SeqCst) {
            true => Poll::Ready(polls),
            false => Poll::Pending,
        }
    })
    .await
}

/// Is pending once, after it has given its waker to `wake`.
async fn pause(wake: impl FnOnce(Waker)) {
    let mut wake = Some(wake);
    poll_fn(|context| match wake.take() {
        Some(wake) => {
            wake(context.waker().clone());
            Poll::Pending
        }
        None => Poll::Ready(()),
    })
    .await
}

#[kharness::test(cases(right = (2, 4), wrong = (2, 5)))]
async fn doubles(number: u32, doubled: u32) {
    pause(Waker::wake).await;
    check_eq!(2 * number, doubled); // at: the check after an await
}

#[kharness::test]
async fn is_woken_by_a_thread() -> Result {
    let worker = thread::spawn(|| {
        thread::sleep(2000);
        signal();
    })?;
    check!(signalled().await <= 2, "it is polled only when woken");
    worker.join();
    Ok(())
}

#[kharness::test]
async fn is_woken_by_a_handler() {
    pause(|waker| traps::run_in_interrupt(|| waker.wake_by_ref())).await;
}

#[kharness::test]
async fn leaves_its_waker_behind() {
    pause(|waker| WAITER.lock().insert(waker).wake_by_ref()).await;
}

#[kharness::test]
async fn is_not_woken_by_an_old_waker() {
    let old = WAITER.lock().take().expect("the test before has left one");
    pause(|_| old.wake_by_ref()).await;
}

#[kharness::test]
async fn requires_and_leaves() {
    let _freed = black_box(Box::new(1));
    pause(Waker::wake).await;
    require!(black_box(false));
    panic!("it went on");
}

#[kharness::test]
async fn returns_an_error() -> core::result::Result<(), &'static str> {
    pause(Waker::wake).await;
    Err("no disk")
}

#[kharness::test]
async fn skips() {
    pause(Waker::wake).await;
    skip!("no disk");
}

#[kharness::test]
#[should_panic(expected = "after the await")]
async fn panics_as_it_should() {
    pause(Waker::wake).await;
    panic!("after the await");
}

#[kharness::test]
async fn leaks() {
    pause(Waker::wake).await;
    Box::leak(black_box(Box::new(1)));
}

#[kharness::test]
async fn keeps_no_waker() {
    let _freed = black_box(Box::new(1));
    pending().await
}

#[kharness::test]
async fn loses_its_waker_later() -> Result {
    let mut worker = None;
    let forget = |waker| {
        worker = Some(thread::spawn(move || {
            thread::sleep(2000);
            drop(waker);
        }));
    };
    pause(forget).await;
    Ok(())
}

#[kharness::test(timeout_ms = 500)]
async fn is_never_woken() {
    signalled().await; // at: the await that never ends
}

#[kharness::test(timeout_ms = 500)]
async fn wakes_itself_for_ever() {
    loop {
        pause(Waker::wake).await;
    }
}

#[kharness::test(timeout_ms = 500)]
fn hangs_with_no_future() {
    while black_box(true) {}
}

mod fixtures {
    use super::*;

    static STAGE: AtomicU32 = AtomicU32::new(0);

    #[kharness::setup]
    async fn set_up() {
        pause(Waker::wake).await;
        STAGE.fetch_add(1, SeqCst);
    }

    #[kharness::teardown]
    async fn tear_down() {
        pause(Waker::wake).await;
        STAGE.fetch_add(10, SeqCst);
    }

    #[kharness::test(cases(first = 1, second = 12))]
    fn are_awaited(stage: u32) {
        check_eq!(STAGE.load(SeqCst), stage);
    }
}
