//! What a kharness kernel prints when it runs standalone, with no agent attached.
//!
//! Only the runner's own lines start in the first column. A test's findings and output are indented.

use kharness_protocol::registry::Description;

use super::summary;
use crate::console::ending::Ending;
use crate::console::formats::{Format, Parser, Progress};
use crate::console::lines::{after, number, without_prefix, without_timestamp};
use crate::console::reporter::Reporter;
use crate::outcome::{Bucket, Finding, FindingKind, Outcome, Place, RUN, Status, Summary};
use crate::plain_text::GUTTER;

pub(super) const FORMAT: Format = Format {
    begun_by: |line, _| Some(Box::new(Standalone::begun_by(line)?)),
    keywords: "kharness: running|... failed|leaked",
    is_failure: |line| {
        let result = after(line, "test ").and_then(|rest| rest.split_once(" ..."));
        let is_red = |text| {
            WORDS
                .iter()
                .any(|(word, bucket)| *word == text && bucket.is_red())
        };
        result.is_some_and(|(name, word)| !name.contains(' ') && is_red(word))
    },
};

const PLAN: &str = "kharness: running ";
/// What stands before each line of a finding.
const NOTE: &str = "    ";
const MOST_NOTES: usize = 64 * 1024;
const WORDS: [(&str, Bucket); 6] = [
    (" ok", Bucket::Passed),
    (" FAILED", Bucket::Failed),
    (" skipped", Bucket::Skipped),
    (" [STUB]", Bucket::Pending),
    (" LEAKED", Bucket::Leaked),
    (" QUOTA-LEAKED", Bucket::QuotaLeaked),
];

#[derive(Default)]
pub(super) struct Standalone {
    /// How many words stand before each line, as they did before the plan.
    prefix_words: usize,
    /// The plan, and one more for each fault that belongs to no test.
    due: u32,
    began: bool,
    running: Option<String>,
    /// The kernel's own output ran into a line that may have been the running test's result.
    perhaps_ended: bool,
    notes: Vec<Finding>,
    note_bytes: usize,
    named: Summary,
    summary: Option<Summary>,
}

impl Standalone {
    pub fn begun_by(line: &str) -> Option<Self> {
        let (before, rest) = line
            .ends_with(" tests")
            .then(|| without_timestamp(line).rsplit_once(PLAN))??;
        let (due, " tests") = number(rest)? else {
            return None;
        };
        let words = before.split_ascii_whitespace().count();
        let prefix_words = if before.ends_with([' ', '\t']) {
            words
        } else {
            0
        };
        Some(Self {
            prefix_words,
            due,
            ..Self::default()
        })
    }

    fn note(&mut self, text: &str) {
        self.note_bytes += text.len() + size_of::<Finding>();
        if self.note_bytes > MOST_NOTES {
            return;
        }
        let placed = text.split_once(": ").and_then(|(place, message)| {
            let (file, line) = place
                .rsplit_once(':')
                .filter(|(file, _)| !file.starts_with(' '))?;
            Some((
                Place {
                    file: file.to_owned(),
                    line: line.parse().ok()?,
                },
                message,
            ))
        });
        match (placed, self.notes.last_mut()) {
            (Some((place, message)), _) => self.notes.push(Finding {
                place: Some(place),
                ..Finding::problem(message)
            }),
            (None, Some(last)) => last.message.extend(["\n", text]),
            (None, None) => self.notes.push(Finding::problem(text)),
        }
    }

    fn take_notes(&mut self) -> Vec<Finding> {
        self.note_bytes = 0;
        std::mem::take(&mut self.notes)
    }

    fn end_test(&mut self, name: &str, bucket: Bucket, out: &mut Reporter) {
        self.running = None;
        self.due = self.due.saturating_add((name == RUN).into());
        self.named.add(bucket, 1);
        let mut outcome = Outcome::new(name, category_of(name), bucket.into());
        outcome.findings = self.take_notes();
        let log = out.log.take();
        outcome.log = log
            .lines()
            .flat_map(|line| [line.strip_prefix(GUTTER).unwrap_or(line), "\n"])
            .collect();
        for finding in &mut outcome.findings {
            match bucket {
                Bucket::Passed => finding.kind = FindingKind::Remark,
                Bucket::Skipped | Bucket::Pending => finding.kind = FindingKind::Reason,
                Bucket::Failed if finding.message.starts_with("panicked: ") => {
                    outcome.status = Status::Panicked
                }
                _ => {}
            }
        }
        out.blame_for_fault(&mut outcome);
        out.report(outcome);
    }

