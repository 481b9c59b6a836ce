//! Turns notes into findings that a person can read: addresses become functions and source lines.

use std::fmt::Write;

use kharness_protocol::ENTRY_FUNCTION;
use kharness_protocol::event::{INCOMPLETE, NoteKind};

use super::note::{Note, NotePiece};
use super::replay::Replay;
use super::schedule;
use crate::image::{Kernel, Test};
use crate::outcome::{Finding, FindingKind, Place};
use crate::symbols::{Frame, Origin, Symbols};

/// Renders the notes of one kernel.
pub struct Renderer<'a> {
    /// The kernel.
    pub kernel: &'a Kernel<'a>,
    /// Its symbols.
    pub symbols: Symbols<'a>,
}

impl Renderer<'_> {
    /// Where the test is defined.
    pub fn place_of(&self, test: &Test) -> Place {
        let file = self.symbols.source_path(test.file);
        Place {
            file,
            line: test.line,
        }
    }

    /// The finding in `note`. A replay string in it goes to `replay`.
    pub fn finding(&self, note: Note, test: Option<&Test>, replay: &mut Option<Replay>) -> Finding {
        let is_panic = note.kind == NoteKind::Panic;
        let mut message = String::from(if is_panic { "panicked: " } else { "" });
        let mut place = note.place.map(|Place { file, line }| {
            let file = self.symbols.source_path(&file);
            Place { file, line }
        });
        let mut library_place = None;
        for piece in note.pieces {
            match piece {
                NotePiece::Text(mut text) => message += &text.take(),
                NotePiece::EmulatorOutput(text) => {
                    message += &format!("\nthe emulator said: {text}")
                }
                NotePiece::Frames(addresses) => {
                    // A panic inside `core` or `alloc` is better placed by its backtrace.
                    let origin = |place: &Place| self.symbols.origin_of(&place.file);
                    library_place = place
                        .take_if(|it| origin(it) == Origin::Library)
                        .or(library_place);
                    let mut frames = self.backtrace(&addresses, is_panic);
                    if is_panic && let Some(place) = &place {
                        self.restore_panicking_frame(&mut frames, place);
                    }
                    for alike in frames.chunk_by(|a, b| a == b) {
                        _ = write!(message, "\n  in {}", alike[0]);
                        if alike.len() > 1 {
                            _ = write!(message, " ({} times)", alike.len());
                        }
                    }
                    let own = frames.into_iter().filter(|f| f.origin == Origin::Own);
                    place = place.or_else(|| own.filter_map(|f| f.place).find(|p| p.line > 0));
                }
                NotePiece::Schedule(steps) => message += &schedule::render(&steps, &self.symbols),
                NotePiece::Replay {
                    payload,
                    exact_code,
                } => {
                    let Some(test) = test else { continue };
                    let found = Replay {
                        test: test.name.clone(),
                        code: exact_code.then(|| self.kernel.elf.code_hash()),
                        payload,
                    };
                    _ = write!(message, "\nreplay just this with: --replay {found}");
                    replay.get_or_insert(found);
                }
            }
        }
        Finding {
            kind: match note.kind {
                NoteKind::Problem | NoteKind::Panic | NoteKind::Leak | NoteKind::LeakRound => {
                    FindingKind::Problem
                }
                NoteKind::Reason => FindingKind::Reason,
                NoteKind::Remark if !message.starts_with(INCOMPLETE) => FindingKind::Remark,
                NoteKind::Remark | NoteKind::Warning => FindingKind::Warning,
            },
            message,
            place: place.or(library_place),
        }
    }

    /// If `core` was built without frame pointers, the walk skips the function that called it.
    fn restore_panicking_frame(&self, frames: &mut Vec<Frame>, place: &Place) {
        let innermost = frames.first().map(|frame| &frame.function);
        if !frames.iter().any(|it| it.place.as_ref() == Some(place))
            && let Some(found) = self.symbols.frame_at(place)
            && innermost != Some(&found.function)
        {
            frames.retain(is_shown);
            frames.insert(0, found);
        }
    }

    /// The frames worth showing: the kernel's own, unless there are none.
    pub(super) fn backtrace(&self, addresses: &[u64], of_panic: bool) -> Vec<Frame> {
        // The walk may run on past the last real frame.
        let in_image = |(depth, address): &(usize, &u64)| {
            *depth == 0 || self.kernel.elf.read(**address, 1).is_some()
        };
        let addresses = addresses.iter().enumerate().filter(in_image);
        let mut calls = Vec::from_iter(addresses.map(|(_, &address)| self.symbols.frames(address)));
        // The kernel's panic handler is what called the harness.
        let is_handler = |call: &Vec<Frame>| call.iter().any(is_shown);
        if of_panic && let Some(handler) = calls.iter().position(is_handler) {
            calls.drain(..=handler);
        }
        // Above the call of `kharness::run` there is only the kernel's boot.
        let is_entry = |call: &Vec<Frame>| call.iter().any(|f| f.function == ENTRY_FUNCTION);
        let entry = calls.iter().position(is_entry);
        calls.truncate(entry.map_or(usize::MAX, |at| at.max(1)));
        let mut frames = calls.concat();
        if frames.iter().any(is_shown) {
            frames.retain(is_shown);
        }
        frames
    }
}

fn is_shown(frame: &Frame) -> bool {
    frame.origin != Origin::Library
}
