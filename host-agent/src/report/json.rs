//! The JSON report. Within one `format`, fields are added but never renamed or removed.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::verdict::Entry;
use crate::outcome::{Bucket, Finding, Place, Status, Summary};

/// The version of the report's layout.
pub const FORMAT: u32 = 1;

/// A whole report, as the tests read it back.
#[cfg(test)]
#[expect(dead_code, reason = "a report that lacks a field must fail to parse")]
#[derive(Debug, Deserialize)]
pub struct Document {
    /// [`FORMAT`] at the time of writing.
    pub format: u32,
    /// `passed` or `failed`.
    pub verdict: String,
    /// How long the run took.
    pub seconds: f64,
    /// The numbers of the summary line.
    pub summary: Counts,
    /// The entries, in the order in which they ended.
    pub tests: Vec<Test<'static>>,
}

/// The numbers of the summary line.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub passed: u32,
    pub failed: u32,
    pub skipped: u32,
    pub pending: u32,
    pub leaked: u32,
    pub quota_leaked: u32,
}

/// One entry.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Test<'a> {
    /// The test's full name.
    pub name: Cow<'a, str>,
    /// Its category or suite.
    pub category: Cow<'a, str>,
    /// How it ended.
    pub status: Status,
    /// How long it took.
    pub seconds: f64,
    /// How many tests the entry stands for, if they have no names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// Where it is defined.
    pub place: Option<Cow<'a, Place>>,
    /// What is known about it.
    pub findings: Cow<'a, [Finding]>,
    /// What the console showed while it ran.
    pub log: Cow<'a, str>,
    /// The shell command that runs it again.
    pub rerun: Option<Cow<'a, str>>,
}

pub(super) fn write_test(out: &mut impl Write, number: u64, entry: &Entry) -> io::Result<()> {
    let outcome = &entry.outcome;
    let test = Test {
        name: outcome.name.as_str().into(),
        category: outcome.category.as_str().into(),
        status: outcome.status,
        seconds: outcome.time.as_secs_f64(),
        count: entry.unnamed,
        place: outcome.place.as_ref().map(Cow::Borrowed),
        findings: outcome.findings.as_slice().into(),
        log: outcome.log.as_str().into(),
        rerun: outcome.rerun.as_deref().map(Cow::Borrowed),
    };
    out.write_all(if number == 1 { b"\n  " } else { b",\n  " })?;
    Ok(serde_json::to_writer(out, &test)?)
}

pub(super) fn write_report(
    out: &mut dyn Write,
    tests: &mut impl Read,
    summary: Summary,
    elapsed: Duration,
) -> io::Result<()> {
    let verdict = if summary.is_red() { "failed" } else { "passed" };
    let seconds = elapsed.as_secs_f64();
    let counts = serde_json::to_string(&Counts {
        passed: summary.count(Bucket::Passed),
        failed: summary.count(Bucket::Failed),
        skipped: summary.count(Bucket::Skipped),
        pending: summary.count(Bucket::Pending),
        leaked: summary.count(Bucket::Leaked),
        quota_leaked: summary.count(Bucket::QuotaLeaked),
    })?;
    writeln!(
        out,
        r#"{{"format":{FORMAT},"verdict":"{verdict}","seconds":{seconds:.6},"#
    )?;
    write!(out, " \"summary\":{counts},\n \"tests\":[")?;
    io::copy(tests, out)?;
    out.write_all(b"\n]}\n")
}
