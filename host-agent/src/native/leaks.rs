//! Judges leaks by `allow_leaks` in `kharness.toml`, and words the entry for a likely cache.
//!
//! Only the host can name the functions in a backtrace. So when there are such rules, the kernel
//! fails no test for a leak with a known origin. It sends each origin once, as a note of the kind
//! [`NoteKind::Leak`], and a sweep or a race search goes on to its end.

use std::collections::{BTreeMap, HashSet};

use kharness_protocol::event::{NoteKind, Part};
use object::Object;

use super::attempt::Attempt;
use super::function_name::{matches, plain};
use super::note::{Note, NotePiece};
use super::render::Renderer;
use crate::config::{AllowedLeak, FILE_NAME};
use crate::image::Kernel;
use crate::outcome::Bucket;
use crate::symbols::Origin;

/// Origins past this many are only counted, as in the kernel's own report.
const ORIGINS_SHOWN: usize = 16;
const NO_DEBUG_INFORMATION: &str =
    "the image has no debug information: build it with `debug = \"limited\"`, and do not strip it";

/// What tells one leak from another: its ledger's name, and the backtrace that acquired it.
pub(super) type LeakId = (String, Vec<u64>);

/// Why no rule can be applied to this kernel's leaks, if that is so.
pub fn why_rules_cannot_apply(kernel: &Kernel) -> Option<&'static str> {
    if kernel.version < 2 {
        return Some("the image was built with an earlier kharness: build it again");
    }
    let has_names = kernel.elf.file.section_by_name(".debug_info").is_some();
    (!has_names).then_some(NO_DEBUG_INFORMATION)
}

/// The leak that `note` reports, if it reports one.
pub(super) fn id_of(note: &Note) -> Option<LeakId> {
    let (ledger, _) = note.ledger.clone()?;
    let frames = note.pieces.iter().find_map(|piece| match piece {
        NotePiece::Frames(frames) => Some(frames.clone()),
        _ => None,
    });
    Some((ledger, frames.unwrap_or_default()))
}

pub(super) struct LeakJudge<'a> {
    pub rules: &'a [AllowedLeak],
    pub renderer: Renderer<'a>,
}

