//! Reads the record of a panic or a fault that came before `kharness::run` from a kernel's memory.
//!
//! Such a kernel has not said hello, so its *slide*, how far above its link address it runs, is
//! worked out from the code that its CPU is in.

use kharness_protocol::early_crash::{COMPLETE, FILE, LENGTH, PLACE, STATE, SYMBOL, TEXT, WORDS};
use kharness_protocol::event::{NoteKind, Part};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};

use super::note::Note;
use crate::image::elf::Elf;
use crate::machine::Inspector;

/// The crash and the kernel's slide, if there has been one. The kernel is not stopped.
pub fn read(inspector: &mut dyn Inspector, elf: &Elf) -> Option<(Note, u64)> {
    let address = elf.file.symbol_by_name(SYMBOL)?.address();
    let size = if elf.file.is_64() { 8 } else { 4 };
    let slides = possible_slides(inspector, elf).unwrap_or_default();
    let (words, slide) = slides.into_iter().chain([0]).find_map(|slide| {
        let words = inspector.words(address.wrapping_add(slide), WORDS, size as u64);
        (words.len() == WORDS && words[STATE] == u64::from(COMPLETE)).then_some((words, slide))
    })?;
    let mut text = bytes_of(&words[TEXT..], size);
    match words[LENGTH] as usize {
        length if length <= text.len() => text.truncate(length),
        _ => text.extend(b"..."),
    }
    let text = String::from_utf8_lossy(&text);
    if words[FILE] == 0 {
        let mut note = Note::problem(&text);
        note.add_frames(&[words[PLACE]], slide);
        return Some((note, slide));
    }
    let file = elf.read(words[FILE].wrapping_sub(slide), words[FILE + 1] as usize);
    let file = &String::from_utf8_lossy(file.unwrap_or_default());
    let (position, kind, line) = (None, NoteKind::Panic, words[PLACE] as u32);
    let mut note = Note::new(kind, &text);
    note.add(
        Part::Open {
            position,
            kind,
            file,
            line,
        },
        slide,
    );
    Some((note, slide))
}

/// Each move by whole pages that would put the kernel's code where the CPU finds the same bytes.
fn possible_slides(inspector: &mut dyn Inspector, elf: &Elf) -> Option<Vec<u64>> {
    const PAGE: u64 = 4096;
    const SAMPLE: u64 = 16;
    let sampled = inspector.program_counter()? & !(SAMPLE - 1);
    let sample = bytes_of(&inspector.words(sampled, SAMPLE as usize / 4, 4), 4);
    let code = elf
        .file
        .sections()
        .filter(|it| it.kind() == SectionKind::Text);
    let mut slides = Vec::new();
    for section in code.filter(|_| !sample.is_empty()) {
        let first = section.address() & !(PAGE - 1) | (sampled % PAGE);
        let end = section.address().saturating_add(section.size());
        let linked = (first..end).step_by(PAGE as usize);
        // The sample may reach past the end of the code.
        let linked = linked.filter(|&at| {
            let size = sample.len().min((end - at) as usize);
            elf.read(at, size) == Some(&sample[..size])
        });
        slides.extend(linked.map(|at| sampled.wrapping_sub(at)));
    }
    Some(slides)
}

fn bytes_of(words: &[u64], size: usize) -> Vec<u8> {
    let bytes = |word: &u64| word.to_le_bytes().into_iter().take(size);
    words.iter().flat_map(bytes).collect()
}
