//! Follows one test through its `reboot()` and `power_cut()` calls, and gives it one result.
//!
//! A power cut may leave any subset of the unflushed writes, and one subset seldom shows a bug. So
//! the rest of the test runs once for each of several subsets. Each such run is a *try*, and the
//! first red one ends the test.
//!
//! In the first try no unflushed write survives any cut. Then come all tries in which writes
//! survive at one cut. Those in which they survive at several follow, up to [`MOST_TRIES`].

use std::collections::VecDeque;
use std::fmt::Write;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kharness_protocol::event::{DisksAfter, NoteKind, Part};

use super::Message;
use super::attempt::Attempt;
use super::boot_state::Suspended;
use super::note::Note;
use super::subsets::{LATEST, MOST_EXHAUSTIVE, subsets};
use crate::machine::Machine;
use crate::machine::disks::DiskState;
use crate::outcome::Status;

/// After this many tries, none is begun in which writes survive at several cuts.
const MOST_TRIES: usize = 128;
/// How many cuts, and how many of the writes of each, a failure lists.
const MOST_LISTED: usize = 8;
/// Begins a replay payload, which goes on with `CUT-SEED` for some cuts, joined by dots.
const REPLAY_KIND: char = 'p';

/// `payload`, unless it is one of ours, which the kernel would not understand.
pub fn replay_for_kernel(payload: &str) -> &str {
    if payload.starts_with(REPLAY_KIND) {
        ""
    } else {
        payload
    }
}

/// One call of `power_cut()`.
struct Cut {
    test: Suspended,
    disks: DiskState,
    subsets: Vec<Vec<bool>>,
    /// What became of the test's earlier cuts.
    earlier: Vec<Choice>,
}

/// A cut, and the subset that survives it.
#[derive(Clone)]
struct Choice {
    cut: Rc<Cut>,
    seed: usize,
}

impl Choice {
    fn has_survivors_earlier(&self) -> bool {
        self.cut.earlier.iter().any(|choice| choice.seed > 0)
    }
}

/// What is known of the test that is being followed.
struct Followed {
    /// The disks as its running kernel found them.
    disks: DiskState,
    /// The cuts of the running try.
    choices: Vec<Choice>,
    /// Where each of the tries that are still to come leaves an earlier one.
    waiting: VecDeque<Choice>,
    /// The result of the running try, once it has one.
    result: Option<Attempt>,
    /// The first of the worst results so far.
    worst: Option<Attempt>,
    tries: usize,
    most_cuts: usize,
    most_writes: usize,
    left_out_combinations: bool,
    /// When the test first asked, and how long it had run by then.
    began: (Instant, Duration),
}

/// Follows the test that reboots, if there is one. Such a test has its kernels to itself.
pub struct Reboots<'a> {
    /// A replay payload of ours, without its first letter.
    replay: Option<&'a str>,
    followed: Option<Followed>,
}

impl<'a> Reboots<'a> {
    /// `replay` is the run's replay payload, of any kind, or empty.
    pub fn new(replay: &'a str) -> Self {
        Self {
            replay: replay.strip_prefix(REPLAY_KIND),
            followed: None,
        }
    }

    /// Takes the result of a try out of `messages`.
    pub fn hold_result(&mut self, mut messages: Vec<Message>) -> Vec<Message> {
        if let Some(followed) = &mut self.followed {
            for message in messages.extract_if(.., |it| matches!(it, Message::Attempt(_))) {
                if let Message::Attempt(attempt) = message {
                    followed.result = Some(attempt);
                }
            }
        } else if let Some(replay) = self.replay {
            for message in &mut messages {
                if let Message::Attempt(attempt) = message {
                    check_replayed(replay, &[], attempt);
                }
            }
        }
        messages
    }

    /// Called when a boot is over, with the test that has asked for a restart, if one has. Gives
    /// the test that the next kernel resumes, and sets up its disks. A result goes to `messages`.
    pub fn next_kernel(
        &mut self,
        asking: Option<Suspended>,
        machine: &mut dyn Machine,
        messages: &mut Vec<Message>,
    ) -> Option<Suspended> {
        let next = match asking {
            Some(test) => self.restart(test, machine),
            None => self.end_try()?,
        };
        match next {
            Next::Resume(test) => {
                if let Some((followed, disks)) = self.followed.as_ref().zip(machine.disks()) {
                    disks.load(followed.disks.clone());
                }
                Some(test)
            }
            Next::Report(attempt) => {
                self.followed = None;
                messages.push(Message::Attempt(attempt));
                None
            }
        }
    }

