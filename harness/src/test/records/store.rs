//! The table of records, as a plain type that reports nothing.

use core::alloc::Layout;

use super::Ledger;
use crate::base::arena::{self, Region};
use crate::base::backtrace::{DEPTH, StackWalk};
use crate::base::origins::{Origin, Origins};
use crate::base::table::Table;

pub const NO_LAYOUT: Layout = Layout::new::<()>();

const RELEASED: isize = isize::MIN;
const NO_ORIGIN: u16 = u16::MAX;

/// What must release an item: the test, or one round of a sweep or race search in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Test,
    Round,
}

/// One item, or one account's balance.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub ledger: &'static Ledger,
    /// How much would leak. It is 0 or less for what may stay.
    pub amount: isize,
    /// The size of a heap block, or 0 if it is none or is too large for this field.
    block_size: u32,
    block_align_log2: u8,
    origin: u16,
    pub scope: Scope,
}

impl Record {
    #[inline(always)]
    pub fn is_released(&self) -> bool {
        self.amount == RELEASED
    }

    pub fn block_layout(&self) -> Option<Layout> {
        let layout = Layout::from_size_align(self.block_size as usize, 1 << self.block_align_log2);
        layout.ok().filter(|layout| layout.size() > 0)
    }

    #[inline(always)]
    fn with_layout(self, layout: Layout) -> Self {
        Self {
            block_size: layout.size().try_into().unwrap_or(0),
            block_align_log2: layout.align().trailing_zeros() as u8,
            ..self
        }
    }

    /// Whether both are of one ledger, and were acquired by one backtrace.
    pub fn is_from_same_place(&self, other: &Self) -> bool {
        self.origin == other.origin && self.ledger.is(other.ledger)
    }
}

pub struct Records {
    pub(super) items: Table<Record>,
    /// Each is marked with the ledger whose leak from there was last sent to the host.
    origins: Origins<Option<&'static Ledger>>,
    /// The scope of what is acquired now.
    pub scope: Scope,
    /// For each scope, how many of its records would leak.
    held: [usize; 2],
    /// For each scope, whether it has recorded an item that may stay.
    keeps_items: [bool; 2],
    /// How many items were held when there was first no room for another, or 0.
    pub full_at: usize,
}

impl Records {
    pub const EMPTY: Self = Self {
        items: Table::EMPTY,
        origins: Origins::EMPTY,
        scope: Scope::Test,
        held: [0; 2],
        keeps_items: [false; 2],
        full_at: 0,
    };

    pub fn new(mut region: Region) -> Self {
        // 1 MiB holds far fewer origins than `NO_ORIGIN`.
        let for_origins = (region.len() / 4).min(1 << 20);
        let origins = match DEPTH {
            0 => Origins::EMPTY,
            _ => Origins::new(arena::carve(&mut region, for_origins)),
        };
        Self {
            origins,
            items: Table::new(region),
            ..Self::EMPTY
        }
    }

    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn find(&self, ledger: &'static Ledger, id: u64) -> Option<usize> {
        self.items.find(id, |record| record.ledger.is(ledger))
    }

    pub fn get(&self, ledger: &'static Ledger, id: u64) -> Option<&Record> {
        self.find(ledger, id).map(|index| &self.items[index])
    }

