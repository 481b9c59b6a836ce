//! A second thread that borrows from its caller, as a scoped thread of `std` does.
//!
//! The kernel's [`Threads`] hooks are safe functions, so no wrong hook may leave the thread with a
//! dangling pointer. The thread takes its job from a static, at most once, and the caller does not
//! return before the job has ended.

use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};

use crate::Threads;
use crate::test::platform;
use crate::test::report;
use crate::test::timed_wait;

/// The job that no thread has taken yet, or null.
static WAITING: AtomicPtr<Job<'static>> = AtomicPtr::new(ptr::null_mut());

struct Job<'a> {
    work: *mut (dyn FnMut() + Send + 'a),
    ended: AtomicBool,
}

/// Runs `theirs` on a new thread, on the next CPU if there is one, and `ours` on the calling thread.
/// Returns when both have ended. Fails the test, and runs neither, if there can be no new thread.
#[track_caller]
pub fn run_beside(threads: Threads, theirs: &mut (dyn FnMut() + Send), ours: &mut dyn FnMut()) {
    let job = Job {
        work: theirs,
        ended: AtomicBool::new(false),
    };
    let pointer = (&raw const job).cast_mut().cast();
    while !replace_waiting(ptr::null_mut(), pointer) {
        (threads.yield_now)();
    }
    let cpus = platform::active().map_or(1, |platform| platform.cpus.max(1));
    match (threads.spawn)(
        enter,
        pointer as usize,
        (platform::current_cpu() + 1) % cpus,
    ) {
        Some(task) => {
            ours();
            (threads.join)(task);
        }
        None => {
            report::fail(format_args!("the kernel could not start a second thread"));
            if replace_waiting(pointer, ptr::null_mut()) {
                return;
            }
        }
    }
    let has_ended = &mut || job.ended.load(SeqCst);
    if !timed_wait::wait(timed_wait::DEFAULT_TIMEOUT_MS, threads.yield_now, has_ended) {
        report::fail(format_args!(
            "the second thread has not returned from its closure, though `Threads::join` has returned: make that hook wait for the thread's end"
        ));
        crate::search::rounds::abandon_test();
    }
}

fn replace_waiting(old: *mut Job<'static>, new: *mut Job<'static>) -> bool {
    WAITING.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
}

fn enter(job: usize) {
    let job = job as *mut Job;
    if !job.is_null() && replace_waiting(job, ptr::null_mut()) {
        // SAFETY: only this thread has taken the job, and `run_beside` keeps it and its closure
        // alive until `ended` is set, which is the last access.
        unsafe {
            (*(*job).work)();
            (*job).ended.store(true, SeqCst);
        }
    }
}