    fn restart(&mut self, mut test: Suspended, machine: &mut dyn Machine) -> Next {
        let is_cut = match test.restart.disks {
            DisksAfter::Restart => return Next::Resume(test),
            DisksAfter::Reboot => false,
            DisksAfter::PowerCut => true,
        };
        let disks = match machine.disks() {
            Some(disks) if is_cut && !disks.sees_every_write() => {
                return Next::Report(test.fail(
                    "power_cut() cannot undo writes to a drive's own file: run it without --write-drives",
                ));
            }
            Some(disks) => disks.stop_and_save(),
            None => {
                return Next::Report(test.fail(
                    "reboot() and power_cut() need a machine whose disks the agent keeps: run it in QEMU",
                ));
            }
        };
        // No later test may meet the disks that this one leaves.
        test.job.alone = true;
        let is_red = test.restart.standing.is_red();
        if test.restart.position > 0 && disks.is_written() && !is_red {
            // The writes of earlier tests would be lost with its own, and no replay has them.
            return Next::Resume(test.rewound());
        }
        let followed = (self.followed).get_or_insert_with(|| Followed::new(test.time));
        if !is_cut || is_red {
            let survivors = vec![false; disks.unflushed().count()];
            followed.disks = if is_cut {
                disks.after_power_cut(&survivors)
            } else {
                disks
            };
            return Next::Resume(test);
        }
        let cut = Rc::new(Cut {
            subsets: subsets(disks.unflushed().count()),
            earlier: std::mem::take(&mut followed.choices),
            test,
            disks,
        });
        let seed = match self.replay {
            // A seed that this cut lacks is reported when the try ends.
            Some(replay) => replayed_seeds(replay)
                .flatten()
                .find(|&(number, seed)| number == cut.earlier.len() + 1 && seed < cut.subsets.len())
                .map_or(0, |(_, seed)| seed),
            None => {
                followed.queue_other_subsets(&cut);
                0
            }
        };
        Next::Resume(followed.choose(Choice { cut, seed }))
    }

    fn end_try(&mut self) -> Option<Next> {
        let followed = self.followed.as_mut()?;
        let mut result = followed.result.take()?;
        followed.tries += 1;
        if let Some(replay) = self.replay {
            check_replayed(replay, &followed.choices, &mut result);
        }
        if result.status.is_red() {
            result.evidence.notes.extend(describe(&followed.choices));
        } else {
            let is_no_better = |worst: &Attempt| worst.status.bucket() <= result.status.bucket();
            result = followed.worst.take().filter(is_no_better).unwrap_or(result);
            if let Some(choice) = followed.waiting.pop_front() {
                followed.worst = Some(result);
                return Some(Next::Resume(followed.choose(choice)));
            }
            let tried = followed.what_was_tried(self.replay.is_some());
            (result.evidence.notes).extend(tried.map(|text| Note::new(NoteKind::Remark, &text)));
        }
        result.time = followed.began.0.elapsed() + followed.began.1;
        Some(Next::Report(result))
    }
}

enum Next {
    Resume(Suspended),
    Report(Attempt),
}

impl Followed {
    fn new(time_so_far: Duration) -> Self {
        Self {
            disks: DiskState::default(),
            choices: Vec::new(),
            waiting: VecDeque::new(),
            result: None,
            worst: None,
            tries: 0,
            most_cuts: 0,
            most_writes: 0,
            left_out_combinations: false,
            began: (Instant::now(), time_so_far),
        }
    }

    fn queue_other_subsets(&mut self, cut: &Rc<Cut>) {
        for seed in 1..cut.subsets.len() {
            let cut = Rc::clone(cut);
            let choice = Choice { cut, seed };
            // The first try has queued all that must run, so this one would never get its turn.
            if choice.has_survivors_earlier() && self.tries + 1 + self.waiting.len() >= MOST_TRIES {
                self.left_out_combinations = true;
                return;
            }
            self.waiting.push_back(choice);
        }
    }