    /// Each record with its id.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Record)> {
        (0..self.items.len()).map(|index| (self.items.key(index), &self.items[index]))
    }

    /// The records that would leak if `scope` ended now.
    pub fn leaks(&self, scope: Scope) -> impl Iterator<Item = (u64, &Record)> {
        self.iter()
            .filter(move |(_, record)| record.scope == scope && record.amount > 0)
    }

    #[inline]
    pub fn has_leaks(&self, scope: Scope) -> bool {
        self.held[scope as usize] > 0
    }

    /// Whether anything that `scope` acquired may still be live.
    #[inline]
    pub fn has_live_items(&self, scope: Scope) -> bool {
        self.has_leaks(scope) || self.keeps_items[scope as usize]
    }

    /// Where the record's item was acquired, if that is known.
    pub fn origin_of(&self, record: &Record) -> Option<Origin<'_>> {
        (DEPTH != 0).then(|| self.origins.get(record.origin.into()))?
    }

    /// Notes that the host has been sent the origin that `record` has. Says whether that is news.
    pub fn mark_sent(&mut self, record: &Record) -> bool {
        let sent_for = self.origins.mark(record.origin.into());
        let earlier = sent_for.replace(record.ledger);
        earlier.is_none_or(|earlier| !earlier.is(record.ledger))
    }

    /// The index of this backtrace. When there is no room for it, the record goes without.
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn store_origin(&mut self, walk: StackWalk) -> u16 {
        if DEPTH != 0
            && let Some(index) = self.origins.store(walk)
        {
            return index as u16;
        }
        NO_ORIGIN
    }

    #[inline(always)]
    fn record(&self, ledger: &'static Ledger, amount: isize, origin: u16) -> Record {
        Record {
            ledger,
            amount,
            block_size: 0,
            block_align_log2: 0,
            origin,
            scope: self.scope,
        }
    }

    /// Records a new item, of which `amount` would leak. What is no heap block has [`NO_LAYOUT`].
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    pub fn acquire(
        &mut self,
        ledger: &'static Ledger,
        id: u64,
        amount: isize,
        layout: Layout,
        walk: StackWalk,
    ) {
        if amount <= 0 {
            self.keeps_items[self.scope as usize] = true;
        }
        let origin = self.store_origin(walk);
        let record = self.record(ledger, amount, origin).with_layout(layout);
        self.store(self.find(ledger, id), id, record);
    }

    /// Records a heap block that replaces `old`, and of which `growth` more would leak. So of a
    /// block from before the test, only the growth can leak.
    pub fn replace(
        &mut self,
        old: Record,
        id: u64,
        growth: isize,
        layout: Layout,
        walk: StackWalk,
    ) {
        let amount = old.amount.saturating_add(growth).max(RELEASED + 1);
        if old.amount > 0 && amount > 0 {
            let record = Record { amount, ..old }.with_layout(layout);
            self.store(self.find(old.ledger, id), id, record);
        } else {
            self.acquire(old.ledger, id, amount, layout, walk);
        }
    }

    /// Marks an item as released, and gives its record as it was, or `None` for a second release.
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    pub fn release(&mut self, ledger: &'static Ledger, id: u64) -> Option<Record> {
        let Some(index) = self.find(ledger, id) else {
            self.store(None, id, self.record(ledger, RELEASED, NO_ORIGIN));
            return Some(self.record(ledger, 0, NO_ORIGIN));
        };
        let record = self.items[index];
        self.set_amount(index, RELEASED);
        (!record.is_released()).then_some(record)
    }

    fn find_balance(&self, ledger: &'static Ledger, account: u64, scope: Scope) -> Option<usize> {
        let wanted = |record: &Record| record.ledger.is(ledger) && record.scope == scope;
        self.items.find(account, wanted)
    }

    /// Adds to what the current scope has charged to `account`.
    pub fn charge(
        &mut self,
        ledger: &'static Ledger,
        account: u64,
        amount: usize,
        walk: StackWalk,
    ) {
        let index = self.find_balance(ledger, account, self.scope);
        let owed = index.map_or(0, |index| self.items[index].amount);
        let origin = self.store_origin(walk);
        let record = self.record(ledger, owed.saturating_add_unsigned(amount), origin);
        self.store(index, account, record);
    }

    /// What the round and the test have charged to `account`, and not refunded.
    pub fn owed(&self, ledger: &'static Ledger, account: u64) -> usize {
        let balances = [Scope::Round, Scope::Test].map(|it| self.find_balance(ledger, account, it));
        let amounts = balances.into_iter().flatten();
        amounts.map(|index| self.items[index].amount as usize).sum()
    }

    /// Cancels up to `amount` of the round's charges, and then of the test's.
    pub fn refund(&mut self, ledger: &'static Ledger, account: u64, mut amount: usize) {
        for scope in [Scope::Round, Scope::Test] {
            if let Some(index) = self.find_balance(ledger, account, scope) {
                let owed = self.items[index].amount as usize;
                self.set_amount(index, owed.saturating_sub(amount) as isize);
                amount = amount.saturating_sub(owed);
            }
        }
    }

    /// Lets the leaks that are `chosen` stay, and gives their number and their sum.
    pub fn write_off(&mut self, scope: Scope, chosen: &dyn Fn(&Record) -> bool) -> (usize, usize) {
        let (mut count, mut sum) = (0, 0usize);
        for index in 0..self.items.len() {
            let record = self.items[index];
            if record.scope == scope && record.amount > 0 && chosen(&record) {
                (count, sum) = (count + 1, sum.saturating_add(record.amount as usize));
                self.set_amount(index, 0);
                self.keeps_items[scope as usize] = true;
            }
        }
        (count, sum)
    }

    /// Ends a round, whose items the rest of its test can still use, or forgets a test's records.
    #[inline]
    pub fn end(&mut self, scope: Scope) {
        let [test, round] = core::mem::take(&mut self.keeps_items);
        self.scope = Scope::Test;
        if scope == Scope::Round {
            self.keeps_items[Scope::Test as usize] = test || round;
        } else {
            self.items.clear();
            self.origins.clear();
        }
    }

    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn set_amount(&mut self, index: usize, amount: isize) {
        let record = &mut self.items[index];
        let held = &mut self.held[record.scope as usize];
        *held = *held + usize::from(amount > 0) - usize::from(record.amount > 0);
        record.amount = amount;
    }

    /// Overwrites the record at `index`, or adds one.
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn store(&mut self, index: Option<usize>, id: u64, record: Record) {
        if let Some(index) = index {
            self.set_amount(index, 0);
            self.items[index] = record;
        } else if self.items.insert(id, record).is_none() && !self.insert_when_full(id, record) {
            return;
        }
        self.held[record.scope as usize] += usize::from(record.amount > 0);
    }

    /// Adds a record to a full table, in place of those that cannot leak.
    #[cold]
    fn insert_when_full(&mut self, id: u64, record: Record) -> bool {
        // Compacting a table that stays nearly full would take quadratic time.
        let (held, capacity) = (self.held[0] + self.held[1], self.items.len());
        let worthwhile = held < capacity - capacity / 32;
        if worthwhile {
            self.items.retain(|record| record.amount > 0);
        }
        let stored = worthwhile && self.items.insert(id, record).is_some();
        if !stored && record.amount > 0 && self.full_at == 0 {
            self.full_at = held.max(1);
        }
        stored
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::collections::BTreeMap;
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::{region, seeded};

    static ITEMS: Ledger = Ledger::new("items");
    static OTHERS: Ledger = Ledger::new("others");

    fn leaks(records: &Records, scope: Scope) -> BTreeMap<u64, isize> {
        let leaks = records.leaks(scope);
        leaks.map(|(id, record)| (id, record.amount)).collect()
    }

    #[test]
    fn a_second_release_is_seen_for_older_items_too_and_in_its_own_ledger_only() {
        let mut records = Records::new(region(4096));
        records.acquire(&ITEMS, 1, 1, NO_LAYOUT, StackWalk::here());
        for id in [1, 2] {
            assert!(records.release(&ITEMS, id).is_some());
            assert!(records.release(&OTHERS, id).is_some());
            assert!(records.release(&ITEMS, id).is_none());
        }
    }

    #[test]
    fn only_the_growth_of_an_older_block_can_leak() {
        let mut records = Records::new(region(4096));
        let mut old = records.release(&ITEMS, 1).unwrap();
        for (id, growth, leaked) in [(2, -10, None), (3, 30, Some(20)), (4, -20, None)] {
            records.replace(old, id, growth, NO_LAYOUT, StackWalk::here());
            assert_eq!(leaks(&records, Scope::Test).get(&id).copied(), leaked);
            assert!(records.has_live_items(Scope::Test));
            old = records.release(&ITEMS, id).unwrap();
        }
    }

    #[test]
    fn a_refund_cancels_the_rounds_charges_first() {
        let mut records = Records::new(region(4096));
        records.charge(&ITEMS, 7, 10, StackWalk::here());
        records.scope = Scope::Round;
        records.charge(&ITEMS, 7, 5, StackWalk::here());
        records.refund(&ITEMS, 7, 8);
        assert!(!records.has_leaks(Scope::Round));
        assert_eq!(leaks(&records, Scope::Test), [(7, 7)].into());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_leak_is_listed_or_the_table_says_that_it_was_full(
            bytes in 0..6000usize,
            steps in prop::collection::vec((0..200u64, any::<bool>(), any::<bool>()), 0..400),
        ) {
            let (mut records, mut model) = (Records::new(region(bytes)), BTreeMap::new());
            for (id, acquires, in_round) in steps {
                records.scope = if in_round { Scope::Round } else { Scope::Test };
                if acquires {
                    records.acquire(&ITEMS, id, 1, NO_LAYOUT, StackWalk::here());
                    model.insert(id, records.scope);
                } else {
                    records.release(&ITEMS, id);
                    model.remove(&id);
                }
            }
            for scope in [Scope::Test, Scope::Round] {
                let found = Vec::from_iter(leaks(&records, scope).into_keys());
                let held = model.iter().filter(|(_, own)| **own == scope).map(|(id, _)| *id);
                let held = Vec::from_iter(held);
                prop_assert_eq!(records.has_leaks(scope), !found.is_empty());
                prop_assert!(found.iter().all(|id| held.contains(id)));
                prop_assert!(found == held || records.full_at > 0);
            }
        }
    }
}
