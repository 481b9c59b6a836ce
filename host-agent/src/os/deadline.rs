//! The time at which a wait has to give up.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// The longest wait between two checks of a deadline.
const TICK: Duration = Duration::from_millis(50);

/// A time limit that Ctrl-C also ends.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    start: Instant,
    limit: Duration,
    interruptible: bool,
}

impl Deadline {
    /// Ends `limit` from now.
    pub fn after(limit: Duration) -> Self {
        Self {
            start: Instant::now(),
            limit,
            interruptible: true,
        }
    }

    /// Ends only on Ctrl-C.
    pub fn never() -> Self {
        Self::after(Duration::MAX)
    }

    /// For cleaning up, which has to go on after Ctrl-C.
    pub fn despite_interrupts(limit: Duration) -> Self {
        Self {
            interruptible: false,
            ..Self::after(limit)
        }
    }

    /// This deadline, or one `limit` from now if that comes first.
    pub fn within(self, limit: Duration) -> Self {
        match limit < self.left() {
            true => Self { limit, ..self }.renewed(),
            false => self,
        }
    }

    /// The same limit, counted from now.
    pub(crate) fn renewed(self) -> Self {
        let start = Instant::now();
        Self { start, ..self }
    }

    /// Whether the time is up, or the user has asked us to stop.
    pub fn has_passed(&self) -> bool {
        self.left().is_zero() || self.is_interrupted()
    }

    /// How long the caller may wait before it asks again.
    ///
    /// # Errors
    /// The deadline has passed. The message says that we were waiting for `awaited`.
    pub fn tick(&self, awaited: impl Display) -> Result<Duration> {
        if self.is_interrupted() {
            let cause = format!("interrupted while waiting for {awaited}");
            return Err(Error::cannot_run(cause, "run it again"));
        }
        match self.left() {
            Duration::ZERO => Err(Error::cannot_run(
                format!("timed out after {:?} waiting for {awaited}", self.limit),
                "allow more time if it is only slow",
            )),
            left => Ok(left.min(TICK)),
        }
    }

    /// Checks every millisecond until `is_done`.
    pub(crate) fn wait_for(
        &self,
        awaited: impl Display,
        mut is_done: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        while !is_done()? {
            self.tick(&awaited)?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn left(&self) -> Duration {
        self.limit.saturating_sub(self.start.elapsed())
    }

    fn is_interrupted(&self) -> bool {
        self.interruptible && super::interrupted()
    }
}