    /// Goes on from `choice`, and gives the test as it was at that cut.
    fn choose(&mut self, choice: Choice) -> Suspended {
        let cut = Rc::clone(&choice.cut);
        let survivors = &cut.subsets[choice.seed];
        self.disks = cut.disks.after_power_cut(survivors);
        self.choices = [&cut.earlier[..], &[choice]].concat();
        self.most_cuts = self.most_cuts.max(self.choices.len());
        self.most_writes = self.most_writes.max(survivors.len());
        cut.test.clone()
    }

    /// What a pass may claim. `None` if the test only rebooted.
    fn what_was_tried(&self, is_replay: bool) -> Option<String> {
        let (tries, writes) = (self.tries, self.most_writes);
        let cuts = match self.most_cuts {
            0 => return None,
            _ if is_replay => return Some("only the replayed subset of writes was tried".into()),
            1 => format!("1 power cut with {writes} unflushed write(s)"),
            cuts => format!("{cuts} power cuts with up to {writes} unflushed write(s) each"),
        };
        let subsets = match writes {
            0 => return Some(format!("{cuts}, so nothing could be lost")),
            1..=MOST_EXHAUSTIVE => "every subset of them".into(),
            _ => format!(
                "none, all, each without each other one, and each of the last {} alone, left out \
                 and as the first to be lost",
                writes.min(LATEST)
            ),
        };
        let combinations = match (self.most_cuts, self.left_out_combinations) {
            (1, _) => "",
            (_, false) => ", in every combination of the cuts",
            (_, true) => ", at each cut while the others lose all, but not in every combination",
        };
        Some(format!(
            "{cuts}: passed {tries} tries, with {subsets}{combinations}"
        ))
    }
}

/// The cut's number, from 1, and the seed in each part of a replay payload. `None` if it is damaged.
fn replayed_seeds(replay: &str) -> impl Iterator<Item = Option<(usize, usize)>> {
    replay.split('.').map(|part| {
        let (number, seed) = part.split_once('-')?;
        number.parse().ok().zip(seed.parse().ok())
    })
}

/// Fails a try that had nothing to replay, which must not look like a fixed bug.
fn check_replayed(replay: &str, choices: &[Choice], attempt: &mut Attempt) {
    let was_chosen = |(number, seed): (usize, usize)| {
        (choices.get(number.wrapping_sub(1))).is_some_and(|choice| choice.seed == seed)
    };
    if !attempt.status.is_red() && !replayed_seeds(replay).all(|it| it.is_some_and(was_chosen)) {
        attempt.status = Status::Failed;
        attempt.evidence.notes.push(Note::problem(
            "the test has no power cut with the replay string's seed: run it without --replay",
        ));
    }
}

/// Says which writes survived the cuts of a red try, and how to replay that.
fn describe(choices: &[Choice]) -> Option<Note> {
    let (mut text, mut seeds) = (String::new(), Vec::new());
    for (number, Choice { cut, seed }) in (1..).zip(choices) {
        let is_latest = number + MOST_LISTED > choices.len();
        if *seed > 0 || number == choices.len() {
            seeds.push(format!("{number}-{seed}"));
        } else if !is_latest {
            continue;
        }
        let survivors = &cut.subsets[*seed];
        let (kept, all) = (survivors.iter().filter(|it| **it).count(), survivors.len());
        _ = write!(
            text,
            "\nat power cut {number}, {kept} of {all} unflushed write(s) survived (seed {seed})"
        );
        let left_out = all.saturating_sub(MOST_LISTED);
        if left_out > 0 {
            _ = write!(text, "\n  ({left_out} earlier write(s) are not listed)");
        }
        for ((disk, sectors), &survives) in cut.disks.unflushed().zip(survivors).skip(left_out) {
            let fate = if survives { "kept" } else { "lost" };
            _ = match (sectors.start, sectors.end - 1) {
                (only, last) if only == last => write!(text, "\n  {fate}: sector {only} of {disk}"),
                (first, last) => write!(text, "\n  {fate}: sectors {first} to {last} of {disk}"),
            };
        }
    }
    let mut note = Note::problem(text.strip_prefix('\n')?);
    let payload = &format!("{REPLAY_KIND}{}", seeds.join("."));
    let exact_code = false;
    note.add(
        Part::Replay {
            payload,
            exact_code,
        },
        0,
    );
    Some(note)
}
