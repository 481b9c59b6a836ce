//! The rules that hold for every format: which parser gets a line, and what else fails a run.

use super::boot_loop::SeenLines;
use super::crash_patterns::{self, Fault};
use super::ending::Ending;
use super::formats::{FORMATS, Parser, Progress, ztest};
use super::keywords::{Hint, Hints};
use super::lines::{interleaved_message, is_quoted, without_timestamp};
use super::reporter::{FAULT_HELP, Reporter};
use crate::outcome::{Outcome, Status, Update};
use crate::plain_text::GUTTER;

/// Which time limit applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Booting,
    Testing,
    /// The verdict is in, or the kernel has halted.
    Over,
}

#[derive(Default)]
pub(super) struct Rules {
    parser: Option<Box<dyn Parser>>,
    /// The lines that parsers took. Each renews the timeout.
    pub taken: SeenLines,
    /// Whether an earlier run on this console has ended.
    had_run: bool,
    /// Whether the user's own success signature has appeared.
    has_signature: bool,
    /// How many lines had been taken when the kernel said that it halts.
    halted_at: Option<u64>,
    /// The first fault since the results could have ended.
    late_fault: Option<String>,
    /// Linux has booted again since the last result, so its warnings are not late ones.
    booted_again: bool,
    /// Linux has panicked since it has no `init`. What it prints next is part of that panic.
    lacks_init: bool,
    /// Whether the kernel has spoken of a reset since its last result.
    announced_reset: bool,
    saw_text: bool,
}

impl Rules {
    /// Which time limit applies now.
    pub fn stage(&self, out: &Reporter) -> Stage {
        let awaits_signature =
            out.options.success_signature.is_some() && !self.has_signature && !out.any_red;
        match self.progress() {
            _ if self.halted_at == Some(self.taken.total) => Stage::Over,
            Progress::Finished if !awaits_signature => Stage::Over,
            Progress::MayContinue if self.has_signature => Stage::Over,
            Progress::Uncertain => Stage::Booting,
            Progress::Running if !self.shows_each_test() => Stage::Booting,
            _ => Stage::Testing,
        }
    }

    /// Whether a reset now would come after the verdict, and with no word from the kernel.
    pub fn would_reset_unannounced(&self) -> bool {
        self.progress().may_end() && !self.announced_reset && !self.lacks_init
    }

    /// Whether the verdict is in, but a further run usually follows it.
    pub fn awaits_further_run(&self) -> bool {
        self.halted_at != Some(self.taken.total)
            && self
                .parser
                .as_ref()
                .is_some_and(|parser| parser.awaits_further_run())
    }

    /// Whether a format's first line or the signature has appeared.
    pub fn has_begun(&self) -> bool {
        self.parser.is_some() || self.has_signature
    }

    fn shows_each_test(&self) -> bool {
        self.parser
            .as_ref()
            .is_some_and(|parser| parser.shows_each_test())
    }

    fn progress(&self) -> Progress {
        match self.parser.as_ref().map(|parser| parser.progress()) {
            None if self.has_signature => Progress::Finished,
            Some(Progress::Uncertain) if self.had_run => Progress::Finished,
            progress => progress.unwrap_or(Progress::Uncertain),
        }
    }

    /// Reads the next line of the console.
    pub fn line(&mut self, line: &str, out: &mut Reporter) {
        self.saw_text |= !line.is_empty();
        if without_timestamp(line).starts_with(GUTTER) {
            return out.log(line);
        }
        let was = self.progress();
        // A result must know of a fault on its own line.
        let other_output = self
            .parser
            .as_ref()
            .and_then(|parser| parser.other_output(line));
        if let Some(text) =
            other_output.filter(|text| crash_patterns::fault_in(text) == Some(Fault::Report))
        {
            self.check_for_fault(text, was, out);
        }
        let mut taken = self
            .parser
            .as_mut()
            .is_some_and(|parser| parser.line(line, out));
        let hints = Hints::of(if taken { "" } else { line });
        taken |= hints.has(Hint::Format) && was != Progress::Running && self.begin_run(line, out);
        let signature = out.options.success_signature.as_deref();
        let holds_signature = signature.is_some_and(|signature| {
            let mut places = line.match_indices(signature);
            places.any(|(at, _)| !is_quoted(line, at..at + signature.len()))
        });
        if taken {
            let suite = self.parser.as_ref().and_then(|parser| parser.suite());
            self.taken.add(suite.unwrap_or_default(), line);
            (self.lacks_init, self.announced_reset, self.booted_again) = (false, false, false);
            // Without a plan, what looked like the end was the start of a further test.
            self.late_fault.take_if(|_| was == Progress::MayContinue);
            if let Some(message) = interleaved_message(line) {
                self.check_for_fault(message, self.progress(), out);
            }
        } else {
            out.log(line);
            self.announced_reset |=
                was.may_end() && hints.has(Hint::Lifetime) && crash_patterns::announces_reset(line);
            if hints.has(Hint::Format) {
                self.check_for_failure(line, out);
            }
            // A test of the panic handler may have the panic as its signature.
            if hints.beyond_formats() && !holds_signature {
                self.check_for_fault(line, was, out);
            }
        }
        if holds_signature {
            self.has_signature = true;
            if let Some(parser) = &mut self.parser {
                parser.signature_seen();
            }
        }
    }

