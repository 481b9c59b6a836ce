//! The list of failed and flaky tests that is printed at the end of a run.

use std::fmt::Write;
use std::path::PathBuf;

use super::terminal::write_title;
use crate::outcome::{Outcome, Status};
use crate::plain_text::GUTTER;
use crate::report::github;
use crate::report::text::{headline, inline, located, quote};
use crate::report::verdict::count_of;

/// Past this many bytes, failures are repeated without their logs, and past twice it only counted.
const MAX_BYTES: usize = 2 << 20;
/// How many tests that did not run are named. A long list would hide the failure that caused it.
pub(super) const NAMED_NOT_RUN: u64 = 5;
/// GitHub shows no more for one job.
const MOST_ANNOTATIONS: usize = 50;

#[derive(Default)]
pub(super) struct FailureSummary {
    failures: String,
    left_out: u64,
    not_run: String,
    pub not_run_count: u64,
    flaky_count: u64,
    /// `Some` if annotations are wanted.
    pub annotations: Option<Vec<String>>,
}

impl FailureSummary {
    /// Notes a red or flaky test.
    pub fn add(&mut self, outcome: &Outcome, colour: bool) {
        if outcome.status == Status::NotRun {
            self.not_run_count += 1;
            if self.not_run_count <= NAMED_NOT_RUN {
                write_title(&mut self.not_run, outcome, colour);
                self.not_run.push('\n');
                quote(&mut self.not_run, GUTTER, &headline(outcome));
            }
            if self.not_run_count == 1 {
                self.annotate(outcome);
            }
            return;
        }
        self.flaky_count += u64::from(outcome.status == Status::Flaky);
        self.annotate(outcome);
        let spent = if outcome.is_run_entry() {
            0
        } else {
            self.failures.len()
        };
        if spent > 2 * MAX_BYTES {
            self.left_out += 1;
            return;
        }
        let out = &mut self.failures;
        write_title(out, outcome, colour);
        if let Some(place) = &outcome.place {
            out.extend([" (", &inline(&place.to_string()), ")"]);
        }
        out.push('\n');
        for finding in &outcome.findings {
            quote(out, GUTTER, &located(finding));
        }
        if !outcome.log.trim().is_empty() {
            if spent > MAX_BYTES {
                let _ = writeln!(out, "  log: [... {} bytes cut ...]", outcome.log.len());
            } else {
                out.push_str("  log:\n");
                quote(out, GUTTER, &outcome.log);
            }
        }
        if let Some(rerun) = &outcome.rerun {
            out.extend(["  rerun: ", &inline(rerun), "\n"]);
        }
        out.push('\n');
    }

    fn annotate(&mut self, outcome: &Outcome) {
        if let Some(annotations) = &mut self.annotations
            && annotations.len() < MOST_ANNOTATIONS
        {
            let repository = std::env::var_os("GITHUB_WORKSPACE").map(PathBuf::from);
            annotations.push(github::annotation(outcome, repository.as_deref()));
        }
    }

    /// Appends the summary. The failures come after the tests that did not run, to stay in view.
    pub fn write(&self, out: &mut String, after_other_lines: bool) {
        if self.failures.is_empty() && self.not_run.is_empty() {
            return;
        }
        if after_other_lines {
            out.push_str("\nWhat went wrong:\n\n");
        }
        out.push_str(&self.not_run);
        if self.not_run_count > NAMED_NOT_RUN {
            let _ = writeln!(
                out,
                "... in all, {} did not run",
                count_of(self.not_run_count)
            );
        }
        if self.not_run_count > 0 {
            out.push('\n');
        }
        out.push_str(&self.failures);
        if self.left_out > 0 {
            let more = self.left_out;
            let _ = writeln!(out, "... and {more} more; --json or --junit lists them all");
        }
        if self.flaky_count > 0 {
            let flaky = count_of(self.flaky_count);
            let _ = writeln!(out, "Flaky: {flaky} passed only on a retry");
        }
        out.extend(self.annotations.iter().flatten().map(String::as_str));
    }
}
