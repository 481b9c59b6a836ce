//! Fault injection: makes chosen calls fail. A *site* is a kind of call that can be made to fail,
//! and a *fault* is an order to fail some of its calls.

pub mod armed;
pub mod injector;
mod trail;

use injector::{Fault, Target, Tasks};

use super::{Crash, Detector};
use crate::test::platform;
use crate::test::records::Scope;
use crate::test::report::{self, Bucket, Note, Place};

pub struct Faults;

impl Detector for Faults {
    #[inline]
    fn begin(_: Scope) {
        armed::forget_failed_calls();
    }

    #[inline]
    fn disarm() {
        if armed::is_any() {
            armed::disarm(None);
        }
    }

    fn explain() {
        armed::describe_failed_calls(false);
    }

    fn on_crash(crash: Crash) {
        match crash {
            Crash::Expected => Self::disarm(),
            _ => armed::describe_failed_calls(crash == Crash::OutOfMemory),
        }
    }
}

/// Allocations and reallocations through [`Tracked`](crate::Tracked).
pub static HEAP: Site = Site::new("heap");
/// For the kernel's frame allocator.
pub static FRAMES: Site = Site::new("frames");
/// For the kernel's page mapping.
pub static MAPPING: Site = Site::new("mapping");
/// For the kernel's copies to and from user memory.
pub static USER_COPY: Site = Site::new("user copy");

/// A kind of call that a test can make fail. Declare one as a `static`.
#[derive(Debug)]
pub struct Site {
    name: &'static str,
}

impl Site {
    /// A site that reports call by `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name }
    }

    /// Whether this call is to fail. Without the feature `enabled` it is the constant `false`.
    #[inline(always)]
    pub fn should_fail(&'static self) -> bool {
        crate::ENABLED && armed::is_any() && armed::should_fail(self)
    }

    fn options(&'static self) -> Options {
        Options {
            site: self,
            task: Task::Calling,
            times: 1,
        }
    }

    /// Fails the calling task's next call.
    #[track_caller]
    pub fn fail_next(&'static self) {
        self.options().fail_next();
    }

    /// Fails the calling task's `n`th call from now, counting from 1.
    #[track_caller]
    pub fn fail_nth(&'static self, n: u32) {
        self.options().fail_nth(n);
    }

    /// See [`Options::any_task`].
    pub fn any_task(&'static self) -> Options {
        self.options().any_task()
    }

    /// See [`Options::in_task`].
    pub fn in_task(&'static self, task: u64) -> Options {
        self.options().in_task(task)
    }

    /// See [`Options::times`].
    pub fn times(&'static self, times: u32) -> Options {
        self.options().times(times)
    }

    /// Ends this site's faults before the test does. One that never fired fails the test.
    pub fn disarm(&'static self) {
        armed::disarm(Some(self));
    }
}

#[derive(Clone, Copy, Debug)]
enum Task {
    Calling,
    Any,
    Only(u64),
}

/// How a fault is to be armed.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is armed until `fail_next` or `fail_nth`"]
pub struct Options {
    site: &'static Site,
    task: Task,
    times: u32,
}

impl Options {
    /// Counts and fails the calls of all tasks.
    pub fn any_task(self) -> Self {
        let task = Task::Any;
        Self { task, ..self }
    }

    /// Counts and fails the calls of the task with this id only.
    pub fn in_task(self, task: u64) -> Self {
        let task = Task::Only(task);
        Self { task, ..self }
    }

    /// Fails up to this many calls in a row.
    pub fn times(self, times: u32) -> Self {
        Self { times, ..self }
    }

    /// Arms the fault for the next call.
    #[track_caller]
    pub fn fail_next(self) {
        self.fail_nth(1);
    }

    /// Arms the fault for the `n`th call from now, counting from 1. It is disarmed when the test's
    /// body ends, and fails the test if it never fired.
    #[track_caller]
    pub fn fail_nth(self, n: u32) {
        if n == 0 || self.times == 0 {
            return report::fail(format_args!("`fail_nth` and `times` count from 1"));
        }
        let knows_tasks = platform::active().is_some_and(|p| p.current_task.is_some());
        let task = match self.task {
            Task::Calling => Tasks::Only(platform::current_task()),
            Task::Any => Tasks::Any,
            Task::Only(task) if knows_tasks => Tasks::Only(task),
            Task::Only(_) => {
                Note::new(Bucket::Skipped, Place::caller())
                    .text(format_args!("`in_task` needs `Platform::current_task`"));
                return;
            }
        };
        armed::arm(Fault::new(Target::Site(self.site), task, n, self.times));
    }
}