    /// Goes over to the format that `line` begins, and says whether there is one.
    fn begin_run(&mut self, line: &str, out: &mut Reporter) -> bool {
        let last = self.parser.as_ref().map(|parser| parser.progress());
        // A line that may be noise must not end a run that may go on.
        let may_be_noise = matches!(last, None | Some(Progress::Finished));
        let begun = FORMATS
            .iter()
            .find_map(|format| (format.begun_by)(line, may_be_noise));
        let Some(mut next) = begun else {
            return false;
        };
        if let Some(parser) = &mut self.parser
            && last != Some(Progress::Uncertain)
        {
            parser.finish(Ending::MovedOn, out);
            self.had_run = true;
        }
        out.blame_run_for_fault();
        next.line(line, out);
        self.parser = Some(next);
        true
    }

    /// Looks for a failing result in a line that no parser took.
    fn check_for_failure(&mut self, line: &str, out: &mut Reporter) {
        if FORMATS.iter().any(|format| (format.is_failure)(line)) {
            out.problem(format!("a failing result that belongs to no run: {line}"));
        }
        if !self.shows_each_test() && (line.contains("FAIL") || line.contains("LEAK")) {
            out.failure_lines.push([line, "\n"].concat().as_bytes());
        }
    }

    /// Looks for a fault or a halt in a line that no parser took.
    fn check_for_fault(&mut self, line: &str, was: Progress, out: &mut Reporter) {
        if was != Progress::Running && line.contains("Linux version ") {
            (self.booted_again, self.lacks_init) = (true, false);
        }
        if crash_patterns::announces_halt(line) {
            self.halted_at = Some(self.taken.total);
        }
        let Some(fault) = crash_patterns::fault_in(line) else {
            return;
        };
        self.lacks_init |= was.may_end() && crash_patterns::is_linux_without_init(line);
        if self.lacks_init || out.options.ignore_faults {
            return;
        }
        let text = || without_timestamp(line).trim().to_owned();
        if fault == Fault::Report && (was != Progress::Finished || self.booted_again) {
            out.add_fault(text);
        }
        if was.may_end() && !self.booted_again {
            self.late_fault.get_or_insert_with(text);
        }
    }

    /// Ends the last run, and reports what is wrong with the console as a whole.
    pub fn finish(mut self, ending: Ending, ended_badly: bool, out: &mut Reporter) {
        let (has_signature, signature) =
            (self.has_signature, out.options.success_signature.as_ref());
        match self.parser {
            Some(noise) if self.had_run && noise.progress() == Progress::Uncertain => {}
            Some(mut parser) => parser.finish(ending, out),
            None if has_signature => {}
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
            out.fault = None;
            out.problem(format!(
                "a fatal error came after the results: {fault}\n{FAULT_HELP}"
            ));
        }
        out.blame_run_for_fault();
        if !out.any_red && out.problems.is_empty() {
            match signature {
                _ if ended_badly => out.problem(format!("{ending}, though no test failed")),
                Some(signature) if !has_signature => {
                    out.problem(format!(
                        "{ending} without the success signature `{signature}`"
                    ));
                }
                Some(_) if !out.any_test => ztest::report_signature(out),
                _ => {}
            }
        }
        out.report_held();
        if !out.problems.is_empty() {
            let mut outcome = Outcome::run_failure("");
            if matches!(ending, Ending::TimedOut(_)) {
                outcome.status = Status::TimedOut;
            }
            outcome.findings = std::mem::take(&mut out.problems);
            outcome.log = out.log.take();
            (out.updates)(Update::Finished(outcome));
        }
    }
}
