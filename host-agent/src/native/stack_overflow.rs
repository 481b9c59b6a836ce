//! Recognises a stack overflow on a Cortex-M, from outside.
//!
//! Nothing guards such a stack. It runs over the statics below it, the harness's among them, and
//! out of RAM, where the CPU cannot even save the registers for its fault handler. So the kernel
//! reports nothing, and only the return addresses that are left in RAM tell what overflowed.

use object::{Object, ObjectSegment};

use super::note::Note;
use crate::image::elf::Elf;
use crate::machine::Inspector;

/// How many words at the bottom of the stack are searched for return addresses.
const WORDS_SEARCHED: u64 = 4096;
const MOST_CALLS: usize = 64;

/// The overflow and its innermost calls, if `stack_pointer` has left the bottom of RAM.
pub fn find(inspector: &mut dyn Inspector, elf: &Elf, stack_pointer: u64) -> Option<Note> {
    /// RAM begins at a multiple of this in the usual memory maps.
    const REGION: u64 = 1 << 28;
    /// No RAM lies above this. A stack gets there by running down through address 0.
    const SYSTEM_REGION: u64 = 0xe000_0000;
    let segments = || {
        elf.file
            .segments()
            .filter(|it| it.size() > 0 && elf.is_thumb())
    };
    // The vector table comes first in flash, and begins with the top of the stack.
    let vectors = segments().filter(|it| !it.permissions().writable());
    let vectors = vectors.map(|it| it.address()).min()?;
    let top = u64::from(u32::from_le_bytes(elf.read(vectors, 4)?.try_into().ok()?));
    let statics = segments().filter(|it| it.permissions().writable());
    let lowest = statics.map(|it| it.address()).min().filter(|&at| at < top);
    let bottom = lowest.unwrap_or(top.checked_sub(1)? / REGION * REGION);
    if (bottom..SYSTEM_REGION).contains(&stack_pointer) {
        return None;
    }
    let mut note = Note::problem(&format!(
        "stack overflow: the stack pointer is at {stack_pointer:#x}, past the start of RAM at {bottom:#x}"
    ));
    let words = inspector.words(bottom, WORDS_SEARCHED.min((top - bottom) / 4) as usize, 4);
    let calls = words.into_iter().filter_map(|word| call_before(elf, word));
    note.add_frames(&Vec::from_iter(calls.take(MOST_CALLS)), 0);
    Some(note)
}

/// An address inside the Thumb call that `word` returns to, if it is a return address.
fn call_before(elf: &Elf, word: u64) -> Option<u64> {
    let start = word.checked_sub(5).filter(|_| word % 2 == 1)?;
    let &[a, b, c, d] = elf.read(start, 4)? else {
        return None;
    };
    let (first, second) = (u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d]));
    let is_bl = first & 0xf800 == 0xf000 && second & 0xd000 == 0xd000;
    let is_blx_register = second & 0xff87 == 0x4780;
    (is_bl || is_blx_register).then_some(start + 2)
}
