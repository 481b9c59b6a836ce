//! Reads from a kernel that has hung or reset which round of a search was running, and which call
//! was last made to fail.

use kharness_protocol::event::Part;
use kharness_protocol::trail::{self, RACE_KIND, REPLAY_KIND};
use object::{Object, ObjectSymbol};

use super::note::Note;
use crate::image::elf::Elf;
use crate::machine::Machine;

/// The notes for a kernel that was loaded `slide` bytes above its link address.
pub fn read(machine: &mut dyn Machine, elf: &Elf, slide: u64) -> Vec<Note> {
    let mut words = |symbol, count| {
        let address = elf.file.symbol_by_name(symbol)?.address();
        let size = if elf.file.is_64() { 8 } else { 4 };
        let words = (machine.inspector()?).words(address.wrapping_add(slide), count, size);
        (words.len() == count).then_some(words)
    };
    let trail = words(trail::SYMBOL, trail::WORDS);
    // In protocol 1 only a sweep leaves a breadcrumb, in the trail.
    let in_trail = |t: &Vec<u64>| vec![REPLAY_KIND.into(), t[trail::SWEEP], 1, t[trail::ROUND]];
    let breadcrumb = words(trail::BREADCRUMB, trail::BREADCRUMB_WORDS);
    let breadcrumb = breadcrumb.or(trail.as_ref().map(in_trail));
    let round = breadcrumb.and_then(|words| round(&words));
    let call = trail.and_then(|words| failed_call(&words, elf, slide));
    round.into_iter().chain(call).collect()
}

fn round(breadcrumb: &[u64]) -> Option<Note> {
    let &[kind, search @ 1..=u64::MAX, count, ref numbers @ ..] = breadcrumb else {
        return None;
    };
    let numbers = Vec::from_iter(numbers.get(..count as usize)?.iter().map(|&n| n as u32));
    let exact_code = kind as u8 == RACE_KIND;
    let mut note = Note::problem(&match exact_code {
        true => "in a schedule of this race search".to_owned(),
        false => trail::describe_round(&numbers).to_string(),
    });
    let payload = &trail::payload(kind as u8, search as u32, &numbers).to_string();
    let replay = Part::Replay {
        payload,
        exact_code,
    };
    note.add(replay, 0);
    Some(note)
}

fn failed_call(words: &[u64], elf: &Elf, slide: u64) -> Option<Note> {
    let call = Some(words[trail::CALL] as u32).filter(|&call| call > 0)?;
    let (site, length) = (words[trail::SITE], words[trail::SITE + 1]);
    let site = String::from_utf8_lossy(elf.read(site.wrapping_sub(slide), length as usize)?);
    let mut note = Note::problem(&trail::failed_call(call, &site).to_string());
    let mut frames = words[trail::FRAMES..].split(|&address| address == 0);
    note.add_frames(frames.next().unwrap_or_default(), slide);
    Some(note)
}
