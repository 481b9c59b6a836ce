//! The log of what the sides did in one schedule, and which of it conflicts.
//!
//! Two accesses conflict when they come from different sides, overlap, and one of them writes.
//! Freeing a block counts as writing all of it. Any two accesses to devices conflict, since a read
//! may change a device, and nothing shows which registers belong together.

use core::ops::Range;

use kharness_protocol::event::Action;

use super::{List, SIDES};
use crate::base::arena::{self, Region};
use crate::base::table::Table;

/// The call around a side's outermost function.
pub const NO_CALL: u32 = u32::MAX;

/// The location of every port and device register.
pub const DEVICES: usize = usize::MAX - 63;

/// One access, or a wait or a preemption.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The address that the side used, which is compared with freed blocks.
    pub address: usize,
    /// The physical address or [`DEVICES`], which is compared with other accesses.
    pub location: usize,
    /// 0 for what is no access.
    pub size: u32,
    /// The indices of its instruction, and of the innermost call around that.
    pub instruction: u32,
    pub call: u32,
    pub side: u8,
    pub action: Action,
    /// One more lap of a wait, which a report leaves out.
    pub again: bool,
    /// The CPU's own read of a page table entry.
    pub is_walk: bool,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub pc: usize,
    /// Where its return address lies.
    pub stack: usize,
    pub caller: u32,
}

#[derive(Clone, Copy)]
struct Free {
    entry: Entry,
    reused: bool,
}

/// For each side, the bytes of one word that it has touched and those that it has written.
#[derive(Clone, Copy, Default)]
struct Word {
    touched: [u8; SIDES],
    written: [u8; SIDES],
}

pub struct Log {
    pub entries: List<Entry>,
    pub calls: List<Call>,
    frees: List<Free>,
    words: Table<Word>,
}

impl Entry {
    #[inline(always)]
    fn range(&self) -> Range<usize> {
        self.address..self.address.saturating_add(self.size as usize)
    }

    #[inline(always)]
    fn overlaps(&self, other: &Range<usize>) -> bool {
        let own = self.range();
        own.start.max(other.start) < own.end.min(other.end)
    }

    #[inline(always)]
    fn changes_something(&self) -> bool {
        self.action != Action::Reads || self.location == DEVICES
    }

    /// The words that it touches, each with a mask of its bytes.
    #[inline(always)]
    fn words(&self) -> impl Iterator<Item = (u64, u8)> {
        let (mut start, end) = (
            self.location,
            self.location.saturating_add(self.size as usize),
        );
        core::iter::from_fn(move || {
            let count = end
                .checked_sub(start)
                .filter(|&left| left > 0)?
                .min(8 - start % 8);
            let word = ((start / 8) as u64, (u8::MAX >> (8 - count)) << (start % 8));
            start += count;
            Some(word)
        })
    }
}

impl Log {
    pub fn new(mut region: Region) -> Self {
        let size = region.len();
        Self {
            entries: List::new(arena::carve(&mut region, size / 16 * 9)),
            calls: List::new(arena::carve(&mut region, size / 32 * 7)),
            frees: List::new(arena::carve(&mut region, size / 32)),
            words: Table::new(region),
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.entries.truncate(0);
        self.calls.truncate(0);
        self.frees.truncate(0);
    }

    /// Gives `None` if there is no room.
    #[inline(always)]
    pub fn add(&mut self, entry: Entry) -> Option<()> {
        if entry.action == Action::Frees {
            let reused = false;
            self.frees.push(Free { entry, reused })?;
        }
        self.entries.push(entry)
    }

    /// The allocator has handed `block` out.
    pub fn allocated(&mut self, block: Range<usize>) {
        for free in self.frees.iter_mut() {
            free.reused |= free.entry.overlaps(&block);
        }
    }

    /// The free of the block that `access` touches, if it has been freed.
    #[inline(always)]
    pub fn freed(&self, access: &Entry) -> Option<Entry> {
        let hit = |free: &&Free| !free.reused && access.overlaps(&free.entry.range());
        self.frees.iter().find(hit).map(|free| free.entry)
    }

    /// Prepares for [`Self::conflicts`]. Gives `None` if there is no room.
    pub fn index(&mut self) -> Option<()> {
        self.words.clear();
        for entry in self.entries.iter().filter(|e| e.action != Action::Frees) {
            let side = usize::from(entry.side);
            for (key, bytes) in entry.words() {
                let known = self.words.find(key, |_| true);
                let index = known.or_else(|| self.words.insert(key, Word::default()))?;
                let word = &mut self.words[index];
                word.touched[side] |= bytes;
                if entry.changes_something() {
                    word.written[side] |= bytes;
                }
            }
        }
        Some(())
    }

    pub fn conflicts(&self, entry: &Entry) -> bool {
        let meets = |other: &Entry| other.side != entry.side && other.overlaps(&entry.range());
        if entry.action == Action::Frees {
            return self.entries.iter().any(meets);
        }
        let clashes = |(key, bytes): (u64, u8)| {
            let clash = |word: &Word| {
                let masks = [word.written, word.touched][usize::from(entry.changes_something())];
                (0..)
                    .zip(masks)
                    .any(|(side, mask)| side != entry.side && mask & bytes != 0)
            };
            self.words.find(key, clash).is_some()
        };
        entry.words().any(clashes) || self.frees.iter().any(|free| meets(&free.entry))
    }

    /// The instructions that made `call` and the calls around it, innermost first.
    pub fn callers(&self, call: u32) -> impl Iterator<Item = usize> {
        let find = |call: u32| self.calls.get(call as usize);
        core::iter::successors(find(call), move |call| find(call.caller)).map(|call| call.pc)
    }
}
