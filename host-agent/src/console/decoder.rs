//! Recognises a console's format, hands it the lines, and judges what no format covers.

use super::crash_patterns::{self, Fault};
use super::lines::{Lines, interleaved_message, is_quoted, unstamped};
use super::repeats::Repeats;
use super::transcript::{Dialect, Ending, FAULT_HELP, Format, Record, Standing, Transcript};
use super::{Options, ktap, own_text, summary, ztest};
use crate::outcome::{Finding, Outcome, Status, Update};
use crate::report::text::GUTTER;

/// The formats, in the order in which they are tried on a line.
const FORMATS: [Format; 4] = [
    own_text::FORMAT,
    ztest::FORMAT,
    ktap::FORMAT,
    summary::FORMAT,
];

/// Which time limit applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Booting,
    Testing,
    Over,
}

/// Turns console bytes into outcomes. How the bytes are split makes no difference.
pub struct Decoder {
    options: Options,
    lines: Lines,
    judge: Judge,
    record: Record,
}

#[derive(Default)]
struct Judge {
    dialect: Option<Box<dyn Dialect>>,
    /// Whether an earlier run on this console has ended.
    had_run: bool,
    signed: bool,
    /// The step at which the kernel said that it halts.
    halted_at: Option<u64>,
    /// The first sign of death since the results could have ended.
    late_fault: Option<String>,
    /// Linux has booted again since the last result, so its warnings are not late ones.
    booted_again: bool,
    /// Linux has panicked for want of a program to run, and the rest is its farewell.
    out_of_work: bool,
    /// Whether it has spoken of a reset since its last result.
    says_it_resets: bool,
    saw_text: bool,
    repeats: Repeats,
}

impl Decoder {
    /// A decoder that has seen nothing.
    pub fn new(options: &Options) -> Self {
        Self {
            options: options.clone(),
            lines: Lines::default(),
            judge: Judge::default(),
            record: Record::default(),
        }
    }

    /// Reads more of the console.
    pub fn feed(&mut self, bytes: &[u8], updates: &mut dyn FnMut(Update)) {
        let mut out = Transcript {
            options: &self.options,
            record: &mut self.record,
            updates,
        };
        self.lines
            .feed(bytes, |line| self.judge.line(line, &mut out));
    }

    fn flush(&mut self, updates: &mut dyn FnMut(Update)) {
        let mut out = Transcript {
            options: &self.options,
            record: &mut self.record,
            updates,
        };
        self.lines.flush(|line| self.judge.line(line, &mut out));
    }

    /// Reports all that is still owed. A timeout is itself a failure, and `ended_badly` makes any
    /// other ending one.
    pub fn finish(mut self, ending: Ending, ended_badly: bool, updates: &mut dyn FnMut(Update)) {
        self.flush(updates);
        let mut out = Transcript {
            options: &self.options,
            record: &mut self.record,
            updates,
        };
        let ended_badly = ended_badly || matches!(ending, Ending::TimedOut(_));
        self.judge.finish(ending, ended_badly, &mut out);
    }

    pub(super) fn stage(&self) -> Stage {
        let judge = &self.judge;
        let awaits_signature =
            self.options.success_signature.is_some() && !judge.signed && !self.record.red;
        match judge.standing() {
            _ if judge.halted_at == Some(self.record.steps) => Stage::Over,
            Standing::Closed if !awaits_signature => Stage::Over,
            Standing::Resting if judge.signed => Stage::Over,
            Standing::Doubtful => Stage::Booting,
            Standing::Open if judge.dialect.as_ref().is_some_and(|d| !d.shows_each_test()) => {
                Stage::Booting
            }
            _ => Stage::Testing,
        }
    }

    /// A number that rises whenever a test starts or ends.
    pub(super) fn steps(&self) -> u64 {
        self.record.steps
    }

    /// The same, but only for a test that has not run before.
    pub(super) fn news(&self) -> u64 {
        self.judge.repeats.news
    }

    /// Whether the verdict is in, and no word since has foretold a reset.
    pub(super) fn would_reset_unannounced(&self) -> bool {
        let judge = &self.judge;
        judge.standing().may_end() && !judge.says_it_resets && !judge.out_of_work
    }

    /// Fails the run as a whole.
    pub(super) fn problem(&mut self, message: &str) {
        self.record.problems.push(Finding::problem(message));
    }

    /// The console so far, if it shows neither tests nor a kernel that died among them.
    pub(super) fn console_if_nothing_began(
        &mut self,
        updates: &mut dyn FnMut(Update),
    ) -> Option<String> {
        self.flush(updates);
        let console = self.record.log.clone().take();
        let nothing = self.judge.dialect.is_none() && !self.judge.signed;
        (nothing && crash_patterns::fatal_line(&console).is_none()).then_some(console)
    }
}

impl Judge {
    fn standing(&self) -> Standing {
        match self.dialect.as_ref().map(|dialect| dialect.standing()) {
            None if self.signed => Standing::Closed,
            Some(Standing::Doubtful) if self.had_run => Standing::Closed,
            standing => standing.unwrap_or(Standing::Doubtful),
        }
    }

