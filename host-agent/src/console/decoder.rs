//! Recognises a console's format, hands it the lines, and judges what no format covers.

use super::ktap::Ktap;
use super::lines::{Lines, unstamped};
use super::own_text::OwnText;
use super::repeats::Repeats;
use super::summary::SummaryLine;
use super::transcript::{Dialect, Ending, Record, Standing, Transcript};
use super::ztest::{self, Ztest};
use super::{Options, clues};
use crate::outcome::{Finding, Outcome, Status, Update};
use crate::report::text::GUTTER;

/// Which time limit applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Booting,
    Testing,
    Over,
}

/// Turns console bytes into outcomes. How the bytes are split makes no difference.
pub struct Decoder {
    lines: Lines,
    judge: Judge,
    record: Record,
}

#[derive(Default)]
struct Judge {
    signature: Option<String>,
    ignore_faults: bool,
    dialect: Option<Box<dyn Dialect>>,
    signed: bool,
    /// The step at which the kernel said that it halts.
    halted_at: Option<u64>,
    /// The first sign of death since the results could have ended.
    late_fault: Option<String>,
    /// A panic before any results, which a later boot that passes must not hide.
    early_panic: Option<String>,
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
        let judge = Judge {
            signature: options.success_signature.clone(),
            ignore_faults: options.ignore_faults,
            ..Judge::default()
        };
        Self {
            lines: Lines::default(),
            judge,
            record: Record::default(),
        }
    }

    /// Reads more of the console.
    pub fn feed(&mut self, bytes: &[u8], updates: &mut dyn FnMut(Update)) {
        let mut out = Transcript {
            record: &mut self.record,
            updates,
        };
        self.lines
            .feed(bytes, |line| self.judge.line(line, &mut out));
    }

    fn flush(&mut self, updates: &mut dyn FnMut(Update)) {
        let mut out = Transcript {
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
            record: &mut self.record,
            updates,
        };
        let ended_badly = ended_badly || matches!(ending, Ending::TimedOut(_));
        self.judge.finish(ending, ended_badly, &mut out);
    }

    pub(super) fn stage(&self) -> Stage {
        let judge = &self.judge;
        let awaits_signature = judge.signature.is_some() && !judge.signed && !self.record.red;
        match judge.standing() {
            _ if judge.halted_at == Some(self.record.steps) => Stage::Over,
            Standing::Closed if !awaits_signature => Stage::Over,
            Standing::Resting if judge.signed => Stage::Over,
            Standing::Doubtful => Stage::Booting,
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
        (nothing && clues::fatal_line(&console).is_none()).then_some(console)
    }
}

impl Judge {
    fn standing(&self) -> Standing {
        match self.dialect.as_ref().map(|dialect| dialect.standing()) {
            None if self.signed => Standing::Closed,
            standing => standing.unwrap_or(Standing::Doubtful),
        }
    }

    fn line(&mut self, line: &str, out: &mut Transcript) {
        self.saw_text |= !line.is_empty();
        if unstamped(line).starts_with(GUTTER) {
            return out.log(line);
        }
        let was = self.standing();
        let mut taken = self
            .dialect
            .as_mut()
            .is_some_and(|dialect| dialect.line(line, out));
        if !taken
            && was != Standing::Open
            && let Some(mut next) = self.recognise(line)
        {
            if let Some(last) = &mut self.dialect
                && last.standing() != Standing::Doubtful
            {
                last.finish(Ending::MovedOn, out);
            }
            next.line(line, out);
            taken = !clues::is_fatal(line);
            self.dialect = Some(next);
        }
        if taken {
            let suite = self.dialect.as_ref().and_then(|dialect| dialect.suite());
            self.repeats.add(suite.unwrap_or_default(), line);
            out.record.steps += 1;
            (self.out_of_work, self.says_it_resets) = (false, false);
        } else {
            out.log(line);
            self.says_it_resets |= was.may_end() && clues::announces_reset(line);
            if self.dialect.is_none() && (line.contains("FAIL") || line.contains("LEAK")) {
                out.record.alarms.push([line, "\n"].concat().as_bytes());
            }
            if clues::is_last_gasp(line) {
                self.halted_at = Some(out.record.steps);
                if was == Standing::Doubtful
                    && clues::is_linux_panic(line)
                    && !clues::is_linux_out_of_work(line)
                {
                    self.early_panic.get_or_insert_with(|| line.to_owned());
                }
            }
        }
        if self
            .signature
            .as_ref()
            .is_some_and(|signature| line.contains(signature))
        {
            self.signed = true;
            if let Some(dialect) = &mut self.dialect {
                dialect.signed();
            }
        } else if !taken && was.may_end() {
            self.out_of_work |= clues::is_linux_out_of_work(line);
            if self.late_fault.is_none() && !self.out_of_work && clues::is_fatal(line) {
                self.late_fault = Some(line.to_owned());
            }
        }
        // Without a plan, what looked like the end was the start of a further test.
        if taken && was == Standing::Resting {
            self.late_fault = None;
        }
    }

    /// The format that `line` begins. One that noise could begin only ever comes first.
    fn recognise(&self, line: &str) -> Option<Box<dyn Dialect>> {
        let first = self.dialect.is_none();
        if let Some(own) = OwnText::begun_by(line) {
            Some(Box::new(own))
        } else if ztest::begins(line, first) {
            Some(Box::new(Ztest::new(
                self.signature.is_some(),
                self.ignore_faults,
            )))
        } else if let Some(ktap) = Ktap::begun_by(line, first) {
            Some(Box::new(ktap))
        } else {
            Some(Box::new(SummaryLine::begun_by(line)?))
        }
    }

    fn finish(mut self, ending: Ending, ended_badly: bool, out: &mut Transcript) {
        let signed = self.signed;
        match self.dialect {
            Some(mut dialect) => dialect.finish(ending, out),
            None if signed => {}
            None => out.problem(match (&self.signature, self.saw_text) {
                (_, false) => format!("{ending} with no output at all"),
                (Some(signature), _) => format!("{ending} without the success signature `{signature}`"),
                (None, _) => format!(
                    "{ending} with no test results: it shows no `{}`, and no ZTest, KTAP, TAP or summary line",
                    ztest::SUCCESS
                ),
            }),
        }
        if let Some(panic) = self.early_panic.take() {
            out.problem(format!("the kernel panicked before any test: {panic}"));
        }
        if let Some(fault) = self.late_fault.take() {
            out.problem(format!("a fatal error came after the results: {fault}"));
        }
        if !out.record.red && out.record.problems.is_empty() {
            match self.signature {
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
