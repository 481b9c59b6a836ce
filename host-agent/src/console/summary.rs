//! The summary line, as our kernels and their C forerunners print it.

use super::lines::number;
use super::transcript::{Dialect, Ending, Standing, Transcript};
use crate::outcome::{Bucket, Summary, Update};

/// The counts of a summary line. Tests that it owns to but does not account for count as failed.
pub(super) fn parse(line: &str) -> Option<Summary> {
    let (fields, _) = line.rsplit_once("===")?;
    let (_, fields) = fields.trim_end_matches('=').rsplit_once("===")?;
    let mut fields = fields
        .split([',', '(', ')'])
        .map(str::trim)
        .filter(|field| !field.is_empty());
    let (passed, words) = number(fields.next()?)?;
    if !matches!(words, " tests passed" | " test passed") {
        return None;
    }
    let (mut summary, mut total, mut counts_failures) = (Summary::default(), 0, false);
    summary.add(Bucket::Passed, passed);
    for field in fields {
        if let Some((of, _)) = field.strip_prefix("of ").and_then(number) {
            total = of;
            continue;
        }
        let Some((tests, word)) = number(field) else {
            continue;
        };
        let bucket = match word.trim().to_ascii_lowercase().as_str() {
            "skipped" => Bucket::Skipped,
            "pending" => Bucket::Pending,
            "leaked" => Bucket::Leaked,
            "quota-leaked" => Bucket::QuotaLeaked,
            time if time.starts_with('.') || matches!(time, "s" | "ms") => continue,
            // A count that we do not know cannot be taken for good news.
            other => {
                counts_failures |= other == "failed";
                Bucket::Failed
            }
        };
        summary.add(bucket, tests);
    }
    summary.add(Bucket::Failed, total.saturating_sub(summary.total()));
    counts_failures.then_some(summary)
}

/// A console whose only result is its summary line. The last counts, but green never replaces red.
pub(super) struct SummaryLine(Summary);

impl SummaryLine {
    pub fn begun_by(line: &str) -> Option<Self> {
        line.contains(" passed").then(|| parse(line).map(Self))?
    }
}

impl Dialect for SummaryLine {
    fn line(&mut self, line: &str, _: &mut Transcript) -> bool {
        let Some(Self(summary)) = Self::begun_by(line) else {
            return false;
        };
        if summary.is_red() || !self.0.is_red() {
            self.0 = summary;
        }
        true
    }

    fn standing(&self) -> Standing {
        Standing::Closed
    }

    fn finish(&mut self, _: Ending, out: &mut Transcript) {
        if self.0.total() == 0 {
            out.problem("the summary line counts no test");
        }
        if self.0.is_red() {
            let record = &mut out.record;
            let telling = if record.alarms.is_empty() {
                &mut record.log
            } else {
                &mut record.alarms
            };
            (out.updates)(Update::UnnamedLog(telling.take()));
        }
        out.report_unnamed(self.0);
    }
}
