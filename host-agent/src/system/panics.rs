//! Turns the panics of tests and plugins into findings.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use crate::backends::lock;
use crate::outcome::{Finding, Place};

/// The panics that nobody has asked for yet, with the thread of each.
static PANICS: Mutex<Vec<(ThreadId, Finding)>> = Mutex::new(Vec::new());

/// While this lives, panics are recorded and not printed.
pub(super) struct Recording(());

impl Recording {
    pub fn start() -> Self {
        panic::set_hook(Box::new(|info| {
            let mut finding = Finding::problem(info.payload_as_str().unwrap_or("panicked"));
            let backtrace = Backtrace::capture();
            if backtrace.status() == BacktraceStatus::Captured {
                finding
                    .message
                    .extend(tests_own_frames(&backtrace.to_string()));
            }
            finding.place = info.location().map(|location| Place {
                file: location.file().to_owned(),
                line: location.line(),
            });
            lock(&PANICS).push((thread::current().id(), finding));
        }));
        Self(())
    }

    /// The panics on threads that a test has started. They fail it, even if it never joined them.
    pub fn take_uncaught(&self) -> Vec<Finding> {
        lock(&PANICS)
            .drain(..)
            .map(|(_, finding)| finding)
            .collect()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if !thread::panicking() {
            drop(panic::take_hook());
        }
    }
}

/// The lines of a backtrace between the panic's machinery and the runner's.
fn tests_own_frames(backtrace: &str) -> impl Iterator<Item = &str> {
    let is_below_test = |line: &&str| {
        line.contains("kharness_host::system::") || line.contains("__rust_begin_short_backtrace")
    };
    let lines = backtrace
        .lines()
        .skip_while(|line| !line.contains("__rust_end_short_backtrace"));
    lines
        .skip(2)
        .take_while(move |line| !is_below_test(line))
        .flat_map(|line| ["\n", line])
}

/// Runs `action`, and gives the panic that ended it. One that it caught itself is forgotten.
pub(super) fn catch<T>(action: impl FnOnce() -> T) -> Result<T, Finding> {
    let ended = panic::catch_unwind(AssertUnwindSafe(action));
    let this = thread::current().id();
    let last = lock(&PANICS)
        .extract_if(.., |(thread, _)| *thread == this)
        .last();
    ended.map_err(|_| last.map_or_else(|| Finding::problem("panicked"), |(_, finding)| finding))
}
