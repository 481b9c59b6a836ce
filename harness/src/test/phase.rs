//! Which part of the running test is running: its set-up, body, cleanup or teardown.

use core::sync::atomic::{AtomicU8, Ordering};

use super::report::{Note, Phrase};

static CURRENT: AtomicU8 = AtomicU8::new(Phase::BetweenTests as u8);

#[derive(Clone, Copy)]
pub enum Phase {
    /// Before all tests, the runner finds out whether the clock works.
    FirstClockRead,
    BetweenTests,
    Setup,
    Body,
    BodyThatShouldPanic,
    Cleanup,
    Teardown,
}

impl Phase {
    #[inline]
    pub fn enter(self) {
        CURRENT.store(self as u8, Ordering::Relaxed);
    }

    pub fn is_current(self) -> bool {
        CURRENT.load(Ordering::Relaxed) == self as u8
    }
}

/// Names the phase in a crash report, unless it is the body.
pub fn describe() {
    for &(phase, name) in &[
        (Phase::FirstClockRead, Phrase::DuringClockRead),
        (Phase::Setup, Phrase::DuringSetup),
        (Phase::Cleanup, Phrase::DuringCleanup),
        (Phase::Teardown, Phrase::DuringTeardown),
    ] {
        if phase.is_current() {
            Note::context().say(name);
        }
    }
}
