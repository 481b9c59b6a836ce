//! KTAP and TAP, nested, as KUnit and kselftest print them.
//!
//! A result with subtests is a *parent*, and one without is a test. A parent gets an entry of its
//! own only for a failure that none of its tests shows.

mod syntax;
mod tree;
mod yaml;

use crate::console::crash_patterns::fatal_line;
use crate::console::ending::Ending;
use crate::console::formats::{Format, Parser, Progress};
use crate::console::lines::{without_prefix, without_timestamp};
use crate::console::reporter::Reporter;
use crate::outcome::{Finding, FindingKind, Outcome, Status};
use syntax::{Line, Meaning, Says};
use tree::{Level, Tree};
use yaml::Yaml;

pub(super) const FORMAT: Format = Format {
    begun_by: |line, may_be_noise| Some(Box::new(Ktap::begun_by(line, may_be_noise)?)),
    keywords: "tap version|1..|# subtest|ok |ok\t|not ok|bail out!",
    is_failure: syntax::is_failure,
};

#[derive(Default)]
pub(super) struct Ktap {
    tree: Tree,
    /// How many words stand before each line, as they did before the first.
    prefix_words: usize,
    /// KTAP is stricter than TAP about what a result is, and needs no plan.
    ktap: bool,
    /// Whether more was seen than noise could be.
    certain: bool,
    numbered: bool,
    bailed_out: bool,
    /// Whether kselftest's runner has started a program, whose output it puts behind `# `.
    in_program: bool,
    /// A line in that output which shows a failure but is no result, such as `Bail out!`.
    program_failure: Option<String>,
    /// The name that TAP 14 gives ahead of a test.
    announced: Option<String>,
    yaml: Yaml,
    /// A line that shows a failure though it is no result. It counts even if no test failed.
    failure_line: Option<String>,
    /// How many planned results a reboot has cut off, which the next boot must make up for.
    cut_off: u32,
}

impl Ktap {
    /// A decoder for the output that `line` begins. With `may_be_noise`, no version line is needed.
    pub fn begun_by(line: &str, may_be_noise: bool) -> Option<Self> {
        let bare = without_timestamp(line);
        let begins = match syntax::read(line, 0) {
            Some(Line { hashes: 1.., .. }) => false,
            Some(Line {
                says: Says::Version { .. },
                ..
            }) => true,
            Some(Line {
                says:
                    Says::Plan(..)
                    | Says::Subtest(_)
                    | Says::Result {
                        number: Some(1), ..
                    },
                ..
            }) => may_be_noise,
            _ if bare.contains("TAP version ") => {
                let (before, _) = bare.rsplit_once("TAP version ")?;
                let before = before.strip_suffix('K').unwrap_or(before);
                let Says::Version { ktap } = syntax::says(&bare[before.len()..])? else {
                    return None;
                };
                return Self::behind(bare, before, ktap);
            }
            _ => false,
        };
        begins.then(Self::default)
    }

    /// A decoder for a version line that stands behind the text `before`.
    fn behind(line: &str, before: &str, ktap: bool) -> Option<Self> {
        let fits = |&words: &usize| syntax::read(line, words).is_some();
        let mut decoder = Self {
            ktap,
            certain: true,
            ..Self::default()
        };
        match (1..=before.split_ascii_whitespace().count().min(16)).find(fits) {
            Some(words) => decoder.prefix_words = words,
            // It is glued to the end of something else, and the next lines will stand alone.
            None => decoder.tree.open(Level::at(0, 0)),
        }
        Some(decoder)
    }

    /// Whether `line` is part of the YAML block of the last result.
    fn is_yaml(&mut self, line: &str) -> bool {
        self.yaml.after_result.is_some() && {
            let line = without_timestamp(line);
            (self.yaml).takes(without_prefix(line, self.prefix_words).unwrap_or(line))
        }
    }

    /// Whether `line` is the first of a run, though this one has not ended.
    fn begins_again(&self, line: &Line) -> bool {
        let has_plan = self.tree.root().is_some_and(|root| root.plan.is_some());
        let is_first = match line.says {
            Says::Version { .. } => true,
            Says::Plan(..) => has_plan && self.announced.is_none(),
            _ => false,
        };
        is_first && line.column == 0 && self.progress() == Progress::Running
    }

