//! Collects the parts of one note, in bounded memory. Its addresses have no names yet.

use kharness_protocol::event::{NoteKind, Part};

use super::schedule::Step;
use crate::clipped::Clipped;
use crate::outcome::{Bucket, Place};

const MOST_PIECES: usize = 256;
const MOST_FRAMES: usize = 64;
const MOST_STEPS: usize = 2048;

/// One finding, from the kernel or from the host's look at it.
#[derive(Clone, Debug)]
pub struct Note {
    /// What it is for.
    pub kind: NoteKind,
    /// Its source line, as the compiler wrote it.
    pub place: Option<Place>,
    /// Its contents, in order.
    pub pieces: Vec<NotePiece>,
    /// If it reports a leak with a known origin, the name and the bucket of that leak's ledger.
    pub ledger: Option<(String, Bucket)>,
    /// Whether it is left out if an earlier such note of its test has its place.
    pub is_once_per_place: bool,
}

/// A part of a [`Note`]. Addresses are as linked.
#[derive(Clone, Debug)]
pub enum NotePiece {
    /// Words.
    Text(Clipped),
    /// What the emulator wrote to its standard error.
    EmulatorOutput(String),
    /// A backtrace, innermost first.
    Frames(Vec<u64>),
    /// The steps of a race, in order.
    Schedule(Vec<Step>),
    /// How to see the finding again.
    Replay {
        /// What the kernel wants back.
        payload: String,
        /// Whether it holds for this image's code only.
        exact_code: bool,
    },
}

impl Note {
    /// A note that begins with `text`.
    pub fn new(kind: NoteKind, text: &str) -> Self {
        let mut note = Self {
            kind,
            place: None,
            pieces: Vec::new(),
            ledger: None,
            is_once_per_place: false,
        };
        note.add(Part::Text(text), 0);
        note
    }

    /// A [`NoteKind::Problem`].
    pub fn problem(text: &str) -> Self {
        Self::new(NoteKind::Problem, text)
    }

    /// Whether it makes its test red.
    pub fn is_red(&self) -> bool {
        matches!(self.kind, NoteKind::Problem | NoteKind::Panic)
    }

    /// Whether it is red only if the host does not allow a leak.
    pub fn is_left_to_host(&self) -> bool {
        matches!(self.kind, NoteKind::Leak | NoteKind::LeakRound)
    }

    /// Adds a part from a kernel that was loaded `slide` bytes above its link address.
    pub fn add(&mut self, part: Part, slide: u64) {
        if self.pieces.len() >= MOST_PIECES {
            return;
        }
        match (part, self.pieces.last_mut()) {
            (Part::Open { file: "", .. }, _) => {}
            (Part::Open { file, line, .. }, _) => {
                let file = file.to_owned();
                self.place = Some(Place { file, line });
            }
            (Part::Text(text), Some(NotePiece::Text(earlier))) => earlier.push(text.as_bytes()),
            (Part::Text(text), _) => {
                let mut clipped = Clipped::default();
                clipped.push(text.as_bytes());
                self.pieces.push(NotePiece::Text(clipped));
            }
            (Part::OncePerPlace, _) => self.is_once_per_place = true,
            (Part::Ledger { name, bucket }, _) => self.ledger = Some((name.to_owned(), bucket)),
            (Part::Phrase(phrase), _) => self.add(Part::Text(phrase.text()), slide),
            (Part::Frames(frames), _) => self.add_frames(&frames, slide),
            (
                Part::Step {
                    side,
                    action,
                    frames,
                },
                last,
            ) => {
                let frames = frames.iter().map(|pc| pc.wrapping_sub(slide)).collect();
                let step = Step {
                    is_b: side != 0,
                    action,
                    frames,
                };
                match last {
                    Some(NotePiece::Schedule(steps)) if steps.len() >= MOST_STEPS => {}
                    Some(NotePiece::Schedule(steps)) => steps.push(step),
                    _ => self.pieces.push(NotePiece::Schedule(vec![step])),
                }
            }
            (
                Part::Replay {
                    payload,
                    exact_code,
                },
                _,
            ) => {
                let payload = payload.to_owned();
                self.pieces.push(NotePiece::Replay {
                    payload,
                    exact_code,
                });
            }
        }
    }

    /// Adds a backtrace, or more of the last one.
    pub fn add_frames(&mut self, frames: &[u64], slide: u64) {
        let linked = frames.iter().map(|address| address.wrapping_sub(slide));
        match self.pieces.last_mut() {
            Some(NotePiece::Frames(earlier)) => {
                earlier.extend(linked.take(MOST_FRAMES.saturating_sub(earlier.len())));
            }
            _ => self.pieces.push(NotePiece::Frames(linked.collect())),
        }
    }

    /// Whether `earlier` has said the same, of the same backtrace.
    pub fn repeats(&self, earlier: &Self) -> bool {
        let last = (self.pieces.last(), earlier.pieces.last());
        self.is_once_per_place
            && earlier.is_once_per_place
            && self.kind == earlier.kind
            && matches!(last, (Some(NotePiece::Frames(a)), Some(NotePiece::Frames(b))) if a == b)
    }

    /// Whether its first words hold `wanted`.
    pub fn says(&self, wanted: &str) -> bool {
        let says = |piece: &NotePiece| matches!(piece, NotePiece::Text(text) if text.holds(wanted));
        wanted.is_empty() || self.pieces.first().is_some_and(says)
    }
}
