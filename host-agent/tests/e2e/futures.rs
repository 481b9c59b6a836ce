//! `async` tests, on the harness's executor and on a kernel's own.

use crate::support::trial;
use crate::unreported_crashes::{cargo_test, planted};

const FILE: &str = "kernel-example/trials/src/futures.rs";

#[test]
fn a_future_is_judged_as_a_function_is_and_must_complete() {
    let run = trial("futures", &[]);
    run.exits(1).test("skips").is("skipped");
    for name in [
        "doubles::right",
        "is_woken_by_a_thread",
        "is_woken_by_a_handler",
        "leaves_its_waker_behind",
        "panics_as_it_should",
        "are_awaited::first",
        "are_awaited::second",
    ] {
        run.test(name).is("passed");
    }
    for (name, status, why) in [
        ("requires_and_leaves", "failed", "check failed"),
        (
            "returns_an_error",
            "failed",
            "returned an error: \"no disk\"",
        ),
        ("leaks", "leaked", "heap leak"),
        ("keeps_no_waker", "failed", "no clone of its waker is left"),
        (
            "loses_its_waker_later",
            "failed",
            "no clone of its waker is left",
        ),
        ("is_not_woken_by_an_old_waker", "failed", "never completes"),
        (
            "is_never_woken",
            "timed-out",
            "returned `Pending` 1 time(s)",
        ),
        ("wakes_itself_for_ever", "timed-out", "never completed"),
    ] {
        run.test(name).is(status).says(why);
    }
    let wrong = run.test("doubles::wrong");
    wrong
        .is("failed")
        .points_at(FILE, "at: the check after an await");
    let waiting = run.test("is_never_woken");
    waiting.points_at(FILE, "at: the await that never ends");
    for (name, absent) in [
        ("keeps_no_waker", "leak"),
        ("hangs_with_no_future", "async"),
    ] {
        assert!(!run.test(name).findings().contains(absent), "{run}");
    }
}

/// Tests whose future needs the executor's own background task, which counts `TICKS`.
const TESTS: &str = "
    use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
    use core::task::{Context, Poll, Waker};
    static TICKS: AtomicU32 = AtomicU32::new(0);
    #[allow(dead_code)]
    fn block_on(mut future: core::pin::Pin<&mut dyn Future<Output = ()>>) {
        for _ in 0..100 {
            if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() { return }
            TICKS.fetch_add(1, SeqCst);
        }
    }
    #[kharness::test(cases(no_ticks = 0, few_ticks = 3, too_many_ticks = 1000))]
    async fn awaits(ticks: u32) {
        let end = TICKS.load(SeqCst) + ticks;
        let poll = |_: &mut Context| if TICKS.load(SeqCst) < end { Poll::Pending } else { Poll::Ready(()) };
        core::future::poll_fn(poll).await
    }";

#[test]
fn the_kernels_executor_polls_if_the_platform_has_one() {
    let hook = "let platform = kharness::Platform { block_on: Some(block_on), ..platform };";
    let additions = [("extern crate alloc;", TESTS), ("qemu::virt() };", hook)];
    let run = cargo_test(&planted("riscv64", "executor", &additions), &["awaits"]);
    run.exits(1).test("few_ticks").is("passed");
    let unfinished = run.test("too_many_ticks");
    unfinished
        .is("failed")
        .says("`Platform::block_on` returned while");
}

#[test]
fn ours_polls_on_a_cortex_m3() {
    let additions = [("extern crate alloc;", TESTS)];
    let run = cargo_test(&planted("cortex-m3", "futures", &additions), &["awaits"]);
    run.exits(1).test("no_ticks").is("passed");
    run.test("few_ticks").is("failed").says("never completes");
}