    /// Opens a level for a version line, a subtest's name or a plan, unless it heads the last one.
    fn heading(&mut self, line: &Line, out: &mut Reporter) -> bool {
        self.tree.abandon_deeper_than(line.column, out);
        self.yaml.after_result = None;
        // A kselftest script may run several programs, each with a plan of its own.
        if let Some(top) = self.tree.top()
            && (top.hashes > 0 && top.column == line.column && top.is_complete())
        {
            (top.plan, top.results) = (None, 0);
        }
        let is_plan = matches!(line.says, Says::Plan(..));
        let indented = self.tree.top().is_some_and(|top| line.column > top.column);
        if self.tree.is_complete() && !(is_plan && indented) {
            self.end_document(Ending::MovedOn, out);
        }
        let is_root = self.tree.depth() == 1;
        let nests = match (self.tree.top(), &line.says) {
            (None, Says::Version { .. } | Says::Plan(..)) => true,
            (None, _) => {
                self.tree.open(Level::at(0, 0));
                line.column > 0
            }
            (Some(_), _) if indented => true,
            (Some(top), Says::Plan(..)) if top.plan.is_none() => {
                self.announced.is_some() && top.results == 0 && self.ktap
            }
            (Some(_), Says::Plan(..)) if self.announced.is_none() => return false,
            (Some(_), Says::Subtest(_)) => false,
            (Some(top), Says::Version { .. }) if top.plan.is_none() => {
                let anew = is_root && top.results > 0;
                if anew {
                    self.end_document(Ending::MovedOn, out);
                }
                anew
            }
            _ => true,
        };
        if nests {
            let name = self.announced.take();
            self.tree.open(Level {
                name,
                ..Level::at(line.column, line.hashes)
            });
        }
        let is_root = self.tree.depth() == 1;
        let Some(top) = self.tree.top() else {
            return false;
        };
        match line.says {
            Says::Subtest(name)
                if !is_root && top.name.is_none() && top.plan.is_none() && top.results == 0 =>
            {
                top.name = Some(name.to_owned());
            }
            Says::Subtest(name) => self.announced = Some(name.to_owned()),
            Says::Plan(tests, comment) => {
                // A bare `1..0` with no version line before it may be noise.
                let skip = syntax::skip_reason(comment, self.ktap)
                    .filter(|_| tests == 0 && (self.certain || comment.is_some()));
                self.certain |= top.results > 0 || skip.is_some();
                (top.plan, top.skipped) = (Some(tests), skip.map(str::to_owned));
            }
            Says::Version { ktap } => {
                self.certain = true;
                if is_root {
                    self.ktap = ktap;
                    out.discard_log();
                }
            }
            _ => {}
        }
        true
    }

    fn result(&mut self, line: &Line, number: Option<u32>, meaning: Meaning, out: &mut Reporter) {
        let Meaning {
            name,
            mut status,
            comment,
        } = meaning;
        let mut finding = (!comment.is_empty()).then(|| comment.to_owned());
        if line.hashes == 0 {
            self.in_program = false;
            if let Some(reason) = self
                .program_failure
                .take()
                .filter(|_| status == Status::Passed)
            {
                (status, finding) = (Status::Failed, Some(reason));
            }
        }
        let announced = self.announced.take();
        let children = self
            .tree
            .arrive_at(line.column, line.hashes, &name, announced, out);
        // So may programs that print no plan, and each counts from 1.
        if let Some(top) = self
            .tree
            .top()
            .filter(|top| top.hashes > 0 && top.plan.is_none() && number == Some(1))
        {
            top.results = 0;
        }
        let place = self.tree.count_result(number, !self.ktap, out);
        let name = match &children {
            _ if !name.is_empty() => name,
            Some(Level {
                name: Some(name), ..
            }) => name.clone(),
            _ => format!("#{place}"),
        };
        if let Some(mut children) = children {
            let (empty, skipped) = (children.results == 0, children.skipped.take());
            let quoted = children.hashes > line.hashes;
            let red = self.tree.close(children, &name, status, out);
            match (status, skipped) {
                (status, _) if status.is_red() && !red => {}
                // This parent gets no entry, so a fault after its last test has to fail the run.
                _ if red || !empty => return out.blame_run_for_fault(),
                (Status::Passed, Some(reason)) => {
                    (status, finding) = (Status::Skipped, Some(reason))
                }
                (Status::Passed, None) if !quoted => {
                    (status, finding) = (
                        Status::Failed,
                        Some("it announced subtests, and none ran".into()),
                    );
                }
                _ => {}
            }
        }
        let mut outcome = out.outcome(name, String::new(), status);
        explain(&mut outcome, finding);
        self.tree.keep(outcome);
    }

    fn end_document(&mut self, ending: Ending, out: &mut Reporter) {
        let planless = self.tree.root().is_some_and(|root| root.plan.is_none());
        let had_results =
            self.tree.root().is_some_and(|root| root.results > 0) || self.tree.depth() > 1;
        let was_ended = matches!(ending, Ending::TimedOut(_) | Ending::Dismissed);
        let at_rest = self.progress() == Progress::MayContinue;
        let results = self.tree.root().map_or(0, |root| root.results);
        self.tree.finish(self.announced.take(), ending, out);
        let failure_line = self.failure_line.take().or(self.yaml.take_failure());
        if let Some(line) = failure_line.filter(|_| !out.any_red) {
            out.problem(format!("no test failed, but the console says: {line}"));
        }
        let cut_off = std::mem::take(&mut self.cut_off);
        if results < cut_off && !out.any_red {
            out.problem(format!(
                "the reboot cut off {cut_off} planned results, and the last boot has only {results}"
            ));
        }
        if planless && at_rest && was_ended {
            out.problem(format!(
                "{ending}, and no plan says how many tests there are"
            ));
        } else if planless && !had_results && !out.any_red {
            out.problem(format!("{ending} before any result"));
        } else if planless && !self.ktap && !out.any_red {
            out.problem(format!(
                "{ending} without a plan (1..N), so tests may be missing"
            ));
        }
    }
}

