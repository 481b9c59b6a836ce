//! What the user sees of a run: a line for each test, the console if asked, and the summary line.

use std::fmt::Write;
use std::io;
use std::time::{Duration, Instant};

use anstyle::AnsiColor;

use super::buffered_output::{BufferedOutput, Stream};
use super::failure_summary::{FailureSummary, NAMED_NOT_RUN};
use super::libtest::Format;
use super::libtest::json::JsonEvents;
use super::libtest::results::Counts;
use super::reports::ReportArgs;
use crate::outcome::{Finding, FindingKind, Outcome, Status, Summary};
use crate::plain_text::GUTTER;
use crate::report::text::{self, headline, inline, located, quote};
use crate::report::verdict::{Entry, count_of};

/// A console line is broken after this many bytes.
const LONGEST_LINE: usize = 64 * 1024;
/// A test that takes this long has its time shown.
const SLOW: Duration = Duration::from_millis(100);

/// The manner in which a run is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    /// Our own lines.
    #[default]
    Native,
    /// Lines like those of `cargo test`.
    Libtest,
    /// Standard output carries the console and the summary line. The rest is on standard error.
    Relay,
}

pub(super) struct Terminal {
    output: BufferedOutput,
    style: Style,
    quiet: bool,
    nocapture: bool,
    /// For the console and the summary line: standard output, unless a report has taken it.
    main: Stream,
    /// For what we say of each test.
    results: Stream,
    colour: bool,
    report_time: bool,
    /// Libtest's events, which take standard output.
    pub json: Option<JsonEvents>,
    /// The program's number of tests, selected or not.
    pub all_tests: usize,
    unfinished_line: Vec<u8>,
    failures: FailureSummary,
}

impl Terminal {
    pub fn new(args: &ReportArgs, main: Stream) -> Self {
        let mut failures = FailureSummary::default();
        failures.annotations = args.annotations.then(Vec::new);
        let libtest = args.libtest.clone().unwrap_or_default();
        let report_time = libtest.report_time || libtest.ensure_time;
        let json = (libtest.format == Format::Json)
            .then(|| JsonEvents::new(libtest.show_output, report_time));
        let mut terminal = Self {
            output: BufferedOutput::new(),
            style: Style::Native,
            quiet: args.quiet || json.is_some(),
            report_time,
            json,
            all_tests: 0,
            nocapture: args.nocapture,
            main,
            results: main,
            colour: false,
            unfinished_line: Vec::new(),
            failures,
        };
        terminal.set_style(match args.libtest {
            Some(_) => Style::Libtest,
            None => Style::Native,
        });
        terminal
    }

    pub fn set_style(&mut self, style: Style) {
        self.style = style;
        self.results = if style == Style::Relay {
            Stream::Err
        } else {
            self.main
        };
        self.colour = self.results.takes_colour();
        let live = !self.quiet && style != Style::Relay && self.results.is_terminal();
        self.output.lock().progress_on = live.then_some(self.results);
    }

    pub fn planned(&mut self, tests: usize) {
        let mut output = self.output.lock();
        output.progress.planned = output.progress.planned.saturating_add(tests as u64);
        if let Some(json) = &mut self.json {
            json.planned(output.text(Stream::Out), tests);
        } else if self.style == Style::Libtest && !self.quiet {
            let _ = writeln!(
                output.text(self.results),
                "\nrunning {}",
                count_of(tests as u64)
            );
        }
    }

    pub fn running(&mut self, name: String) {
        let mut output = self.output.lock();
        if let Some(json) = &mut self.json {
            json.running(output.text(Stream::Out), &name);
        }
        output.progress.running = Some((name, Instant::now()));
    }

    pub fn notice(&mut self, notice: &str) {
        let mut output = self.output.lock();
        for line in notice.lines() {
            output
                .text(Stream::Err)
                .extend(["kharness: ", &inline(line), "\n"]);
        }
    }

    pub fn console(&mut self, bytes: &[u8]) {
        if !self.nocapture && (self.style != Style::Relay || self.quiet) {
            return;
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.unfinished_line.len() > LONGEST_LINE {
                self.end_console_line();
            }
        }
    }

    fn end_console_line(&mut self) {
        if self.unfinished_line.is_empty() {
            return;
        }
        let line = String::from_utf8_lossy(&self.unfinished_line);
        let line = text::inert(line.trim_end_matches('\n'));
        let poses = || line.trim_start().starts_with("::") || text::resembles_summary(&line);
        let gutter = if self.style == Style::Relay && !poses() {
            ""
        } else {
            GUTTER
        };
        self.output
            .lock()
            .text(self.main)
            .extend([gutter, &line, "\n"]);
        self.unfinished_line.clear();
    }