    fn line(&mut self, line: &str, out: &mut Transcript) {
        self.saw_text |= !line.is_empty();
        if unstamped(line).starts_with(GUTTER) {
            return out.log(line);
        }
        let was = self.standing();
        let taken = self
            .dialect
            .as_mut()
            .is_some_and(|dialect| dialect.line(line, out))
            || was != Standing::Open && self.begin_run(line, out);
        let signature = out.options.success_signature.as_deref();
        let signs = signature.is_some_and(|signature| {
            let mut places = line.match_indices(signature);
            places.any(|(at, _)| !is_quoted(line, at..at + signature.len()))
        });
        if taken {
            let suite = self.dialect.as_ref().and_then(|dialect| dialect.suite());
            self.repeats.add(suite.unwrap_or_default(), line);
            out.record.steps += 1;
            (self.out_of_work, self.says_it_resets, self.booted_again) = (false, false, false);
            // Without a plan, what looked like the end was the start of a further test.
            self.late_fault.take_if(|_| was == Standing::Resting);
            if let Some(message) = interleaved_message(line) {
                self.check_for_fault(message, self.standing(), out);
            }
        } else {
            out.log(line);
            if line.bytes().any(|byte| byte.is_ascii_alphabetic()) {
                self.check_for_failure(line, out);
                // A test of the panic handler may have the panic as its signature.
                if !signs {
                    self.check_for_fault(line, was, out);
                }
            }
        }
        if signs {
            self.signed = true;
            if let Some(dialect) = &mut self.dialect {
                dialect.signed();
            }
        }
    }

    /// Goes over to the format that `line` begins, and says whether there is one.
    fn begin_run(&mut self, line: &str, out: &mut Transcript) -> bool {
        let last = self.dialect.as_ref().map(|dialect| dialect.standing());
        // A line that may be noise must not end a run that may go on.
        let loosely = matches!(last, None | Some(Standing::Closed));
        let begun = FORMATS
            .iter()
            .find_map(|format| (format.begun_by)(line, loosely));
        let Some(mut next) = begun else {
            return false;
        };
        if let Some(dialect) = &mut self.dialect
            && last != Some(Standing::Doubtful)
        {
            dialect.finish(Ending::MovedOn, out);
            self.had_run = true;
        }
        out.blame_run_for_fault();
        next.line(line, out);
        self.dialect = Some(next);
        true
    }

    /// Looks for a failing result in a line that no reader took.
    fn check_for_failure(&mut self, line: &str, out: &mut Transcript) {
        if FORMATS.iter().any(|format| (format.is_failure)(line)) {
            out.problem(format!("a failing result that belongs to no run: {line}"));
        }
        let names_tests = self
            .dialect
            .as_ref()
            .is_some_and(|dialect| dialect.shows_each_test());
        if !names_tests && (line.contains("FAIL") || line.contains("LEAK")) {
            out.record.alarms.push([line, "\n"].concat().as_bytes());
        }
    }

    /// Looks for a fault, a halt or a reset in a line that no reader took.
    fn check_for_fault(&mut self, line: &str, was: Standing, out: &mut Transcript) {
        self.says_it_resets |= was.may_end() && crash_patterns::announces_reset(line);
        if was != Standing::Open && line.contains("Linux version ") {
            (self.booted_again, self.out_of_work) = (true, false);
        }
        if crash_patterns::announces_halt(line) {
            self.halted_at = Some(out.record.steps);
        }
        let Some(fault) = crash_patterns::fault_in(line) else {
            return;
        };
        self.out_of_work |= was.may_end() && crash_patterns::is_linux_without_init(line);
        if self.out_of_work || out.options.ignore_faults {
            return;
        }
        let text = || unstamped(line).trim().to_owned();
        if fault == Fault::Report && (was != Standing::Closed || self.booted_again) {
            out.record.fault.get_or_insert_with(text);
        }
        if was.may_end() && !self.booted_again {
            self.late_fault.get_or_insert_with(text);
        }
    }

    fn finish(mut self, ending: Ending, ended_badly: bool, out: &mut Transcript) {
        let (signed, signature) = (self.signed, out.options.success_signature.as_ref());
        match self.dialect {
            Some(noise) if self.had_run && noise.standing() == Standing::Doubtful => {}
            Some(mut dialect) => dialect.finish(ending, out),
            None if signed => {}
            None => out.problem(match (signature, self.saw_text) {
                (_, false) => format!("{ending} with no output at all"),
                (Some(signature), _) => format!("{ending} without the success signature `{signature}`"),
                (None, _) => format!(
                    "{ending} with no test results: it shows no `{}`, and no ZTest, KTAP, TAP or summary line",
                    ztest::SUCCESS
                ),
            }),
        }
        if let Some(fault) = self.late_fault.take() {
            out.record.fault = None;
            out.problem(format!(
                "a fatal error came after the results: {fault}\n{FAULT_HELP}"
            ));
        }
        out.blame_run_for_fault();
        if !out.record.red && out.record.problems.is_empty() {
            match signature {
                _ if ended_badly => out.problem(format!("{ending}, though no test failed")),
                Some(signature) if !signed => {
                    out.problem(format!(
                        "{ending} without the success signature `{signature}`"
                    ));
                }
                Some(_) if !out.record.any => ztest::report_signature(out),
                _ => {}
            }
        }
        if !out.record.problems.is_empty() {
            let mut outcome = Outcome::run_failure("");
            if matches!(ending, Ending::TimedOut(_)) {
                outcome.status = Status::TimedOut;
            }
            outcome.findings = std::mem::take(&mut out.record.problems);
            outcome.log = out.record.log.take();
            (out.updates)(Update::Finished(outcome));
        }
    }
}
