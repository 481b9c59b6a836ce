//! The summary line, and the lines before it with which a C kernel names its suites and programs.
//!
//! ```text
//! [ OK ] TEST: --- [mm] Memory Management ---
//! [FAIL] TEST: pmm :: frame is aligned  (src/test_pmm.c:12)
//! [FAIL] TEST: === 7 tests passed, 1 FAILED ===
//! [ OK ] UTEST: fork.exe: PASS (exit=0)
//! [ OK ] UTEST: === 1 passed, 0 failed of 1 total ===
//! ```
//!
//! The summary line counts checks, and decides the counts. The other lines give some of them
//! names: one entry for each red check, and one for each suite that has none.

use indexmap::IndexMap;

use crate::console::ending::Ending;
use crate::console::formats::{Format, LONGEST_SUITE, Parser, Progress, ktap};
use crate::console::lines::{after, is_quoted, number, patterns};
use crate::console::reporter::Reporter;
use crate::outcome::{BUCKETS, Bucket, Finding, Outcome, Place, Summary, Update};

pub(super) const FORMAT: Format = Format {
    begun_by: |line, _| {
        let (user_mode, _) = classify(line)?;
        Some(Box::new(SummaryRun {
            user_mode,
            ..SummaryRun::default()
        }))
    },
    keywords: "test: |utest-|===|fail|leak",
    is_failure: |line| match classify(line) {
        Some((_, Line::Summary(summary))) => summary.is_red(),
        Some((_, Line::Check { bucket, .. })) => bucket.is_red(),
        _ => false,
    },
};

/// How many suites get a name. The rest are only counted.
const MOST_SUITES: usize = 20_000;

enum Line<'a> {
    Summary(Summary),
    /// The kernel begins its suites.
    Start,
    Category(&'a str),
    Check {
        suite: &'a str,
        bucket: Bucket,
        message: &'a str,
    },
    /// Any other line from the launcher of user-mode tests, which shows that it has begun.
    Launcher(&'a str),
}

/// Whether `line` is about user-mode tests, and what it says.
fn classify(line: &str) -> Option<(bool, Line<'_>)> {
    let tagged = line.contains("TEST").then(|| tagged(line)).flatten();
    let user_mode = tagged.is_some_and(|(_, tag, _)| tag.starts_with('U'));
    let counted =
        counts(line).filter(|(summary, of_tests)| *of_tests || user_mode || summary.is_red());
    let says = match (counted, tagged) {
        (Some((summary, _)), _) => Line::Summary(summary),
        (None, Some((_, _, text))) if user_mode => launcher_line(text)?,
        (None, Some((level, _, text))) => kernel_line(level, text)?,
        (None, None) => return None,
    };
    Some((user_mode, says))
}

/// The level, the tag and the text of a line such as `[ OK ] TEST: text`.
fn tagged(line: &str) -> Option<(&str, &str, &str)> {
    patterns! {
        TAG = r"\[[ A-Z]{4,5}\] ([A-Z]?TEST|UTEST-[0-9a-f]+): ";
    }
    let found = TAG.find(line.as_bytes())?;
    let (level, tag) = line[found.start() + 1..found.end()].split_once("] ")?;
    Some((level.trim(), tag, &line[found.end()..]))
}

fn kernel_line<'a>(level: &str, text: &'a str) -> Option<Line<'a>> {
    if text.starts_with("=== Running ") {
        return Some(Line::Start);
    } else if let Some(rest) = text.strip_prefix("--- [") {
        return Some(Line::Category(rest.split_once(']')?.0));
    }
    let (suite, message) = text.split_once(" :: ")?;
    let bucket = match level {
        "FAIL" if message.starts_with("[LEAK]") => Bucket::Leaked,
        "FAIL" if suite.starts_with("[QLEAK]") => Bucket::QuotaLeaked,
        "FAIL" => Bucket::Failed,
        _ if message.starts_with("SKIP: ") => Bucket::Skipped,
        _ if message.starts_with("[STUB]") => Bucket::Pending,
        "OK" | "INFO" if !message.starts_with("[LEAK-") => Bucket::Passed,
        _ => return None,
    };
    Some(Line::Check {
        suite,
        bucket,
        message,
    })
}

