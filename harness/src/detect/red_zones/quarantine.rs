//! The queue in which freed blocks wait before they go back to their allocator, as a plain type.

use crate::base::arena::{self, Region};

/// A ring, in which the `len` places from `oldest` on are initialised.
pub struct Quarantine<T: 'static> {
    ring: Region<T>,
    oldest: usize,
    len: usize,
}

impl<T: Copy> Quarantine<T> {
    pub const EMPTY: Self = Self {
        ring: arena::empty(),
        oldest: 0,
        len: 0,
    };

    pub fn new(mut region: Region) -> Self {
        Self {
            ring: arena::carve(&mut region, usize::MAX),
            ..Self::EMPTY
        }
    }

    #[inline(always)]
    fn wrap(&self, index: usize) -> usize {
        if index < self.ring.len() {
            index
        } else {
            index - self.ring.len()
        }
    }

    /// Adds a block, and gives the one that must leave to make room.
    #[inline(always)]
    pub fn push(&mut self, block: T) -> Option<T> {
        if self.ring.is_empty() {
            return Some(block);
        }
        let leaving = if self.len == self.ring.len() {
            self.pop()
        } else {
            None
        };
        let place = self.wrap(self.oldest + self.len);
        self.ring[place].write(block);
        self.len += 1;
        leaving
    }

    /// Takes the block that has waited longest.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        if self.len == 0 {
            return None;
        }
        self.len -= 1;
        // SAFETY: the ring was not empty, so `oldest` is initialised.
        let block = unsafe { self.ring[self.oldest].assume_init() };
        self.oldest = self.wrap(self.oldest + 1);
        Some(block)
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for _ in 0..self.len {
            self.pop().filter(&keep).and_then(|block| self.push(block));
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::{region, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn blocks_leave_once_and_in_order(room in 0..9usize, steps: std::vec::Vec<u8>) {
            let (mut quarantine, mut model) = (Quarantine::<u8>::new(region(room)), VecDeque::new());
            for step in steps {
                if step % 5 == 0 {
                    prop_assert_eq!(quarantine.pop(), model.pop_front());
                } else if step % 7 == 0 {
                    quarantine.retain(|block| block % 2 == 0);
                    model.retain(|block| block % 2 == 0);
                } else {
                    model.push_back(step);
                    let leaving = (model.len() > room).then(|| model.pop_front()).flatten();
                    prop_assert_eq!(quarantine.push(step), leaving);
                }
            }
        }
    }
}
