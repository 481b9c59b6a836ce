//! Verdicts from the text on a console: ZTest, KTAP, TAP, a summary line, or a kharness kernel
//! that runs with no agent.
//!
//! A [`Decoder`] splits bytes into `lines`. The `rules` hand each line to a parser from `formats`,
//! which tells the `reporter` of results. [`run`] feeds a decoder from a machine, and keeps the time.

mod across_boots;
mod boot_loop;
mod crash_patterns;
mod decoder;
mod ending;
mod failed_checks;
mod formats;
mod keywords;
mod lines;
mod reporter;
mod rules;
mod watch;
pub mod zephyr_simulator;

use std::time::Duration;

use crate::os::Cancel;
pub use decoder::Decoder;
pub use ending::Ending;
pub use watch::{run, run_program};

/// How a console is watched and judged.
#[derive(Clone, Debug)]
pub struct Options {
    /// The time for each test.
    pub timeout: Duration,
    /// The time until the first line of a known format.
    pub boot_timeout: Duration,
    /// Text that must appear for a pass. It stands in for ZTest's own.
    pub success_signature: Option<String>,
    /// Whether a run may pass though the console reports a fault.
    pub ignore_faults: bool,
    /// Whether a test may reset the machine, so that the run begins again.
    pub expect_reboot: bool,
    /// Whether a reset after the verdict is a way to exit, and no triple fault.
    pub allow_reset: bool,
    /// How long a guest may run on after its verdict, so that a late fault or exit code is seen.
    /// The default is 2 s for a machine, and the timeout for a program or while a further run is due.
    pub linger: Option<Duration>,
    /// Whether a program that has not exited after the linger time has hung.
    pub must_exit: bool,
    /// Ends the run early.
    pub cancel: Cancel,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(60),
            boot_timeout: Duration::from_secs(60),
            success_signature: None,
            ignore_faults: false,
            allow_reset: false,
            expect_reboot: false,
            linger: None,
            must_exit: false,
            cancel: Cancel::default(),
        }
    }
}

#[cfg(test)]
mod tests;
