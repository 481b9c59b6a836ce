//! The report flags, and the one place where a run's updates reach the terminal and the files.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::builder::{FalseyValueParser, OsStringValueParser, TypedValueParser};

use super::buffered_output::Stream;
use super::libtest::results::{LogFile, TimeLimits};
use super::libtest::{self, LibtestArgs};
use super::terminal::{Style, Terminal};
use crate::bazel;
use crate::error::{Error, Result};
use crate::os;
use crate::outcome::{Outcome, Status, Update};
use crate::report::destination::Destination;
use crate::report::verdict::{Entry, Verdict};
use crate::report::{Format, Report};

/// The flags that say how a run is reported.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = crate::config::heading::OUTPUT, about = None, long_about = None)]
pub struct ReportArgs {
    /// Print only what went wrong, and the summary line
    #[arg(short, long, env = "KHARNESS_QUIET", value_parser = FalseyValueParser::new())]
    pub quiet: bool,
    /// Show the console as it arrives
    #[arg(long, alias = "no-capture", env = "KHARNESS_NOCAPTURE", value_parser = FalseyValueParser::new())]
    pub nocapture: bool,
    /// Write a JUnit XML report (- is standard output)
    #[arg(long, value_name = "FILE", env = "KHARNESS_JUNIT", value_parser = path_or_empty())]
    pub junit: Option<PathBuf>,
    /// Write a JSON report
    #[arg(long, value_name = "FILE", env = "KHARNESS_JSON", value_parser = path_or_empty())]
    pub json: Option<PathBuf>,
    /// Write a TAP report
    #[arg(long, value_name = "FILE", env = "KHARNESS_TAP", value_parser = path_or_empty())]
    pub tap: Option<PathBuf>,
    /// Print an annotation for GitHub Actions for each failure
    #[arg(long, env = "GITHUB_ACTIONS", value_parser = FalseyValueParser::new())]
    pub annotations: bool,
    /// Count a skipped test as failed
    #[arg(long, env = "KHARNESS_DENY_SKIPS", value_parser = FalseyValueParser::new())]
    pub deny_skips: bool,
    /// Libtest's arguments, in a program that cargo runs.
    #[arg(skip)]
    pub libtest: Option<LibtestArgs>,
}

/// An empty path asks for no report, as an empty variable does in a script.
fn path_or_empty() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

fn refuse_duplicate(reports: &[Report], new: &Destination) -> Result<()> {
    let is_taken = |path: &&Path| reports.iter().any(|r| r.destination().file() == Some(path));
    new.file().filter(is_taken).map_or(Ok(()), |path| {
        let cause = format!("two reports would be written to {}", path.display());
        Err(Error::usage(cause, "give each report a file of its own"))
    })
}

/// Everything that reports on one run.
pub struct Reports {
    verdict: Verdict,
    terminal: Terminal,
    files: Vec<Report>,
    unnamed_log: String,
    log_file: Option<LogFile>,
    time_limits: Option<TimeLimits>,
    /// Where Bazel keeps the whole console.
    console: Option<BufWriter<File>>,
    /// When we end the run, so as to be done before Bazel ends it.
    time_allowed: Option<Duration>,
    only: Option<bazel::Selection>,
    opened: Instant,
    tests_started: bool,
}