    /// Reads a line that starts in the first column.
    fn runner_line(&mut self, line: &str, out: &mut Reporter) -> bool {
        let bucket_of = |text: &str| {
            WORDS
                .iter()
                .find(|(word, _)| *word == text)
                .map(|word| word.1)
        };
        if let Some((name, rest)) = line
            .strip_prefix("test ")
            .and_then(|line| line.split_once(" ..."))
        {
            if self.running.as_deref() != Some(name) && name != RUN {
                // A result that other output swallowed is still in the summary line's count.
                self.take_notes();
                out.discard_log();
            }
            if let Some(bucket) = bucket_of(rest) {
                self.end_test(name, bucket, out);
            } else {
                self.running = Some(name.to_owned());
                out.running(name.to_owned());
                if !rest.is_empty() {
                    out.log(rest);
                }
            }
        } else if let Some(bucket) = bucket_of(line)
            && let Some(name) = self.running.take()
        {
            self.end_test(&name, bucket, out);
        } else if line.starts_with("===")
            && (self.running.is_none() || self.perhaps_ended)
            && let Some(summary) = summary::parse(line)
        {
            self.running = None;
            self.summary = self.summary.filter(Summary::is_red).or(Some(summary));
        } else {
            return false;
        }
        true
    }
}

/// The default category. Text does not carry the one that a test chose.
fn category_of(name: &str) -> String {
    let modules = name.rsplit_once("::").map_or(name, |(modules, _)| modules);
    // The text lacks the crate's name, so the first module stands in for it.
    let first = modules.split("::").next().unwrap_or_default();
    let path = format!("{first}::{modules}");
    Description::parse(&path).category().to_owned()
}

impl Parser for Standalone {
    fn line(&mut self, line: &str, out: &mut Reporter) -> bool {
        if self.began
            && self.summary.is_none()
            && let Some(again) = Self::begun_by(line)
            && (out.options.expect_reboot || self.running.is_none())
            && !without_timestamp(line).starts_with(NOTE)
        {
            out.rebooted();
            if out.options.expect_reboot {
                *self = again;
            }
        }
        if !std::mem::replace(&mut self.began, true) {
            out.discard_log();
            return true;
        }
        let bare = without_timestamp(line);
        // What looked like a prefix may have been the end of the firmware's last line.
        if bare.starts_with("test ") || bare.starts_with("===") {
            self.prefix_words = 0;
        }
        let bare = without_prefix(bare, self.prefix_words).unwrap_or(bare);
        let taken = match bare.strip_prefix(NOTE) {
            Some(note) if self.summary.is_none() => {
                self.note(note);
                true
            }
            _ => self.runner_line(bare, out),
        };
        self.perhaps_ended = WORDS.iter().any(|(word, _)| bare.ends_with(word));
        taken
    }

    fn progress(&self) -> Progress {
        if self.summary.is_some() && self.running.is_none() {
            Progress::Finished
        } else {
            Progress::Running
        }
    }

    fn finish(&mut self, ending: Ending, out: &mut Reporter) {
        let blamed = self.running.is_some();
        if let Some(name) = self.running.take() {
            let category = category_of(&name);
            let mut outcome = out.cut_short(name, category, ending);
            outcome.findings.extend(self.take_notes());
            self.named.add(Bucket::Failed, 1);
            out.report(outcome);
        }
        let Some(summary) = self.summary else {
            if !blamed {
                out.problem(format!("{ending} before the summary line"));
            }
            return out.report_missing(self.due.saturating_sub(self.named.total()));
        };
        let (mut unnamed, mut agrees) = (Summary::default(), summary.total() == self.due);
        for (_, bucket) in WORDS {
            let rest = summary.count(bucket).checked_sub(self.named.count(bucket));
            agrees &= rest.is_some();
            unnamed.add(bucket, rest.unwrap_or(0));
        }
        if agrees {
            out.report_unnamed(unnamed);
        } else {
            out.problem("the summary line does not agree with the plan and the results before it");
        }
    }
}
