//! A set of backtraces in the arena. Each is stored once, and takes only the room that it needs.

use super::arena::{self, Region};
use super::backtrace::{DEPTH, StackWalk};
use super::table::Table;

/// Each backtrace has a `Mark`, for the owner's use. The first `used` addresses are initialised.
pub struct Origins<Mark: 'static> {
    /// Where each backtrace ends in `addresses`, by its hash. It begins where the one before ends.
    ends: Table<(u32, Mark)>,
    addresses: Region<usize>,
    used: usize,
}

/// One backtrace of an [`Origins`].
pub struct Origin<'a>(&'a [usize]);

impl<'a> Origin<'a> {
    pub fn frames(&self) -> impl Iterator<Item = usize> + use<'a> {
        self.0.iter().copied()
    }
}

impl<Mark: Copy + Default> Origins<Mark> {
    pub const EMPTY: Self = Self {
        ends: Table::EMPTY,
        addresses: arena::empty(),
        used: 0,
    };

    pub fn new(mut region: Region) -> Self {
        let for_ends = region.len() / 4;
        Self {
            ends: Table::new(arena::carve(&mut region, for_ends)),
            addresses: arena::carve(&mut region, usize::MAX),
            used: 0,
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.ends.clear();
        self.used = 0;
    }

    /// The index of this backtrace, or `None` if it is new and there is no room for it.
    #[inline(always)]
    pub fn store(&mut self, walk: StackWalk) -> Option<usize> {
        let hash = walk.clone().hash();
        match self.ends.find(hash, |_| true) {
            None => self.insert(hash, &mut walk.take(DEPTH)),
            known => known,
        }
    }

    #[inline(never)]
    fn insert(&mut self, hash: u64, frames: &mut impl Iterator<Item = usize>) -> Option<usize> {
        let mut end = self.used;
        for address in frames {
            self.addresses.get_mut(end)?.write(address);
            end += 1;
        }
        let index = self
            .ends
            .insert(hash, (end.try_into().ok()?, Mark::default()))?;
        self.used = end;
        Some(index)
    }

    pub fn mark(&mut self, index: usize) -> &mut Mark {
        &mut self.ends[index].1
    }

    pub fn get(&self, index: usize) -> Option<Origin<'_>> {
        let end = self.ends.get(index)?.0 as usize;
        let start = self
            .ends
            .get(index.wrapping_sub(1))
            .map_or(0, |before| before.0 as usize);
        // SAFETY: no backtrace ends after the first `used` addresses.
        Some(Origin(unsafe {
            self.addresses.get(start..end)?.assume_init_ref()
        }))
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::{region, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_backtrace_reads_back_whole_or_is_refused(
            bytes in 0..4000usize,
            traces in prop::collection::vec(prop::collection::vec(any::<usize>(), 0..48), 0..30),
        ) {
            let mut origins = Origins::<()>::new(region(bytes));
            let insert = |(hash, trace): (u64, &Vec<usize>)| origins.insert(hash, &mut trace.iter().copied());
            let indices = Vec::from_iter((0..).zip(&traces).map(insert));
            prop_assert!(bytes < 1000 || indices.first().is_none_or(Option::is_some));
            for (index, trace) in indices.into_iter().zip(traces) {
                if let Some(index) = index {
                    prop_assert_eq!(Vec::from_iter(origins.get(index).unwrap().frames()), trace);
                }
            }
        }
    }
}
