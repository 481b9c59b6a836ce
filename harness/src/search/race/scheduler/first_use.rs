//! What a search carries from one fresh kernel to the next.
//!
//! *First-use code* runs only once in a kernel's life, as when it fills a `static` in. To race it,
//! each schedule needs a fresh kernel, on which the test starts again with only a [`Progress`].

use kharness_protocol::request::MAX_STATE;

use super::passes::Tally;
use super::{NEVER, SIDES, Schedule, Scheduler, mix};

/// What is left of the 120 bytes that a search keeps across a restart.
const SET_WORDS: usize = 14;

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
    pub tally: Tally,
    /// Whether this pass has found more to be shared.
    pub learned: bool,
    /// Whether each [`Detail`](super::Detail) is needed.
    pub details: [bool; SIDES + 1],
    pub shared: PlaceSet,
    pub next: Schedule,
}

impl Progress {
    /// The start, with what the ordinary search has learned.
    pub fn new<T: Copy + Default>(scheduler: &Scheduler<T>) -> Self {
        let mut progress = Self::default();
        progress.next.on_fresh_kernel = true;
        progress.add_learned(scheduler);
        progress
    }

    pub fn add_learned<T: Copy + Default>(&mut self, scheduler: &Scheduler<T>) {
        self.details = scheduler.needed_in.map(|pass| pass != NEVER);
        (scheduler.shared_places()).for_each(|place| self.shared.insert(place));
    }

    pub fn to_bytes(&self) -> heapless::Vec<u8, MAX_STATE> {
        let details = (self.details.iter().rev()).fold(0, |bits, &bit| bits << 1 | u8::from(bit));
        let small = [
            self.tally.depth,
            self.tally.surprises,
            self.learned.into(),
            details,
        ];
        let head = [
            u32::from_le_bytes(small),
            self.tally.total,
            self.tally.count,
        ];
        let words = (head.into_iter().chain(self.shared.0)).chain(self.next.numbers());
        words.flat_map(u32::to_le_bytes).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        let words = heapless::Vec::<u32, { MAX_STATE / 4 }>::from_iter(words);
        let (&[small, total, count], rest) = words.split_first_chunk()?;
        let (&shared, numbers) = rest.split_first_chunk()?;
        let [depth, surprises, learned, details] = small.to_le_bytes();
        Some(Self {
            tally: Tally {
                total,
                count,
                depth,
                surprises,
            },
            learned: learned != 0,
            details: core::array::from_fn(|bit| details >> bit & 1 != 0),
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
            (total, count, depth, surprises) in any::<(u32, u32, u8, u8)>(),
            (learned, details, shared) in any::<(bool, [bool; SIDES + 1], [u32; SET_WORDS])>(),
            (numbers, preemptions) in (any::<[u32; 13]>(), 0..=6usize),
        ) {
            let mut numbers = numbers.map(|number| number & !2);
            numbers[0] %= 8;
            let next = Schedule::from_numbers(&numbers[..=2 * preemptions]).unwrap();
            let tally = Tally { total, count, depth, surprises };
            let progress = Progress { tally, learned, details, shared: PlaceSet(shared), next };
            let bytes = progress.to_bytes();
            prop_assert!(bytes.len() <= 124);
            prop_assert_eq!(Progress::from_bytes(&bytes), Some(progress));
        }
    }
}
