//! Says of a test that timed out that its future was still pending, from the kernel's memory.

use kharness_protocol::event::Part;
use kharness_protocol::pending_future::{FRAMES, POLLS, SYMBOL, WORDS};
use object::{Object, ObjectSymbol};

use super::note::Note;
use crate::image::elf::Elf;
use crate::machine::Machine;

/// `None` unless an `async` test or fixture has been pending and has not completed.
pub fn read(machine: &mut dyn Machine, elf: &Elf, slide: u64) -> Option<Note> {
    let address = elf.file.symbol_by_name(SYMBOL)?.address();
    let size = if elf.file.is_64() { 8 } else { 4 };
    let words = (machine.inspector()?).words(address.wrapping_add(slide), WORDS, size);
    let polls = words.get(POLLS).filter(|&&polls| polls > 0)?;
    let mut note = Note::problem(&format!(
        "this async function never completed: its future returned `Pending` {polls} time(s)"
    ));
    let frames = words[FRAMES..].split(|&address| address == 0).next()?;
    if !frames.is_empty() {
        note.add(Part::Text(", and last stored its waker"), 0);
        note.add_frames(frames, slide);
    }
    Some(note)
}
