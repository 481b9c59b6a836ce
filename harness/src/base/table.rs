//! A hash table in the arena. It touches memory in step with what it holds, not with its
//! capacity, so that a large arena costs a small test nothing.

// Unoptimised, these take a fraction of the instructions of `get_unchecked`.
use core::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use crate::base::arena::{self, Region};

const END: u32 = u32::MAX;
const FIRST_BUCKETS: usize = 32;

#[derive(Clone, Copy)]
struct Entry<T> {
    key: u64,
    next: u32,
    value: T,
}

/// Entries keep their index until [`Table::retain`]. Several may have one key.
///
/// The first `len` entries and the first `used_buckets` buckets are initialised.
pub struct Table<T: 'static> {
    entries: Region<Entry<T>>,
    buckets: Region<u32>,
    len: usize,
    used_buckets: usize,
}

impl<T: Copy> Table<T> {
    pub const EMPTY: Self = Self {
        entries: arena::empty(),
        buckets: arena::empty(),
        len: 0,
        used_buckets: 0,
    };

    pub fn new(mut region: Region) -> Self {
        let capacity = region.len() / (size_of::<Entry<T>>() + size_of::<u32>());
        let buckets = arena::carve(&mut region, capacity * size_of::<u32>());
        let entries = arena::carve(&mut region, usize::MAX);
        Self {
            entries,
            buckets,
            ..Self::EMPTY
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Gives up three quarters of the unused room, and says how many entries fitted before.
    #[allow(dead_code, reason = "only a race search borrows room")]
    pub fn lend_room(&mut self) -> (Region, usize) {
        let capacity = self.entries.len();
        let kept = self.len + (capacity - self.len) / 4;
        let (kept, lent) = core::mem::take(&mut self.entries).split_at_mut(kept);
        self.entries = kept;
        // SAFETY: any bytes are a valid `MaybeUninit<u8>`.
        (unsafe { lent.align_to_mut().1 }, capacity)
    }

    /// # Safety
    /// `capacity` is from the last [`Self::lend_room`], whose region nobody uses any more.
    #[allow(dead_code, reason = "only a race search borrows room")]
    pub unsafe fn take_room_back(&mut self, capacity: usize) {
        let start = self.entries.as_mut_ptr();
        // SAFETY: the lent entries follow the kept ones, and are the table's own again.
        self.entries = unsafe { core::slice::from_raw_parts_mut(start, capacity) };
    }

    pub fn clear(&mut self) {
        (self.len, self.used_buckets) = (0, 0);
    }

    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn live(&self) -> &[Entry<T>] {
        // SAFETY: the first `len` entries exist and are initialised.
        unsafe { &*slice_from_raw_parts(self.entries.as_ptr() as _, self.len) }
    }

    /// The bucket of `key`, in a table that has some.
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn bucket(&self, key: u64) -> usize {
        let mixed = (key ^ (key >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        mixed as usize & self.used_buckets.wrapping_sub(1)
    }

    /// The index of an entry with `key` that is `wanted`.
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    pub fn find(&self, key: u64, wanted: impl Fn(&T) -> bool) -> Option<usize> {
        if self.len == 0 {
            return None;
        }
        // SAFETY: a table with entries has initialised buckets, and `bucket` names one of them.
        let mut index =
            unsafe { self.buckets.get_unchecked(self.bucket(key)).assume_init() } as usize;
        loop {
            let entry = self.live().get(index)?;
            if entry.key == key && wanted(&entry.value) {
                return Some(index);
            }
            index = entry.next as usize;
        }
    }

    /// Adds an entry and gives its index, or `None` if the table is full.
    #[inline]
    pub fn insert(&mut self, key: u64, value: T) -> Option<usize> {
        let index = self.len;
        if index >= self.used_buckets {
            self.grow()?;
        }
        let next = END;
        self.entries
            .get_mut(index)?
            .write(Entry { key, next, value });
        self.len += 1;
        self.link(index);
        Some(index)
    }

    fn grow(&mut self) -> Option<()> {
        let most = 1 << self.buckets.len().checked_ilog2()?;
        let wanted = (self.used_buckets * 2).max(FIRST_BUCKETS).min(most);
        if wanted > self.used_buckets {
            self.used_buckets = wanted;
            self.relink();
        }
        Some(())
    }

    #[inline]
    fn link(&mut self, index: usize) {
        let bucket = self.bucket(self.key(index));
        // SAFETY: `key` has checked that entry `index` is initialised, so its bucket is too.
        unsafe {
            let head = self.buckets.get_unchecked_mut(bucket).assume_init_mut();
            let entry = self.entries.get_unchecked_mut(index).assume_init_mut();
            entry.next = core::mem::replace(head, index as u32);
        }
    }

    fn relink(&mut self) {
        for bucket in self.buckets.iter_mut().take(self.used_buckets) {
            bucket.write(END);
        }
        (0..self.len).for_each(|index| self.link(index));
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            if keep(&self[index]) {
                // A plain copy would link `memmove`, which is 1.5 KiB on a microcontroller.
                if let Ok([to, from]) = self.entries.get_disjoint_mut([kept, index]) {
                    core::mem::swap(to, from);
                }
                kept += 1;
            }
        }
        self.len = kept;
        self.relink();
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.live().get(index).map(|entry| &entry.value)
    }

    pub fn key(&self, index: usize) -> u64 {
        self.live()[index].key
    }
}

impl<T: Copy> core::ops::Index<usize> for Table<T> {
    type Output = T;

    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn index(&self, index: usize) -> &T {
        &self.live()[index].value
    }
}

impl<T: Copy> core::ops::IndexMut<usize> for Table<T> {
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn index_mut(&mut self, index: usize) -> &mut T {
        let start = self.entries.as_mut_ptr() as *mut Entry<T>;
        // SAFETY: the first `len` entries exist and are initialised.
        let live = unsafe { &mut *slice_from_raw_parts_mut(start, self.len) };
        &mut live[index].value
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::{region, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_agrees_with_a_hash_map(bytes in 0..8192usize, keys in prop::collection::vec(0..400u64, 0..600)) {
            let mut table = Table::<u64>::new(region(bytes));
            let mut model = HashMap::new();
            for key in keys {
                let found = table.find(key << 12, |_| true).map(|index| table[index]);
                prop_assert_eq!(found, model.get(&key).copied());
                if key % 97 == 0 {
                    table.retain(|value| value % 2 == 0);
                    model.retain(|_, value| *value % 2 == 0);
                } else if found.is_none() && table.insert(key << 12, key).is_some() {
                    model.insert(key, key);
                }
                prop_assert_eq!(table.len(), model.len());
            }
        }
    }
}
