//! Finds out in one quick pass what a line could be about, so that most lines skip all other checks.
//!
//! A *keyword* is text that each line of some kind holds, in any letter case. This is a table and
//! no regular expression, because compiling one takes longer than judging a usual log.

use std::sync::LazyLock;

use super::crash_patterns;
use super::formats::FORMATS;

/// What a keyword hints at.
#[derive(Clone, Copy)]
pub(super) enum Hint {
    /// The first line of a format's run, or one of its failing results.
    Format,
    ExactWording,
    GeneralWord,
    LinuxWarning,
    /// A boot, a halt or a reset.
    Lifetime,
}

/// The hints of one line.
#[derive(Clone, Copy)]
pub(super) struct Hints(u8);

impl Hints {
    pub fn of(line: &str) -> Self {
        static TABLE: LazyLock<Table> = LazyLock::new(Table::new);
        let (table, line, mut hints) = (&*TABLE, line.as_bytes(), 0);
        for (at, start) in line.array_windows().enumerate() {
            if table.is_used[slot(start)] {
                hints |= table.hints_at(line, at, slot(start));
            }
        }
        Self(hints)
    }

    pub fn has(self, hint: Hint) -> bool {
        self.0 & 1 << hint as u8 != 0
    }

    /// Whether there is any hint but [`Hint::Format`].
    pub fn beyond_formats(self) -> bool {
        self.0 & !(1 << Hint::Format as u8) != 0
    }
}

const SLOT_BITS: u32 = 14;

/// A hash of a keyword's first three bytes that ignores their letter case.
fn slot(&[a, b, c]: &[u8; 3]) -> usize {
    let folded = u32::from_le_bytes([a, b, c, 0]) | 0x20_2020;
    (folded.wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS)) as usize
}

struct Table {
    is_used: [bool; 1 << SLOT_BITS],
    /// Sorted by their slots.
    keywords: Vec<(usize, &'static [u8], Hint)>,
}

impl Table {
    fn new() -> Self {
        let of_formats = FORMATS.iter().map(|format| (Hint::Format, format.keywords));
        let (mut is_used, mut keywords) = ([false; _], Vec::new());
        for (hint, list) in of_formats.chain(crash_patterns::KEYWORDS) {
            for keyword in list.split('|').map(str::as_bytes) {
                let slot = slot(keyword.first_chunk().expect("a keyword has three bytes"));
                is_used[slot] = true;
                keywords.push((slot, keyword, hint));
            }
        }
        keywords.sort_by_key(|&(slot, ..)| slot);
        Self { is_used, keywords }
    }

    /// The hints of the keywords that begin at `at`.
    #[inline(never)]
    fn hints_at(&self, line: &[u8], at: usize, slot: usize) -> u8 {
        // Boot logs are full of "default" and "debug", which speak of no fault and no bug.
        if let b"def" | b"Def" | b"DEF" | b"deb" | b"Deb" | b"DEB" =
            &line[at.saturating_sub(2)..=at]
            && (line[at + 1] | 0x20 == b'u' || line[at + 2] | 0x20 == b'u')
        {
            return 0;
        }
        let first = self.keywords.partition_point(|keyword| keyword.0 < slot);
        let candidates = self.keywords[first..].iter();
        candidates
            .take_while(|keyword| keyword.0 == slot)
            .filter(|(_, keyword, _)| {
                let found = line[at..].get(..keyword.len());
                found.is_some_and(|found| found.eq_ignore_ascii_case(keyword))
            })
            .fold(0, |hints, &(.., hint)| hints | 1 << hint as u8)
    }
}