/// Adds what a result line said after the name, and tells a crash from a failed check.
fn explain(outcome: &mut Outcome, comment: Option<String>) {
    let kind = match outcome.status {
        Status::Skipped | Status::Pending => FindingKind::Reason,
        Status::Passed => FindingKind::Remark,
        _ => FindingKind::Problem,
    };
    outcome
        .findings
        .extend(comment.map(|comment| Finding::new(kind, comment)));
    if outcome.status == Status::Failed
        && outcome.findings.is_empty()
        && let Some(fatal) = fatal_line(&outcome.log)
    {
        outcome.status = Status::Crashed;
        outcome.findings.push(Finding::problem(fatal));
    }
}

impl Parser for Ktap {
    fn line(&mut self, text: &str, out: &mut Reporter) -> bool {
        if self.is_yaml(text) {
            self.tree.append_to_last(text);
            return true;
        }
        let line = syntax::read(text, self.prefix_words);
        if !self.certain
            && matches!(
                line,
                Some(Line {
                    says: Says::Version { .. },
                    ..
                })
            )
        {
            *self = Self::default();
        }
        if self.certain || line.is_some() {
            self.tree.report_last(out);
        }
        let Some(line) = line else {
            self.in_program |= text.contains("# selftests: ");
            if syntax::totals_a_failure(text) {
                self.failure_line = Some(without_timestamp(text).trim().to_owned());
            }
            return false;
        };
        if out.options.expect_reboot && self.begins_again(&line) {
            let owed = |root: &Level| root.plan.unwrap_or(0).saturating_sub(root.results);
            (self.announced, self.cut_off) = (None, self.tree.root().map_or(0, owed));
            self.tree.restart(out);
            out.rebooted();
        }
        let quoted_by = self.tree.top().map_or(0, |top| top.hashes);
        // A kselftest program need not print a version line.
        let quoted_by = match line.says {
            Says::Result {
                number: None,
                ok: true,
                ..
            }
            | Says::Subtest(_) => quoted_by,
            _ => quoted_by.max(self.in_program.into()),
        };
        match line.says {
            // Behind `# `, only a version line tells nested output from a comment.
            Says::Version { .. } if line.hashes <= quoted_by + 1 => self.heading(&line, out),
            Says::Result {
                ok: false,
                number: Some(_),
                text: rest,
            } if line.hashes > quoted_by && self.in_program => {
                if syntax::meaning(false, rest, self.ktap).status.is_red() {
                    self.program_failure
                        .get_or_insert_with(|| without_timestamp(text).to_owned());
                }
                false
            }
            _ if line.hashes > quoted_by => false,
            Says::BailOut if line.hashes == 0 => {
                out.problem(format!(
                    "the tests gave up: {}",
                    without_timestamp(text).trim()
                ));
                (self.bailed_out, self.certain) = (true, true);
                out.log(text);
                true
            }
            Says::BailOut => {
                self.program_failure = Some(without_timestamp(text).to_owned());
                false
            }
            Says::Result {
                number: None,
                ok,
                text: rest,
            } if self.ktap => {
                if !ok && line.hashes == 0 && syntax::meaning(ok, rest, true).status.is_red() {
                    self.failure_line = Some(without_timestamp(text).trim().to_owned());
                }
                false
            }
            // Where no result is due, or in a program's own output, a bare `ok` is just a word.
            Says::Result {
                ok: true,
                number: None,
                ..
            } if self.numbered && (line.hashes > 0 || self.tree.is_complete()) => false,
            Says::Result { ok, number, text } => {
                self.certain |= !ok || self.tree.root().is_some();
                self.numbered |= number.is_some();
                self.result(&line, number, syntax::meaning(ok, text, self.ktap), out);
                self.yaml.after_result = Some(line.column);
                true
            }
            _ => self.heading(&line, out),
        }
    }

    fn other_output<'a>(&self, line: &'a str) -> Option<&'a str> {
        self.yaml.is_open.then_some(line)
    }

    fn progress(&self) -> Progress {
        match self.tree.root() {
            _ if !self.certain => Progress::Uncertain,
            _ if self.bailed_out || self.tree.is_complete() => Progress::Finished,
            Some(root) if self.tree.depth() == 1 && root.plan.is_none() && root.results > 0 => {
                Progress::MayContinue
            }
            _ => Progress::Running,
        }
    }

    fn suite(&self) -> Option<&str> {
        self.tree.suite()
    }

    fn finish(&mut self, ending: Ending, out: &mut Reporter) {
        self.end_document(ending, out);
    }
}
