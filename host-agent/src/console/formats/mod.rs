//! The text formats, and what each must provide.
//!
//! A *run* is one framework's output from its first line to its verdict. One console may hold
//! several. A format only reads its own lines: faults, boot loops and signatures are in `rules`.

mod ktap;
mod standalone;
mod summary;
pub(super) mod ztest;

use super::ending::Ending;
use super::reporter::Reporter;

/// The formats, in the order in which they are tried on a line.
pub(super) const FORMATS: &[Format] = &[
    standalone::FORMAT,
    ztest::FORMAT,
    ktap::FORMAT,
    summary::FORMAT,
];

/// How many bytes of a suite's name are kept, since it is repeated in each of its tests.
const LONGEST_SUITE: usize = 256;

/// How a text format is recognised.
pub(super) struct Format {
    /// A parser for the run that a line begins. It is then given that line. If the flag is false,
    /// a line that noise could also be must not begin a run.
    pub begun_by: fn(&str, bool) -> Option<Box<dyn Parser>>,
    /// Texts between `|`, of which each line that begins a run or is a failing result holds one.
    pub keywords: &'static str,
    /// Whether a line is a failing result. It then fails the run even if no parser took it.
    pub is_failure: fn(&str) -> bool,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// All that was seen so far could also be noise.
    Uncertain,
    /// More results must come.
    Running,
    /// The run has no plan, so it may end here or go on.
    MayContinue,
    /// The verdict is in.
    Finished,
}

impl Progress {
    /// Whether the console could end here and pass.
    pub fn may_end(self) -> bool {
        matches!(self, Self::MayContinue | Self::Finished)
    }
}

/// Reads one run in one text format.
pub(super) trait Parser {
    /// Reads a line, and says whether it took it as the format's own. Others go into the log.
    fn line(&mut self, line: &str, out: &mut Reporter) -> bool;

    /// The part of a line that [`Self::line`] will take, but that others wrote and may report a fault.
    fn other_output<'a>(&self, _line: &'a str) -> Option<&'a str> {
        None
    }

    /// Whether the run has ended, and a kernel of its kind goes on with another.
    fn awaits_further_run(&self) -> bool {
        false
    }

    /// How far the run has come, which decides the time limit and whether another run may begin.
    fn progress(&self) -> Progress;

    /// The suite that is running, so that tests of one name in two suites are no boot loop.
    fn suite(&self) -> Option<&str> {
        None
    }

    /// Whether each test prints a line, so that the timeout for one test can apply between lines.
    fn shows_each_test(&self) -> bool {
        true
    }

    /// Called when the user's own success signature was on the last line.
    fn signature_seen(&mut self) {}

    /// Reports the test that was running, and each test that the run still lacks.
    fn finish(&mut self, ending: Ending, out: &mut Reporter);
}
