//! The reasons why a run's output can end, in the words that failure messages use.

use std::fmt;
use std::time::Duration;

use crate::machine::Stop;

/// Why a run's output ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The log has no more lines.
    EndOfLog,
    /// The machine stopped.
    Stopped(Stop),
    /// No test started or ended for this long.
    TimedOut(Duration),
    /// The console says that a time limit of the guest's own has passed.
    OutOfTime,
    /// The guest started again.
    Rebooted,
    /// The guest had given its verdict or halted, and we did not wait for it to exit.
    Dismissed,
    /// The user asked us to stop.
    Interrupted,
    /// The console went on to something else.
    MovedOn,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EndOfLog => f.write_str("the log ended"),
            Self::Stopped(Stop::Exited(code)) => write!(f, "the process exited with code {code}"),
            Self::Stopped(Stop::Killed(signal)) => {
                write!(f, "the process was killed by signal {signal}")
            }
            Self::Stopped(stop) => stop.fmt(f),
            Self::TimedOut(limit) => write!(f, "the timeout of {limit:?} passed"),
            Self::OutOfTime => f.write_str("the guest's own time limit passed"),
            Self::Rebooted => f.write_str("the guest rebooted"),
            Self::Dismissed => f.write_str("the kernel halted"),
            Self::Interrupted => f.write_str("the run was interrupted"),
            Self::MovedOn => f.write_str("the console moved on"),
        }
    }
}
