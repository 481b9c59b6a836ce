//! The levels of KTAP that are open, each checked against its plan when it closes.

use std::collections::BTreeSet;

use crate::console::ending::Ending;
use crate::console::formats::LONGEST_SUITE;
use crate::console::reporter::Reporter;
use crate::outcome::{Finding, FindingKind, Outcome, Status};

/// The category of a test that has no parent.
const NO_SUITE: &str = "tap";
const NO_RESULT: &str = "its result is missing";
const DEEPEST: usize = 32;
/// Results wait for their parent's name, which may come last, until they take this much memory.
const MOST_HELD: usize = 16 << 20;
/// How many tests without a result get an entry each. The rest are only counted.
const MOST_MISSING: u32 = 10_000;

/// The tests under one parent.
#[derive(Default)]
pub(super) struct Level {
    pub column: usize,
    pub hashes: usize,
    pub name: Option<String>,
    pub plan: Option<u32>,
    /// The reason in a plan that skips everything.
    pub skipped: Option<String>,
    /// The highest number among its results.
    pub results: u32,
    /// The lower numbers that have no result yet. TAP allows any order.
    pub gaps: BTreeSet<u32>,
    pub red: bool,
    /// Outcomes that lack this level's name.
    pub held: Vec<Outcome>,
}

impl Level {
    pub fn at(column: usize, hashes: usize) -> Self {
        Self {
            column,
            hashes,
            ..Self::default()
        }
    }