impl Reports {
    /// Checks the report paths and removes stale reports. No file among `inputs` is written to.
    /// From here on, Ctrl-C only sets [`os::interrupted`].
    pub fn open(args: &ReportArgs, inputs: &[&Path]) -> Result<Self> {
        os::catch_interrupts();
        let (mut files, mut refusal) = (Vec::<Report>::new(), None);
        let opened = Instant::now();
        let time_allowed = bazel::time_allowed();
        if let Some(time) = time_allowed {
            std::thread::spawn(move || {
                std::thread::sleep(time);
                os::interrupt();
            });
        }
        let console = bazel::console_file().and_then(|path| match File::create(&path) {
            Ok(file) => Some(BufWriter::new(file)),
            Err(error) => {
                let cause = format!("cannot write {}: {error}", path.display());
                refusal = Some(Error::usage(
                    cause,
                    "leave TEST_UNDECLARED_OUTPUTS_DIR to Bazel",
                ));
                None
            }
        });
        let bazel_junit = bazel::junit_file().filter(|path| args.junit.as_ref() != Some(path));
        let libtest = args.libtest.clone().unwrap_or_default();
        let libtest_junit = (libtest.format == libtest::Format::Junit).then(|| "-".into());
        let wanted = [
            (Format::Junit, &libtest_junit),
            (Format::Junit, &bazel_junit),
            (Format::Junit, &args.junit),
            (Format::Json, &args.json),
            (Format::Tap, &args.tap),
        ];
        for (format, path) in wanted {
            let Some(path) = path.as_ref().filter(|path| !path.as_os_str().is_empty()) else {
                continue;
            };
            let opened = Report::open(format, path, inputs);
            match opened.and_then(|new| refuse_duplicate(&files, new.destination()).map(|()| new)) {
                Ok(new) => files.push(new),
                Err(error) => refusal = Some(error),
            }
        }
        let log_file = libtest.logfile.map(|path| LogFile::open(&path, inputs));
        let time_limits = libtest.ensure_time.then(TimeLimits::from_environment);
        let log_file = log_file.and_then(|file| file.map_err(|e| refusal = Some(e)).ok());
        let time_limits = time_limits.and_then(|limits| limits.map_err(|e| refusal = Some(e)).ok());
        let is_json = libtest.format == libtest::Format::Json;
        let on_stdout =
            files.iter().filter(|file| file.takes_stdout()).count() + usize::from(is_json);
        if on_stdout > 1 && is_json {
            let cause = "--format json and a report would both go to standard output";
            refusal = Some(Error::usage(cause, "give the report a file"));
        }
        let main = if on_stdout > 0 {
            Stream::Err
        } else {
            Stream::Out
        };
        let mut reports = Self {
            verdict: Verdict::default(),
            terminal: Terminal::new(args, main),
            files,
            unnamed_log: String::new(),
            log_file,
            time_limits,
            console,
            time_allowed,
            only: None,
            opened,
            tests_started: false,
        };
        reports.verdict.rules.deny_skips = args.deny_skips;
        match refusal {
            Some(error) => Err(reports.abort(error)),
            None => Ok(reports),
        }
    }

    /// Refuses a further file that is one of the reports.
    pub(crate) fn refuse_duplicate(&self, further: &Destination) -> Result<()> {
        refuse_duplicate(&self.files, further)
    }

    /// Makes a run in which every test skipped an error, with the exit code for wrong use.
    pub fn refuse_all_skipped(&mut self) {
        self.verdict.rules.all_skipped_is_error = true;
    }

    /// Lets a run of no tests pass, with a word on standard error.
    pub fn allow_empty(&mut self) {
        self.verdict.rules.empty_passes = true;
    }

    /// Reports only the results in `selection`, for a run that cannot itself be narrowed.
    /// A failure is reported whether it was selected or not.
    pub fn report_only(&mut self, selection: bazel::Selection) {
        self.only = selection.narrows().then_some(selection);
    }

    /// Chooses how the run is shown. Call it before the first update.
    pub fn set_style(&mut self, style: Style) {
        self.terminal.set_style(style);
    }

    /// Gives what libtest's output says of a whole program: its number of tests, selected or not,
    /// and the seed of their order.
    pub fn describe_program(&mut self, tests: usize, shuffle_seed: Option<u64>) {
        self.terminal.all_tests = tests;
        if let Some(json) = &mut self.terminal.json {
            json.shuffle_seed = shuffle_seed;
        }
    }

