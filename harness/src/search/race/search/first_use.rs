//! What a search carries from one fresh kernel to the next.
//!
//! *First-use code* runs only once in a kernel's life, as when it fills a `static` in. To race it,
//! each schedule needs a fresh kernel, on which the test starts again with only a [`Progress`].

use kharness_protocol::request::MAX_STATE;

use super::plan::Schedule;
use super::waiting::mix;

const SET_WORDS: usize = 15;

/// A set of instructions, by their places. It may hold more than was put in, which only adds
/// schedules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PlaceSet([u32; SET_WORDS]);

impl PlaceSet {
    fn bit(place: u32) -> (usize, u32) {
        let hash = (mix(0, place.into()) >> 32) as usize;
        (hash / 32 % SET_WORDS, 1 << (hash % 32))
    }

    pub fn insert(&mut self, place: u32) {
        let (word, bit) = Self::bit(place);
        self.0[word] |= bit;
    }

    pub fn contains(&self, place: u32) -> bool {
        let (word, bit) = Self::bit(place);
        self.0[word] & bit != 0
    }
}

/// How far a search on fresh kernels has got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// How many schedules have run in finished passes, and in this pass.
    pub total: u32,
    pub count: u32,
    /// How many preemptions this pass has.
    pub depth: u8,
    pub surprises: u8,
    /// Whether this pass has found more to be shared.
    pub learned: bool,
    /// See `Engine::traced_extras`.
    pub extras: [bool; 3],
    pub shared: PlaceSet,
    pub next: Schedule,
}

impl Progress {
    pub fn to_bytes(&self) -> heapless::Vec<u8, MAX_STATE> {
        let flags =
            (self.extras.iter()).fold(u8::from(self.learned), |all, &f| all << 1 | u8::from(f));
        let small = u32::from_le_bytes([self.depth, self.surprises, flags, 0]);
        let words = [small, self.total, self.count]
            .into_iter()
            .chain(self.shared.0);
        words
            .chain(self.next.numbers())
            .flat_map(u32::to_le_bytes)
            .collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word));
        let words = heapless::Vec::<u32, { MAX_STATE / 4 }>::from_iter(words);
        let (&[small, total, count], rest) = words.split_first_chunk()?;
        let (&shared, numbers) = rest.split_first_chunk()?;
        let [depth, surprises, flags, _] = small.to_le_bytes();
        Some(Self {
            total,
            count,
            depth,
            surprises,
            learned: flags & 8 != 0,
            extras: [4, 2, 1].map(|bit| flags & bit != 0),
            shared: PlaceSet(shared),
            next: Schedule::from_numbers(numbers)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn progress_reads_back(
            (total, count, depth, surprises, learned, extras) in any::<(u32, u32, u8, u8, bool, [bool; 3])>(),
            places in any::<[u32; 20]>(),
            (numbers, preemptions) in (any::<[u32; 13]>(), 0..=6usize),
        ) {
            let mut numbers = numbers.map(|number| number & !2);
            numbers[0] %= 8;
            let numbers = &numbers[..=2 * preemptions];
            let next = Schedule::from_numbers(numbers).unwrap();
            prop_assert_eq!(&next.numbers()[..], numbers);
            let mut shared = PlaceSet::default();
            places.iter().for_each(|&place| shared.insert(place));
            let progress = Progress { total, count, depth, surprises, learned, extras, shared, next };
            let bytes = progress.to_bytes();
            prop_assert!(bytes.len() <= 124);
            let read = Progress::from_bytes(&bytes).unwrap();
            prop_assert!(places.iter().all(|&place| read.shared.contains(place)));
            prop_assert_eq!(read, progress);
        }
    }
}