impl LeakJudge<'_> {
    /// Turns each leak that the kernel has left to the host into a remark, or a problem that makes
    /// the attempt red.
    pub fn judge(&self, attempt: &mut Attempt) {
        let notes = &mut attempt.evidence.notes;
        if !notes.iter().any(|note| note.is_left_to_host()) {
            return;
        }
        let (mut seen, mut allowed) = (HashSet::new(), BTreeMap::new());
        let (mut red, mut shows_round, mut last_kind) = (0, false, NoteKind::Leak);
        let reset_note = attempt.reset_note.take();
        for (index, mut note) in std::mem::take(notes).into_iter().enumerate() {
            let kind = note.kind;
            if note.is_left_to_host() {
                note.kind = NoteKind::Problem;
                // The leaks of a round come first, and then the notes on that round.
                let follows_round = std::mem::replace(&mut last_kind, kind) == NoteKind::LeakRound;
                shows_round &= !(follows_round && kind == NoteKind::Leak);
            }
            if kind == NoteKind::LeakRound && !shows_round {
                continue;
            } else if kind == NoteKind::Leak {
                let id = id_of(&note).unwrap_or_default();
                if !id.1.is_empty() && !seen.insert(id.clone()) {
                    continue;
                } else if let Some(rule) = self.rule_for(&id, &mut note) {
                    allowed.entry(rule).or_insert((note, 0)).1 += 1;
                    continue;
                }
                let bucket = note.ledger.as_ref().map(|(_, bucket)| *bucket);
                let bucket = bucket.filter(|it| it.is_red()).unwrap_or(Bucket::Leaked);
                if bucket < attempt.status.bucket() {
                    attempt.status = bucket.into();
                }
                red += 1;
                if red > ORIGINS_SHOWN {
                    continue;
                }
                shows_round = true;
            }
            if reset_note == Some(index) {
                attempt.reset_note = Some(notes.len());
            }
            notes.push(note);
        }
        if let hidden @ 1.. = red.saturating_sub(ORIGINS_SHOWN) {
            notes.push(Note::problem(&format!(
                "items leaked from {hidden} more place(s)"
            )));
        }
        let remark = |(rule, (first, count))| remark(&self.rules[rule], first, count);
        notes.extend(allowed.into_iter().map(remark));
    }

    /// The index of the first rule that allows a leak. If none could, its `note` says why.
    fn rule_for(&self, (ledger, frames): &LeakId, note: &mut Note) -> Option<usize> {
        let functions = self.functions(frames);
        if functions.is_empty() {
            let text = "\n`allow_leaks` cannot be applied: this backtrace has no function of the kernel's with debug information";
            note.add(Part::Text(text), 0);
        }
        self.rules.iter().position(|rule| {
            let mut outwards = functions.iter();
            let mut wanted = [&rule.origin].into_iter().chain(&rule.caller);
            (rule.ledger.as_ref()).is_none_or(|name| name.trim().eq_ignore_ascii_case(ledger))
                && wanted.all(|pattern| outwards.any(|function| matches(pattern, function)))
        })
    }

    /// The functions that a rule can name, innermost first.
    fn functions(&self, addresses: &[u64]) -> Vec<String> {
        let frames = self.renderer.backtrace(addresses, false).into_iter();
        let named = frames.filter(|it| it.origin != Origin::Library && it.place.is_some());
        named.map(|frame| plain(&frame.function)).collect()
    }

    /// Calls each leak of `attempt` a likely cache, unless it is among those that `recurred`.
    pub fn mark_caches(&self, attempt: &mut Attempt, recurred: &HashSet<LeakId>) {
        let test = &self.renderer.kernel.tests[attempt.job.test as usize];
        for note in &mut attempt.evidence.notes {
            let Some(id) = id_of(note).filter(|id| !recurred.contains(id)) else {
                continue;
            };
            let advice = match self.entry_for(&id, test.function) {
                Some(entry) => format!(
                    "If it is one, add this line to the list `allow_leaks = [...]` in {FILE_NAME}:\n  {entry},"
                ),
                None => "If it is one, mark it with `kharness::ledger::permanent`".to_owned(),
            };
            let text = format!(
                "\nlikely a cache: this did not leak when the test ran a second time on one kernel. {advice}"
            );
            note.add(Part::Text(&text), 0);
        }
    }

    /// The rule that allows a leak of the test that begins at `test`, as TOML.
    fn entry_for(&self, (ledger, frames): &LeakId, test: u64) -> Option<String> {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let functions = self.functions(frames);
        let origin = functions.first()?;
        // The innermost function may be one that allocates for the whole kernel.
        let test = plain(&self.renderer.symbols.frames(test).pop()?.function);
        let caller = functions.iter().find(|it| *it != origin);
        let caller = caller.filter(|it| !test.starts_with(*it));
        Some(format!(
            r#"{{ origin = {}, {}ledger = {}, reason = "a cache that grows on first use" }}"#,
            quoted(origin),
            caller.map_or_else(String::new, |it| format!("caller = {}, ", quoted(it))),
            quoted(ledger),
        ))
    }
}

/// Says that `rule` has allowed the leaks of `count` origins, of which `first` reports one.
fn remark(rule: &AllowedLeak, first: Note, count: usize) -> Note {
    let what = match first.pieces.into_iter().next() {
        Some(NotePiece::Text(mut text)) => text.take(),
        _ => String::new(),
    };
    let others = match count - 1 {
        0 => String::new(),
        others => format!(", and leaks by {others} more backtrace(s)"),
    };
    let AllowedLeak { origin, reason, .. } = rule;
    let text = format!("allowed leak from {origin}: {reason}\n  {what}{others}");
    Note::new(NoteKind::Remark, &text)
}
