//! A second thread that borrows from its caller, as a scoped thread of `std` does.
//!
//! The kernel's [`Threads`] hooks are safe functions, so no wrong hook may leave the thread with a
//! dangling pointer. The thread takes its job from a static, at most once, and the caller does not
//! return before the job has ended.
//!
//! The thread is the harness's, so what the kernel acquires to start, end and join it is permanent.
//! Only what its job acquires can leak.

use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};

use crate::Threads;
use crate::base::once::Once;
use crate::test::permanent::{self, permanent};
use crate::test::platform;
use crate::test::report;
use crate::test::timed_wait;

/// The job that no thread has taken yet, or null.
static WAITING: AtomicPtr<Job<'static>> = AtomicPtr::new(ptr::null_mut());

struct Job<'a> {
    work: *mut (dyn FnMut() + Send + 'a),
    /// Set once `spawn` has returned: the thread's id, if the kernel tells tasks apart.
    task: Once<Option<u64>>,
    ended: AtomicBool,
}

/// Runs `theirs` on a new thread, on the next CPU if there is one, and `ours` on the calling thread.
/// Returns when both have ended. Fails the test, and runs neither, if there can be no new thread.
#[track_caller]
pub fn run_beside(threads: Threads, theirs: &mut (dyn FnMut() + Send), ours: &mut dyn FnMut()) {
    let job = Job {
        work: theirs,
        task: Once::new(),
        ended: AtomicBool::new(false),
    };
    let pointer = (&raw const job).cast_mut().cast();
    while !replace_waiting(ptr::null_mut(), pointer) {
        (threads.yield_now)();
    }
    let cpus = platform::active().map_or(1, |platform| platform.cpus.max(1));
    let cpu = (platform::current_cpu() + 1) % cpus;
    let spawned = permanent(|| (threads.spawn)(enter, pointer as usize, cpu));
    let knows_tasks = platform::active().is_some_and(|platform| platform.current_task.is_some());
    let own = spawned.filter(|&task| knows_tasks && task != platform::current_task());
    own.inspect(|&task| permanent::set_for_task(task, true));
    job.task.set(own);
    match spawned {
        Some(task) => {
            ours();
            match own {
                Some(_) => permanent(|| (threads.join)(task)),
                // `permanent` would cover the job too.
                None => (threads.join)(task),
            }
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
    own.inspect(|&task| permanent::set_for_task(task, false));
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
            while (*job).task.get().is_none() {
                timed_wait::yield_now();
            }
            let own = (*job).task.get().copied().flatten();
            own.inspect(|&task| permanent::set_for_task(task, false));
            (*(*job).work)();
            own.inspect(|&task| permanent::set_for_task(task, true));
            (*job).ended.store(true, SeqCst);
        }
    }
}
