//! The JUnit XML report: a `testsuite` for each category, and a `testcase` for each test.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Seek, Write};
use std::ops::Range;
use std::time::Duration;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesEnd, BytesStart, BytesText, Event};

use super::text::{headline, located, plain_lines};
use crate::outcome::{Outcome, Status};
use crate::plain_text::plain;

/// Where each category's cases lie in the spool. Categories may arrive mixed.
#[derive(Default)]
pub(super) struct Suites {
    by_name: HashMap<Box<str>, Suite>,
    total: Totals,
    spooled: u64,
    case: Vec<u8>,
}

#[derive(Default)]
struct Suite {
    totals: Totals,
    spans: Vec<Range<u64>>,
}

#[derive(Default)]
struct Totals {
    tests: u32,
    failures: u32,
    errors: u32,
    skipped: u32,
    time: Duration,
}

/// The child of `testcase` that tells a status.
fn element_for(status: Status) -> Option<&'static str> {
    match status {
        Status::Passed => None,
        Status::Flaky => Some("flakyFailure"),
        Status::Failed | Status::Panicked | Status::Leaked | Status::QuotaLeaked => Some("failure"),
        Status::Crashed | Status::TimedOut | Status::NotRun => Some("error"),
        Status::Pending | Status::Skipped => Some("skipped"),
    }
}

impl Totals {
    fn add(&mut self, outcome: &Outcome) {
        let element = element_for(outcome.status);
        self.tests += 1;
        self.failures += u32::from(element == Some("failure"));
        self.errors += u32::from(element == Some("error"));
        self.skipped += u32::from(element == Some("skipped"));
        self.time = self.time.saturating_add(outcome.time);
    }

    fn tag(&self, element: &'static str, name: &str, time: Duration) -> BytesStart<'static> {
        BytesStart::new(element).with_attributes([
            ("name", &*plain(name)),
            ("tests", &self.tests.to_string()),
            ("failures", &self.failures.to_string()),
            ("errors", &self.errors.to_string()),
            ("time", &format!("{:.3}", time.as_secs_f64())),
        ])
    }
}

impl Suites {
    pub fn write_case(&mut self, spool: &mut impl Write, outcome: &Outcome) -> io::Result<()> {
        self.case.clear();
        write_case(&mut self.case, outcome)?;
        let span = self.spooled..self.spooled + self.case.len() as u64;
        self.spooled = span.end;
        let suite = self
            .by_name
            .entry(outcome.category.as_str().into())
            .or_default();
        match suite.spans.last_mut() {
            Some(last) if last.end == span.start => last.end = span.end,
            Some(_) => suite.spans.push(span),
            None => suite.spans = vec![span],
        }
        suite.totals.add(outcome);
        self.total.add(outcome);
        spool.write_all(&self.case)
    }

    pub fn write_report(
        &self,
        out: &mut dyn Write,
        spool: &mut (impl Read + Seek),
        elapsed: Duration,
    ) -> io::Result<()> {
        let mut suites: Vec<_> = self.by_name.iter().collect();
        suites.sort_unstable_by_key(|(_, suite)| suite.spans[0].start);
        let (mut spool, mut position) = (BufReader::new(spool), 0);
        let mut xml = Writer::new_with_indent(out, ' ', 2);
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        xml.write_event(Event::Start(self.total.tag(
            "testsuites",
            "kharness",
            elapsed,
        )))?;
        for (name, Suite { totals, spans }) in suites {
            let mut tag = totals.tag("testsuite", name, totals.time);
            tag.push_attribute(("skipped", totals.skipped.to_string().as_str()));
            xml.write_event(Event::Start(tag))?;
            for span in spans {
                spool.seek_relative(span.start as i64 - position as i64)?;
                io::copy(
                    &mut spool.by_ref().take(span.end - span.start),
                    xml.get_mut(),
                )?;
                position = span.end;
            }
            xml.write_event(Event::End(BytesEnd::new("testsuite")))?;
        }
        xml.write_event(Event::End(BytesEnd::new("testsuites")))?;
        xml.get_mut().write_all(b"\n")
    }
}

fn write_case(out: &mut Vec<u8>, outcome: &Outcome) -> io::Result<()> {
    out.extend_from_slice(b"\n    ");
    let mut xml = Writer::new(out);
    let mut case = BytesStart::new("testcase").with_attributes([
        ("name", &*plain(&outcome.name)),
        ("classname", &plain(&outcome.category)),
        ("time", &format!("{:.6}", outcome.time.as_secs_f64())),
    ]);
    let mut found_at = outcome.findings.iter().filter_map(|f| f.place.as_ref());
    if let Some(place) = outcome.place.as_ref().or_else(|| found_at.next()) {
        case.push_attribute(("file", &*plain(&place.file)));
        case.push_attribute(("line", place.line.to_string().as_str()));
    }
    let element = element_for(outcome.status);
    if element.is_none() && outcome.findings.is_empty() && outcome.log.is_empty() {
        return xml.write_event(Event::Empty(case));
    }
    xml.write_event(Event::Start(case))?;
    let mut details = String::new();
    for finding in &outcome.findings {
        append_plain(&mut details, &located(finding));
    }
    if let Some(rerun) = &outcome.rerun {
        append_plain(&mut details, &format!("rerun: {rerun}"));
    }
    if let Some(element) = element {
        let word = outcome.status.word();
        let message = match (outcome.status, headline(outcome)) {
            (_, headline) if headline.is_empty() => word.into(),
            (Status::Pending, headline) => format!("{word}: {headline}").into(),
            (_, headline) => headline,
        };
        xml.create_element(element)
            .with_attributes([("type", word), ("message", &plain(&message))])
            .write_text_content(BytesText::new(&std::mem::take(&mut details)))?;
    }
    // The remarks of a passed test have no element of their own, so they lead its output.
    append_plain(&mut details, &outcome.log);
    if !details.is_empty() {
        xml.create_element("system-out")
            .write_text_content(BytesText::new(&details))?;
    }
    xml.write_event(Event::End(BytesEnd::new("testcase")))
}

fn append_plain(out: &mut String, text: &str) {
    plain_lines(text).for_each(|line| out.extend([&line, "\n"]));
}