    pub fn is_complete(&self) -> bool {
        self.plan.is_some_and(|plan| self.results >= plan) && self.gaps.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Tree {
    /// The outermost first.
    levels: Vec<Level>,
    /// The last outcome, which waits one line for its YAML block.
    last: Option<Outcome>,
    held_bytes: usize,
    missing: u32,
}

impl Tree {
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// The innermost name.
    pub fn suite(&self) -> Option<&str> {
        let mut levels = self.levels.iter().rev();
        levels.find_map(|level| level.name.as_deref())
    }

    pub fn root(&self) -> Option<&Level> {
        self.levels.first()
    }

    pub fn top(&mut self) -> Option<&mut Level> {
        self.levels.last_mut()
    }

    pub fn is_complete(&self) -> bool {
        matches!(&self.levels[..], [root] if root.is_complete())
    }

    /// Deeper nesting than we keep runs together, which no plan survives.
    pub fn open(&mut self, level: Level) {
        if self.depth() < DEEPEST {
            self.levels.push(level);
        }
    }

    /// Goes to the level of a result line, and gives the level of its subtests if it has any.
    pub fn arrive_at(
        &mut self,
        column: usize,
        hashes: usize,
        name: &str,
        announced: Option<String>,
        out: &mut Reporter,
    ) -> Option<Level> {
        if self.root().is_none_or(|root| root.column > column) {
            self.levels.insert(0, Level::at(column, hashes));
            while self.depth() > DEEPEST {
                self.abandon_top(&mut Some(Ending::MovedOn), out);
            }
        }
        let mut blame = Some(Ending::MovedOn);
        while matches!(&self.levels[..], [.., parent, _] if parent.column > column) {
            self.abandon_top(&mut blame, out);
        }
        let ends_top = match &self.levels[..] {
            [.., top] if top.column > column => true,
            // Without indentation, only the plan or the name shows where subtests end.
            [.., parent, top] if parent.column == column => {
                top.is_complete() || top.plan.is_none() && top.name.as_deref() == Some(name)
            }
            _ => false,
        };
        let children = self.levels.pop_if(|_| ends_top);
        if self.levels.last().is_some_and(|top| top.column < column) {
            self.open(Level {
                name: announced,
                ..Level::at(column, hashes)
            });
        }
        children
    }

    /// Counts a result on the top level, checks its number, and gives that number.
    pub fn count_result(
        &mut self,
        number: Option<u32>,
        any_order: bool,
        out: &mut Reporter,
    ) -> u32 {
        let Some(top) = self.levels.last_mut() else {
            return 1;
        };
        let due = top.results.saturating_add(1);
        let number = number.unwrap_or(due);
        if number < due {
            if !top.gaps.remove(&number) {
                out.problem(format!(
                    "result {number} came where {due} was due: it is repeated or out of order"
                ));
            }
            return number;
        }
        top.results = number;
        if any_order && top.gaps.len() + (number - due) as usize <= MOST_MISSING as usize {
            top.gaps.extend(due..number);
        } else {
            self.add_missing(due - 1, number - 1, NO_RESULT, out);
        }
        number
    }

    /// Drops every level without blaming a test, since the run begins again after a reboot.
    pub fn restart(&mut self, out: &mut Reporter) {
        self.report_last(out);
        while let Some(top) = self.levels.last_mut() {
            // The next boot repeats these under their parent's name, which is not known yet.
            for outcome in top.held.extract_if(.., |outcome| !outcome.status.is_red()) {
                self.held_bytes -= size_of_held(&outcome);
            }
            top.name
                .get_or_insert_with(|| "(before the reboot)".to_owned());
            self.release(self.depth() - 1, out);
            self.levels.pop();
        }
    }

    /// Reports the tests from the one after `before` up to `last` as not run.
    fn add_missing(&mut self, before: u32, last: u32, why: &str, out: &mut Reporter) {
        let tests = last - before;
        let named = tests.min(MOST_MISSING - self.missing);
        self.missing += named;
        for number in (before..before + named).map(|index| index + 1) {
            let mut outcome = Outcome::new(format!("#{number}"), "", Status::NotRun);
            outcome.findings.push(Finding::problem(why));
            self.add(outcome, out);
        }
        if tests > named {
            self.levels.iter_mut().for_each(|level| level.red = true);
            out.report_missing(tests - named);
        }
    }

    /// Adds a test to the top level.
    fn add(&mut self, outcome: Outcome, out: &mut Reporter) {
        if outcome.status.is_red() {
            self.levels.iter_mut().for_each(|level| level.red = true);
        }
        self.pass_up(outcome, self.depth(), out);
    }

    /// Keeps the test of a result line until [`Self::report_last`], since a YAML block may follow.
    pub fn keep(&mut self, outcome: Outcome) {
        self.last = Some(outcome);
    }

    pub fn append_to_last(&mut self, line: &str) {
        if let Some(last) = self.last.as_mut().filter(|last| last.log.len() < 64 * 1024) {
            last.log.extend([line, "\n"]);
        }
    }

    /// Reports the last outcome, once no YAML block can follow.
    pub fn report_last(&mut self, out: &mut Reporter) {
        if let Some(outcome) = self.last.take() {
            self.add(outcome, out);
        }
    }

    /// Puts the names of the outer `depth` levels before an outcome's, as far as they are known.
    fn pass_up(&mut self, mut outcome: Outcome, depth: usize, out: &mut Reporter) {
        for index in (1..depth).rev() {
            if self.levels[index].name.is_none() && self.held_bytes > MOST_HELD {
                let number = self.levels[index - 1].results.saturating_add(1);
                self.levels[index].name = Some(format!("#{number}"));
                self.release(index, out);
            }
            let level = &mut self.levels[index];
            let Some(name) = &level.name else {
                self.held_bytes += size_of_held(&outcome);
                return level.held.push(outcome);
            };
            let name = &name[..name.floor_char_boundary(LONGEST_SUITE)];
            let mut longer = String::with_capacity(name.len() + 1 + outcome.name.len());
            longer.extend([name, ".", &outcome.name]);
            outcome.name = longer;
            name.clone_into(&mut outcome.category);
        }
        if outcome.category.is_empty() {
            outcome.category = NO_SUITE.to_owned();
        }
        out.report(outcome);
    }

    fn release(&mut self, index: usize, out: &mut Reporter) {
        for outcome in std::mem::take(&mut self.levels[index].held) {
            self.held_bytes -= size_of_held(&outcome);
            self.pass_up(outcome, index + 1, out);
        }
    }

    /// Closes `level`, which [`Self::arrive_at`] gave, by its parent's result.
    /// Says whether any test in it is red.
    pub fn close(
        &mut self,
        mut level: Level,
        name: &str,
        status: Status,
        out: &mut Reporter,
    ) -> bool {
        level.name.get_or_insert_with(|| name.to_owned());
        if status == Status::Skipped {
            level.plan.take_if(|&mut plan| plan > level.results);
            // A kselftest program that skips after its plan gives its one result the number 2.
            level.gaps.clear();
        }
        self.levels.push(level);
        let ending = match status {
            Status::TimedOut => Ending::OutOfTime,
            _ => Ending::MovedOn,
        };
        self.check_plan(&mut Some(ending), out);
        self.levels.pop().is_some_and(|level| level.red)
    }

    /// Closes the levels right of `column`, whose parents never had a result.
    pub fn abandon_deeper_than(&mut self, column: usize, out: &mut Reporter) {
        let mut blame = Some(Ending::MovedOn);
        while matches!(&self.levels[..], [_, .., top] if top.column > column) {
            self.abandon_top(&mut blame, out);
        }
    }

    /// Closes every level. `running` is the name of the next test, if it is known.
    pub fn finish(&mut self, running: Option<String>, ending: Ending, out: &mut Reporter) {
        self.report_last(out);
        let mut blame = Some(ending);
        if let Some(name) = running {
            self.count_result(None, false, out);
            self.blame(name, &mut blame, out);
        }
        while self.depth() > 1 {
            self.abandon_top(&mut blame, out);
        }
        self.check_plan(&mut blame, out);
        if let Some(Level {
            skipped: Some(reason),
            results: 0,
            ..
        }) = self.levels.pop()
        {
            let mut outcome = out.outcome("(all tests)".into(), NO_SUITE.into(), Status::Skipped);
            outcome
                .findings
                .push(Finding::new(FindingKind::Reason, reason));
            out.report(outcome);
        }
    }

    fn abandon_top(&mut self, blame: &mut Option<Ending>, out: &mut Reporter) {
        let [.., parent, top] = &mut self.levels[..] else {
            return;
        };
        parent.results = parent.results.saturating_add(1);
        let name = top
            .name
            .get_or_insert_with(|| format!("#{}", parent.results))
            .clone();
        self.check_plan(blame, out);
        self.levels.pop();
        self.blame(name, blame, out);
    }

    /// Reports `name` as cut short by the ending in `blame`, unless another test already was.
    fn blame(&mut self, name: String, blame: &mut Option<Ending>, out: &mut Reporter) -> bool {
        let Some(ending) = blame.take() else {
            return false;
        };
        let outcome = out.cut_short(name, String::new(), ending);
        self.add(outcome, out);
        true
    }

    /// Reports all that the top level holds, and each planned test that has no result.
    fn check_plan(&mut self, blame: &mut Option<Ending>, out: &mut Reporter) {
        let Some(top) = self.levels.last_mut() else {
            return;
        };
        let (results, plan) = (top.results, top.plan.unwrap_or(top.results));
        let gaps = std::mem::take(&mut top.gaps);
        self.release(self.depth() - 1, out);
        for number in gaps {
            self.add_missing(number - 1, number, NO_RESULT, out);
        }
        if results > plan {
            out.problem(format!(
                "the plan was 1..{plan}, but there is a result {results}"
            ));
        } else if results < plan {
            let blamed = self.blame(format!("#{}", results + 1), blame, out);
            self.add_missing(
                results + u32::from(blamed),
                plan,
                "an earlier test never ended",
                out,
            );
        }
    }
}

fn size_of_held(outcome: &Outcome) -> usize {
    let findings = outcome
        .findings
        .iter()
        .map(|finding| 4 * size_of::<Finding>() + finding.message.len());
    2 * size_of::<Outcome>() + outcome.name.len() + outcome.log.len() + findings.sum::<usize>()
}
