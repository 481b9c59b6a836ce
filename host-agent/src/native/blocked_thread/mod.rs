//! Finds the backtrace of a test whose thread is on no CPU, from its stack alone.
//!
//! Only the kernel's scheduler knows where that thread's registers are. But the harness publishes
//! the frame that calls tests, and each frame has a *record*: its caller's frame pointer and a
//! return address. So the walk goes inwards, from each frame to a record that points at it.
//!
//! Calls that have returned leave *stale* records behind. The machine code tells most of them
//! apart, since a live record returns into the function that its frame's own call went to. Nothing
//! marks the end of the live ones, so the innermost calls shown may be stale.

mod calls;

use std::collections::HashMap;

use kharness_protocol::RUNNER_FRAME_SYMBOL;
use object::{Object, ObjectSymbol};

use super::note::Note;
use crate::config::Arch;
use crate::image::elf::Elf;
use crate::machine::Inspector;
use calls::Code;

const WORD: u64 = 8;
const PAGE: u64 = 4096;
/// How much of the stack is searched. It ends earlier at a page that is not mapped.
const MOST_PAGES: u64 = 32;
const MOST_FRAMES: usize = 64;

/// Says where the thread of the test that begins at `test` waits, unless a CPU is running it.
pub fn read(inspector: &mut dyn Inspector, elf: &Elf, slide: u64, test: u64) -> Option<Note> {
    let arch = elf.arch().filter(|_| elf.file.is_64())?;
    let symbol = elf.file.symbol_by_name(RUNNER_FRAME_SYMBOL)?.address();
    let cpus = inspector.cpus();
    let &top = inspector
        .words(symbol.wrapping_add(slide), 1, WORD)
        .first()?;
    let code = Code::new(elf, arch);
    let mut stack = Stack {
        records: HashMap::new(),
        code: &code,
        test,
    };
    // On RISC-V a frame pointer points just past its record.
    let to_frame = if arch == Arch::Riscv64 { 2 * WORD } else { 0 };
    let words = words_below(inspector, top);
    for (pair, index) in words.windows(2).zip(2..) {
        let frame = top - top % WORD - index * WORD + to_frame;
        let (returns_to, caller) = (pair[0].wrapping_sub(slide), pair[1]);
        if let Some(function) = code
            .function_returned_to(returns_to)
            .filter(|_| frame < caller)
        {
            let record = Record {
                frame,
                returns_to,
                function,
            };
            stack.records.entry(caller).or_default().push(record);
        }
    }
    let chain = stack.chain_below(top, None, MOST_FRAMES);
    // Two back is inside the call, as in every other backtrace.
    let frames = Vec::from_iter(chain.iter().map(|address| address - 2));
    let outermost = frames.last()?.wrapping_add(slide);
    if cpus.iter().any(|cpu| cpu.stack.contains(&outermost)) {
        return None;
    }
    let mut note = Note::problem(
        "the test's own thread is on no CPU. It waits in these calls, of which the first few may have returned:",
    );
    note.add_frames(&frames, 0);
    Some(note)
}

/// The words below `top`, highest first.
fn words_below(inspector: &mut dyn Inspector, top: u64) -> Vec<u64> {
    let (mut words, mut end) = (Vec::new(), top - top % WORD);
    for _ in 0..MOST_PAGES {
        let start = end.saturating_sub(1) / PAGE * PAGE;
        let count = ((end - start) / WORD) as usize;
        let page = inspector.words(start, count, WORD);
        if page.len() != count || count == 0 {
            break;
        }
        words.extend(page.into_iter().rev());
        end = start;
    }
    words
}

/// A record, live or stale. Code addresses are as linked.
#[derive(Clone, Copy)]
struct Record {
    /// The frame pointer of the frame that holds it.
    frame: u64,
    returns_to: u64,
    /// The start of the function that it returns into.
    function: u64,
}

struct Stack<'a> {
    /// The records that point at each frame, highest first.
    records: HashMap<u64, Vec<Record>>,
    code: &'a Code<'a>,
    test: u64,
}

impl Stack<'_> {
    /// Up to `room` return addresses below `frame`, innermost first. The frame belongs to `callee`,
    /// if the call that made it was a direct one.
    fn chain_below(&mut self, frame: u64, callee: Option<u64>, room: usize) -> Vec<u64> {
        let records = self.records.remove(&frame).unwrap_or_default();
        let (functions, is_certain) = self.code.reached_from(callee.unwrap_or(self.test));
        let expected = records.iter().find(|it| functions.contains(&it.function));
        let candidates = match expected {
            _ if room == 0 => &[],
            Some(record) => std::slice::from_ref(record),
            None if callee.is_some() && is_certain => &[],
            // Live frames overwrite stale ones, which breaks a stale chain off.
            None => &records[..],
        };
        let chains = candidates.iter().rev().map(|record| {
            let callee = self.code.called_before(record.returns_to);
            let mut chain = self.chain_below(record.frame, callee, room - 1);
            chain.push(record.returns_to);
            chain
        });
        chains.max_by_key(Vec::len).unwrap_or_default()
    }
}
