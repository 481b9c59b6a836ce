//! Libtest's JSON events, one to a line, from which editors fill their test views.
//!
//! The fields, their order and the spaces are libtest's own, since some readers match on the text.

use std::collections::HashSet;
use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};

use super::Listed;
use super::results::Counts;
use crate::outcome::{Bucket, FindingKind, Outcome};
use crate::report::text::{headline, located, plain_lines};

/// Turns a run into events.
#[derive(Default)]
pub struct JsonEvents {
    /// Whether a passing test's event has its output too.
    show_output: bool,
    /// Whether each result has its time.
    report_time: bool,
    /// The seed of a shuffled run.
    pub shuffle_seed: Option<u64>,
    has_started: bool,
    running: HashSet<String>,
}

/// Appends one event. Fields that are null are left out.
fn write_event(out: &mut String, kind: &str, fields: &[(&str, Value)]) {
    _ = write!(out, r#"{{ "type": "{kind}""#);
    for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        _ = write!(out, r#", "{key}": {value}"#);
    }
    out.push_str(" }\n");
}

/// The name as libtest spells it, by which an editor finds the function: a keyword has its `r#`.
fn rust_name(name: &str) -> Value {
    const KEYWORDS: &str = "abstract as async await become box break const continue do dyn else \
        enum extern false final fn for gen if impl in let loop macro match mod move mut override \
        priv pub ref return static struct trait true try type typeof unsafe unsized use virtual \
        where while yield";
    let segments = name.split("::").map(|segment| {
        let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword == segment);
        [if is_keyword { "r#" } else { "" }, segment].concat()
    });
    Vec::from_iter(segments).join("::").into()
}

/// The answer to `--list`.
pub fn discovery(tests: &[Listed]) -> String {
    let mut out = String::new();
    write_event(&mut out, "suite", &[("event", json!("discovery"))]);
    for test in tests {
        let fields = [
            ("event", json!("discovered")),
            ("name", rust_name(test.name)),
            ("ignore", json!(test.ignored.is_some())),
            ("ignore_message", json!(test.ignored.unwrap_or_default())),
            ("source_path", json!(test.file)),
            // An image records only the line.
            ("start_line", json!(test.line)),
            ("start_col", json!(1)),
            ("end_line", json!(test.line)),
            ("end_col", json!(1)),
        ];
        write_event(&mut out, "test", &fields);
    }
    let ignored = tests.iter().filter(|test| test.ignored.is_some());
    let fields = [
        ("event", json!("completed")),
        ("tests", json!(tests.len())),
        ("benchmarks", json!(0)),
        ("total", json!(tests.len())),
        ("ignored", json!(ignored.count())),
    ];
    write_event(&mut out, "suite", &fields);
    out
}

impl JsonEvents {
    /// The events of a run with these flags of libtest's.
    pub fn new(show_output: bool, report_time: bool) -> Self {
        Self {
            show_output,
            report_time,
            ..Self::default()
        }
    }

    /// Opens the suite, once.
    pub fn planned(&mut self, out: &mut String, tests: usize) {
        if !std::mem::replace(&mut self.has_started, true) {
            let fields = [
                ("event", json!("started")),
                ("test_count", json!(tests)),
                ("shuffle_seed", json!(self.shuffle_seed)),
            ];
            write_event(out, "suite", &fields);
        }
    }

    /// Says that a test has started, once however often it is tried.
    pub fn running(&mut self, out: &mut String, name: &str) {
        self.planned(out, 0);
        if self.running.insert(name.to_owned()) {
            let fields = [("event", json!("started")), ("name", rust_name(name))];
            write_event(out, "test", &fields);
        }
    }

    /// Gives a test's result.
    pub fn finished(&mut self, out: &mut String, outcome: &Outcome) {
        // A quick test has had no update of its start.
        self.running(out, &outcome.name);
        self.running.remove(&outcome.name);
        let (is_red, word) = (outcome.status.is_red(), result_word(outcome));
        let is_ignored = word == "ignored";
        let output = (is_red || self.show_output).then(|| output_of(outcome));
        // rust-analyzer drops a failure that has no `stdout`.
        let output = output.filter(|text| is_red || !text.is_empty());
        let time = (self.report_time && !is_ignored).then_some(outcome.time.as_secs_f64());
        let reason = is_ignored.then(|| headline(outcome));
        let fields = [
            ("name", rust_name(&outcome.name)),
            ("event", json!(word)),
            ("exec_time", json!(time)),
            ("stdout", json!(output)),
            ("message", json!(reason.filter(|text| !text.is_empty()))),
        ];
        write_event(out, "test", &fields);
    }

    /// Closes the suite.
    pub fn summary(&mut self, out: &mut String, counts: Counts, elapsed: Duration) {
        self.planned(out, 0);
        let fields = [
            (
                "event",
                json!(if counts.failed == 0 { "ok" } else { "failed" }),
            ),
            ("passed", json!(counts.passed)),
            ("failed", json!(counts.failed)),
            ("ignored", json!(counts.ignored)),
            ("measured", json!(0)),
            ("filtered_out", json!(counts.filtered_out)),
            ("exec_time", json!(elapsed.as_secs_f64())),
        ];
        write_event(out, "suite", &fields);
    }
}

/// Libtest's word for how a test ended.
pub fn result_word(outcome: &Outcome) -> &'static str {
    match outcome.status.bucket() {
        Bucket::Passed => "ok",
        Bucket::Skipped | Bucket::Pending => "ignored",
        Bucket::Failed | Bucket::Leaked | Bucket::QuotaLeaked => "failed",
    }
}

/// What the test printed, then what was found, then the command that runs it again.
fn output_of(outcome: &Outcome) -> String {
    let findings = outcome.findings.iter();
    let findings = findings.filter(|finding| finding.kind != FindingKind::Reason);
    let rerun = outcome
        .rerun
        .iter()
        .map(|command| format!("rerun: {command}").into());
    let mut text = String::new();
    for part in [outcome.log.as_str().into()]
        .into_iter()
        .chain(findings.map(located))
        .chain(rerun)
    {
        plain_lines(&part).for_each(|line| text.extend([&line, "\n"]));
    }
    text
}