fn launcher_line(text: &str) -> Option<Line<'_>> {
    let (suite, message) = text.split_once(": ").unwrap_or_default();
    let bucket = match message.split(' ').next() {
        Some("PASS") => Bucket::Passed,
        Some("FAIL" | "TIMEOUT" | "ISOLATION") => Bucket::Failed,
        Some("LEAK") => Bucket::Leaked,
        Some("SKIP") => Bucket::Skipped,
        _ if is_tap_failure(text) => return Some(Line::Launcher(text)),
        // A launcher that has nothing to run says so, and prints no summary line.
        _ if text.contains("skipping") || text.contains("disabled") => return None,
        _ => return Some(Line::Launcher(text)),
    };
    Some(Line::Check {
        suite,
        bucket,
        message,
    })
}

/// The launcher can repeat its results as TAP.
fn is_tap_failure(text: &str) -> bool {
    (ktap::FORMAT.is_failure)(text)
}

/// The counts of a summary line.
pub(super) fn parse(line: &str) -> Option<Summary> {
    counts(line).map(|(summary, _)| summary)
}

/// The counts between `===` and `===`, and whether they are said to be of tests. Tests that the
/// total has beyond the other counts have failed.
fn counts(line: &str) -> Option<(Summary, bool)> {
    patterns! {
        FIELD = r"\bof (N)|(N) *(?:tests? +)?([a-z][a-z-]*)|([a-z][a-z-]*) *[:=] *(N)"
            .replace('N', r"\d+(?:,\d{3})*(?:\.\d+)?");
    }
    let (start, _) = line.contains("===").then(|| line.rsplit_once("==="))??;
    let (before, fields) = start.trim_end_matches('=').rsplit_once("===")?;
    let fields = fields.to_ascii_lowercase();
    if !fields.contains("passed") || is_quoted(line, before.len()..line.len()) {
        return None;
    }
    let (mut summary, mut total) = (Summary::default(), 0);
    let (mut counts_passes, mut counts_failures) = (false, false);
    for field in FIELD.captures_iter(fields.as_bytes()) {
        let group = |index| field.get(index).map(|found| &fields[found.range()]);
        let digits = group(1).or(group(2)).or(group(5))?.replace(',', "");
        // A number with a fraction is a time.
        let Some((tests, "")) = number(&digits) else {
            continue;
        };
        let bucket = match group(3).or(group(4)).unwrap_or("total") {
            "passed" => {
                counts_passes = true;
                Bucket::Passed
            }
            "skipped" | "ignored" => Bucket::Skipped,
            "pending" => Bucket::Pending,
            "leaked" => Bucket::Leaked,
            "quota-leaked" => Bucket::QuotaLeaked,
            "total" => {
                total = tests;
                continue;
            }
            "s" | "ms" | "us" | "sec" | "seconds" | "time" | "filtered" | "suite" | "suites"
            | "cpu" | "cpus" => continue,
            // A count that we do not know cannot be taken for good news.
            other => {
                counts_failures |= other == "failed";
                Bucket::Failed
            }
        };
        summary.add(bucket, tests);
    }
    summary.add(Bucket::Failed, total.saturating_sub(summary.total()));
    (counts_passes && counts_failures).then(|| (summary, after(&fields, "test").is_some()))
}

/// The kernel's tests or the user-mode tests, up to their summary line.
#[derive(Default)]
struct SummaryRun {
    user_mode: bool,
    /// Of several lines the last counts, but green never replaces red.
    summary: Option<Summary>,
    started: bool,
    /// Whether this kernel has a launcher of user-mode tests, which has not yet said a word.
    awaits_launcher: bool,
    /// A line in which the launcher says that the run failed. It counts even if no test failed.
    failure_line: Option<String>,
    category: Option<String>,
    /// The suites in the order seen.
    suites: IndexMap<String, Suite>,
    /// The red checks that have an entry.
    named: Summary,
}

struct Suite {
    category: String,
    /// Passed if any check passed, else the status of its first check.
    bucket: Bucket,
    red_checks: u32,
}

