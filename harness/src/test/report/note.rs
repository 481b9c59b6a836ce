//! A note: one finding, sent in pieces so that it may be of any length.
//!
//! Text is formatted outside the wire's lock, since a `Debug` impl may itself print or panic.

use core::fmt::{self, Write};
use core::panic::Location;

use kharness_protocol::event::{FRAMES_CHUNK, NoteKind, Part, TEXT_CHUNK};
use kharness_protocol::request::MAX_REPLAY;

use super::wire::{self, Wire};
use super::{Bucket, Phrase};
use crate::base::own_stack;
use crate::base::race_markers::unwatched;

/// A source line.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub file: &'a str,
    pub line: u32,
}

impl Place<'_> {
    /// Leaves it to the host, which takes the note's first backtrace or else the test's line.
    pub const UNKNOWN: Self = Self { file: "", line: 0 };

    #[track_caller]
    pub fn caller() -> Self {
        Location::caller().into()
    }
}

impl<'a> From<&Location<'a>> for Place<'a> {
    fn from(location: &Location<'a>) -> Self {
        let (file, line) = (location.file(), location.line());
        Self { file, line }
    }
}

/// An open note, or one that is not shown.
pub struct Note(Option<u8>);

impl Note {
    /// Lowers the test to `bucket`, and opens the note that says why.
    pub fn new(bucket: Bucket, place: Place) -> Self {
        let kind = match bucket {
            Bucket::Passed => NoteKind::Remark,
            Bucket::Pending | Bucket::Skipped => NoteKind::Reason,
            _ => NoteKind::Problem,
        };
        if super::lower(bucket) {
            Self::open(kind, place)
        } else {
            Self(None)
        }
    }

    /// Opens a note that says more about a test that is red already.
    pub fn context() -> Self {
        Self::open(NoteKind::Problem, Place::UNKNOWN)
    }

    #[cfg_attr(target_pointer_width = "64", inline(never))]
    pub fn open(kind: NoteKind, Place { file, line }: Place) -> Self {
        let tail = file.ceil_char_boundary(file.len().saturating_sub(TEXT_CHUNK));
        let file = file.get(tail..).unwrap_or_default();
        let mut id = None;
        with_line(|wire| id = Some(wire.open_note(kind, file, line)));
        Self(id)
    }

    pub fn send(&mut self, part: Part) -> &mut Self {
        if let Some(id) = self.0
            && let Some(mut wire) = wire::lock()
        {
            wire.note(id, part);
        }
        self
    }

    /// Adds fixed words. A kernel that runs only under a host leaves their text to it.
    #[cfg_attr(target_pointer_width = "64", inline(never))]
    pub fn say(&mut self, phrase: Phrase) -> &mut Self {
        match self.0 {
            Some(id) if cfg!(feature = "standalone") => send_text(id, phrase.text()),
            Some(_) => own_stack::run(|| _ = self.send(Part::Phrase(phrase))),
            None => {}
        }
        self
    }

    #[cfg_attr(target_pointer_width = "64", inline(never))]
    pub fn number(&mut self, number: usize) -> &mut Self {
        self.text(format_args!("{number}"))
    }

    #[cfg_attr(target_pointer_width = "64", inline(never))]
    pub fn text(&mut self, text: fmt::Arguments) -> &mut Self {
        if let Some(id) = self.0 {
            unwatched(|| wire::in_chunks(text, &mut |chunk| send_text(id, chunk)));
        }
        self
    }

    pub fn frames(&mut self, mut frames: impl Iterator<Item = usize>) -> &mut Self {
        own_stack::run(|| self.send_frames(&mut frames));
        self
    }

    fn send_frames(&mut self, frames: &mut dyn Iterator<Item = usize>) {
        loop {
            let chunk = frames.take(FRAMES_CHUNK).map(|address| address as u64);
            let mut addresses = heapless::Vec::new();
            chunk.for_each(|address| _ = addresses.push(address));
            let is_full = addresses.is_full();
            if !addresses.is_empty() {
                self.send(Part::Frames(addresses));
            }
            if !is_full {
                return;
            }
        }
    }

    /// Says how to see this finding again; `exact_code` if only in this very image.
    pub fn replay(&mut self, payload: fmt::Arguments, exact_code: bool) -> &mut Self {
        let mut text = heapless::String::<MAX_REPLAY>::new();
        match text.write_fmt(payload) {
            Ok(()) => self.send(Part::Replay {
                payload: &text,
                exact_code,
            }),
            Err(_) => self.text(format_args!("\nit is too long for a replay string")),
        }
    }
}

/// Runs `write` with the line, on the harness's stack: a [`Part`] alone takes 150 bytes.
#[inline(always)]
fn with_line(mut write: impl FnMut(&mut Wire)) {
    if let Some(mut wire) = wire::lock() {
        own_stack::run(|| write(&mut wire));
    }
}

fn send_text(id: u8, text: &str) {
    match own_stack::ON {
        true => with_line(|wire| wire.note(id, Part::Text(text))),
        // One copy of the code that sends takes less flash.
        false => _ = Note(Some(id)).send(Part::Text(text)),
    }
}
