//! Console bytes in, outcomes out. It reads no clock, and how the bytes are split makes no difference.

use super::Options;
use super::ending::Ending;
use super::lines::Lines;
use super::reporter::Reporter;
use super::rules::Rules;
use crate::outcome::Update;

/// Gives the verdict of one console.
pub struct Decoder<'a> {
    lines: Lines,
    pub(super) rules: Rules,
    pub(super) out: Reporter<'a>,
}

impl<'a> Decoder<'a> {
    /// A decoder that tells `updates` what it finds.
    pub fn new(options: &'a Options, updates: &'a mut dyn FnMut(Update)) -> Self {
        Self {
            lines: Lines::default(),
            rules: Rules::default(),
            out: Reporter::new(options, updates),
        }
    }

    /// Passes on and reads more of the console.
    pub fn feed(&mut self, bytes: &[u8]) {
        (self.out.updates)(Update::Console(bytes.to_vec()));
        self.lines
            .feed(bytes, |line| self.rules.line(line, &mut self.out));
    }

    /// Reads a last line that has no line end.
    pub(super) fn flush(&mut self) {
        self.lines
            .flush(|line| self.rules.line(line, &mut self.out));
    }

    /// Reports the remaining tests. A timeout is itself a failure, and `ended_badly` makes any
    /// other ending one.
    pub fn finish(mut self, ending: Ending, ended_badly: bool) {
        self.flush();
        let ended_badly = ended_badly || matches!(ending, Ending::TimedOut(_));
        self.rules.finish(ending, ended_badly, &mut self.out);
    }
}