    /// Takes in the next thing that happened.
    pub fn update(&mut self, update: Update) {
        match update {
            Update::Planned(tests) => {
                self.verdict.plan(tests);
                self.terminal.planned(tests);
            }
            Update::Running(name) => {
                self.tests_started = true;
                self.terminal.running(name);
            }
            Update::Console(bytes) => {
                if let Some(Err(error)) = self.console.as_mut().map(|file| file.write_all(&bytes)) {
                    self.console = None;
                    self.terminal
                        .notice(&format!("the rest of console.log is lost: {error}"));
                }
                self.terminal.console(&bytes);
            }
            Update::NoneToRun => self.allow_empty(),
            Update::Unfiltered => self.only = bazel::Selection::from_environment().ok(),
            Update::Notice(notice) => self.terminal.notice(&notice),
            Update::Finished(outcome)
                if !outcome.status.is_red() && self.leaves_out(&outcome.name) =>
            {
                self.verdict.pass_over(1);
            }
            Update::Finished(mut outcome) => {
                if let Some(limits) = &self.time_limits {
                    limits.enforce(&mut outcome);
                }
                let entry = self.verdict.record(outcome);
                self.publish(&entry);
            }
            Update::UnnamedLog(log) => self.unnamed_log = log,
            Update::Unnamed(summary) if !summary.is_red() && self.leaves_out("") => {
                self.verdict.pass_over(summary.total());
            }
            Update::Unnamed(summary) => {
                for mut entry in self.verdict.record_unnamed(summary) {
                    if entry.outcome.status.is_red() {
                        entry.outcome.log = std::mem::take(&mut self.unnamed_log);
                    }
                    self.publish(&entry);
                }
            }
        }
    }

    fn leaves_out(&self, name: &str) -> bool {
        self.only.as_ref().is_some_and(|only| !only.admits(name))
    }

    fn publish(&mut self, entry: &Entry) {
        self.tests_started = true;
        self.terminal.entry(entry);
        self.log_file
            .iter_mut()
            .for_each(|file| file.add(&entry.outcome));
        self.files.iter_mut().for_each(|file| file.add(entry));
    }

    /// [`Self::finish`] or [`Self::abort`], by how the run ended.
    pub fn end(self, ran: Result<()>) -> Result<u8> {
        match ran {
            Ok(()) => self.finish(),
            Err(error) => Err(self.abort(error)),
        }
    }

    /// Repeats the failures, writes the files, prints the summary line and gives the exit code.
    pub fn finish(mut self) -> Result<u8> {
        if os::interrupted()
            && self
                .time_allowed
                .is_some_and(|time| self.opened.elapsed() >= time)
        {
            let mut outcome = Outcome::run_failure(
                "ended just before Bazel's time limit\nhelp: raise the target's `timeout`, or --test_timeout",
            );
            outcome.status = Status::TimedOut;
            self.update(Update::Finished(outcome));
        }
        if let Some(entry) = self.verdict.conclude(os::interrupted()) {
            self.publish(&entry);
        }
        if self.verdict.summary().total() == 0 {
            self.terminal.notice("no test was selected, so none ran");
        }
        self.tests_started = true;
        let exit_code = self.verdict.exit_code();
        self.close().map(|()| exit_code)
    }

    /// Ends a run that could not start or go on. Its reports are red, and name `error`.
    pub fn abort(mut self, error: Error) -> Error {
        let entry = self.verdict.record(Outcome::run_failure(error.to_string()));
        self.files.iter_mut().for_each(|file| file.add(&entry));
        if let Err(further) = self.close() {
            super::print_error(&further);
        }
        error
    }

    fn close(mut self) -> Result<()> {
        let (summary, elapsed) = (self.verdict.summary(), self.opened.elapsed());
        let mut printed = self.terminal.repeat_failures();
        let mut written = self.log_file.map_or(Ok(()), LogFile::finish);
        for file in self.files {
            written = written.and(file.finish(summary, elapsed));
        }
        if self.tests_started {
            printed = printed.and(self.terminal.summary(summary, elapsed));
        }
        written.and(printed.map_err(|error| {
            let cause = format!("cannot write to standard output: {error}");
            Error::cannot_run(cause, "check that the disk has room")
        }))
    }
}