    pub fn entry(&mut self, entry: &Entry) {
        let (outcome, status) = (&entry.outcome, entry.outcome.status);
        if status.is_red() || status == Status::Flaky {
            self.failures.add(outcome, self.colour);
        }
        // A relayed console has its own line for each test.
        let silent = self.quiet || self.style == Style::Relay;
        if !silent {
            self.end_console_line();
        }
        let warns = |remark: &&Finding| silent && remark.kind == FindingKind::Warning;
        for remark in outcome.findings.iter().filter(warns) {
            self.notice(&format!("{}: {}", outcome.name, remark.message));
        }
        let mut output = self.output.lock();
        if let Some(json) = &mut self.json {
            json.finished(output.text(Stream::Out), outcome);
        }
        let tests = u64::from(entry.unnamed.unwrap_or(1));
        output.progress.ended += tests;
        output.progress.red += if status.is_red() { tests } else { 0 };
        output
            .progress
            .running
            .take_if(|(name, _)| *name == outcome.name);
        if silent || status == Status::NotRun && self.failures.not_run_count > NAMED_NOT_RUN {
            return;
        }
        let out = output.text(self.results);
        match self.style {
            Style::Libtest => write_libtest_line(out, outcome, self.colour, self.report_time),
            _ => write_line(out, outcome, self.colour),
        }
        for remark in outcome
            .findings
            .iter()
            .filter(|f| matches!(f.kind, FindingKind::Remark | FindingKind::Warning))
        {
            quote(out, GUTTER, &located(remark));
        }
    }

    /// Repeats what went wrong, and leaves nothing unsent.
    pub fn repeat_failures(&mut self) -> io::Result<()> {
        self.end_console_line();
        let mut output = self.output.lock();
        self.failures.write(output.text(self.results), !self.quiet);
        output.finish()
    }

    /// Prints the last line, which has no colour so that any script can match it.
    pub fn summary(&mut self, summary: Summary, elapsed: Duration) -> io::Result<()> {
        let mut output = self.output.lock();
        let counts = Counts::of(summary, self.all_tests);
        if let Some(json) = &mut self.json {
            json.summary(output.text(Stream::Out), counts, elapsed);
        } else if self.style == Style::Libtest {
            write_libtest_result(output.text(self.main), counts, elapsed);
        }
        let _ = writeln!(output.text(self.main), "{}", summary.line(elapsed));
        output.finish()
    }
}

fn paint(out: &mut String, word: &str, status: Status, colour: bool) {
    if !colour {
        return out.push_str(word);
    }
    let style = match status {
        Status::Passed => AnsiColor::Green.on_default(),
        status if status.is_red() => AnsiColor::Red.on_default().bold(),
        _ => AnsiColor::Yellow.on_default(),
    };
    let _ = write!(out, "{style}{word}{style:#}");
}

/// Appends a test's label and name.
pub(super) fn write_title(out: &mut String, outcome: &Outcome, colour: bool) {
    let label = match outcome.status {
        Status::Passed => "[PASS]",
        Status::Flaky => "[FLAKY]",
        Status::Failed => "[FAIL]",
        Status::Panicked => "[PANIC]",
        Status::Crashed => "[CRASH]",
        Status::TimedOut => "[TIMEOUT]",
        Status::NotRun => "[NOT RUN]",
        Status::Leaked => "[LEAK]",
        Status::QuotaLeaked => "[QUOTA LEAK]",
        Status::Pending => "[STUB]",
        Status::Skipped => "[SKIP]",
    };
    paint(out, label, outcome.status, colour);
    out.extend([" ", &inline(&outcome.name)]);
}

fn write_line(out: &mut String, outcome: &Outcome, colour: bool) {
    write_title(out, outcome, colour);
    if outcome.time >= SLOW {
        let _ = write!(out, " ({:.1} s)", outcome.time.as_secs_f64());
    }
    end_with_headline(out, ": ", outcome);
}

fn end_with_headline(out: &mut String, separator: &str, outcome: &Outcome) {
    let headline = headline(outcome);
    if !headline.is_empty() {
        out.extend([separator, &inline(&headline)]);
    }
    out.push('\n');
}

fn write_libtest_line(out: &mut String, outcome: &Outcome, colour: bool, report_time: bool) {
    let word = match outcome.status {
        Status::Passed => "ok",
        Status::Flaky => "ok (flaky)",
        Status::Skipped => "ignored",
        Status::Pending => "ignored, [STUB]",
        _ => "FAILED",
    };
    out.extend(["test ", &inline(&outcome.name), " ... "]);
    paint(out, word, outcome.status, colour);
    if report_time && !word.starts_with("ignored") {
        let _ = write!(out, " <{:.3}s>", outcome.time.as_secs_f64());
    }
    if outcome.status.is_red() {
        out.push('\n');
    } else {
        end_with_headline(out, ", ", outcome);
    }
}

fn write_libtest_result(out: &mut String, counts: Counts, elapsed: Duration) {
    let Counts {
        passed,
        failed,
        ignored,
        filtered_out,
    } = counts;
    let result = if failed > 0 { "FAILED" } else { "ok" };
    let _ = writeln!(
        out,
        "\ntest result: {result}. {passed} passed; {failed} failed; {ignored} ignored; 0 measured; \
         {filtered_out} filtered out; finished in {:.2}s\n",
        elapsed.as_secs_f64()
    );
}