impl SummaryRun {
    fn check(&mut self, name: &str, bucket: Bucket, message: &str, out: &mut Reporter) {
        if self.suites.len() == MOST_SUITES {
            self.suites.pop();
        }
        let name = &name[..name.floor_char_boundary(LONGEST_SUITE)];
        let default = if self.user_mode {
            "user-mode"
        } else {
            "kernel"
        };
        let category = self.category.as_deref().unwrap_or(default);
        let suite = self.suites.entry(name.to_owned()).or_insert_with(|| Suite {
            category: category.to_owned(),
            bucket,
            red_checks: 0,
        });
        if bucket == Bucket::Passed {
            suite.bucket = bucket;
            out.discard_log();
        } else if bucket == Bucket::QuotaLeaked && suite.red_checks > 0 {
            // The kernel prints a line for each resource, and counts the category once.
            out.log(message);
        } else if bucket.is_red() {
            suite.red_checks = suite.red_checks.saturating_add(1);
            let name = match suite.red_checks {
                1 => name.to_owned(),
                nth => format!("{name} #{nth}"),
            };
            let mut outcome = Outcome::new(name, category, bucket.into());
            outcome.log = out.log.take();
            outcome.findings.push(finding(message));
            out.blame_for_fault(&mut outcome);
            self.named.add(bucket, 1);
            out.report(outcome);
        }
    }
}

/// A red check's message, which may end in `(file:line)`.
fn finding(message: &str) -> Finding {
    let placed = || {
        let (message, place) = message.strip_suffix(')')?.rsplit_once('(')?;
        let (file, line) = place.rsplit_once(':')?;
        let place = Some(Place {
            file: file.to_owned(),
            line: line.parse().ok()?,
        });
        Some(Finding {
            place,
            ..Finding::problem(message.trim_end())
        })
    };
    placed().unwrap_or_else(|| Finding::problem(message))
}

impl Parser for SummaryRun {
    fn line(&mut self, line: &str, out: &mut Reporter) -> bool {
        let Some((_, says)) = classify(line).filter(|(user_mode, _)| *user_mode == self.user_mode)
        else {
            self.awaits_launcher = self.awaits_launcher && !line.contains("] UTEST");
            return false;
        };
        match says {
            Line::Summary(summary) => {
                self.awaits_launcher = !self.user_mode && line.contains("] TEST: ");
                self.summary = self
                    .summary
                    .filter(|old| old.is_red() && !summary.is_red())
                    .or(Some(summary));
            }
            Line::Launcher(text) => {
                if is_tap_failure(text) {
                    self.failure_line.get_or_insert_with(|| text.to_owned());
                }
                out.log(line);
            }
            // This begins a further run.
            _ if self.summary.is_some() => return false,
            Line::Start if std::mem::replace(&mut self.started, true) => {
                out.rebooted();
                (self.suites, self.named) = Default::default();
            }
            Line::Start => {}
            Line::Category(name) => {
                self.category = Some(name[..name.floor_char_boundary(LONGEST_SUITE)].to_owned())
            }
            Line::Check {
                suite,
                bucket,
                message,
            } => self.check(suite, bucket, message, out),
        }
        true
    }

    fn other_output<'a>(&self, line: &'a str) -> Option<&'a str> {
        (line.contains("UTEST") && matches!(classify(line), Some((true, Line::Launcher(_)))))
            .then_some(line)
    }

    fn awaits_further_run(&self) -> bool {
        self.awaits_launcher
    }

    fn progress(&self) -> Progress {
        self.summary
            .map_or(Progress::Running, |_| Progress::Finished)
    }

    fn shows_each_test(&self) -> bool {
        false
    }

    fn finish(&mut self, ending: Ending, out: &mut Reporter) {
        match (self.summary, self.suites.last()) {
            (None, Some((last, _))) => out.problem(format!(
                "{ending} before the summary line, in or after {last}"
            )),
            (None, None) => out.problem(format!("{ending} before the summary line")),
            (Some(summary), _) if summary.total() == 0 && !self.user_mode => {
                out.problem("the summary line counts no test")
            }
            _ => {}
        }
        let counted = self.summary.unwrap_or_default();
        for (name, suite) in self.suites.drain(..) {
            if suite.red_checks == 0 && self.named.count(suite.bucket) < counted.count(suite.bucket)
            {
                self.named.add(suite.bucket, 1);
                out.report(Outcome::new(name, suite.category, suite.bucket.into()));
            }
        }
        out.report_held();
        let mut unnamed = Summary::default();
        for bucket in BUCKETS {
            unnamed.add(
                bucket,
                counted
                    .count(bucket)
                    .saturating_sub(self.named.count(bucket)),
            );
        }
        if unnamed.is_red() {
            let lines = if out.failure_lines.is_empty() {
                &mut out.log
            } else {
                &mut out.failure_lines
            };
            (out.updates)(Update::UnnamedLog(lines.take()));
        }
        out.report_unnamed(unnamed);
        if let Some(line) = self.failure_line.take().filter(|_| !out.any_red) {
            out.problem(format!("no test failed, but the launcher says: {line}"));
        }
    }
}
