//! The records of all ledgers for the running test.
//!
//! A released record stays until its id is used again or room runs out, which is how a second
//! release is seen. Backtraces are stored once for each origin, not once for each record.

use core::sync::atomic::{AtomicBool, Ordering};

use super::quarantine::{self, Quarantine};
use super::{HEAP, Ledger};
use crate::base::arena::{self, Region};
use crate::base::backtrace::{DEPTH, Trace, Walk};
use crate::base::lock::Lock;
use crate::base::table::Table;
use crate::test::report::{Bucket, Note, Place};

pub const RELEASED: isize = isize::MIN;
const NO_ORIGIN: u16 = u16::MAX;

pub static BOOK: Lock<Book> = Lock::new(Book {
    records: Table::EMPTY,
    origins: Table::EMPTY,
    quarantine: Quarantine::EMPTY,
    scope: Scope::Test,
    held: [0; 2],
    keeps_blocks: [false; 2],
    full_at: 0,
});

/// Whether a test is running. It changes only under the lock.
pub static OPEN: AtomicBool = AtomicBool::new(false);

/// What must release an item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Test,
    Round,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub ledger: &'static Ledger,
    /// How much would leak: 0 or less for what may stay, and [`RELEASED`] for what is gone.
    pub amount: isize,
    /// For a heap block, how far in its red zone lies. Otherwise 0.
    pub size: u32,
    pub origin: u16,
    pub scope: Scope,
}

pub struct Book {
    pub records: Table<Record>,
    pub origins: Table<Trace>,
    pub quarantine: Quarantine,
    pub scope: Scope,
    /// For each scope, how many of its records would leak.
    pub held: [usize; 2],
    /// For each scope, whether it has recorded a heap block that may stay.
    pub keeps_blocks: [bool; 2],
    /// How many items were live when there was first no room for another, or 0.
    pub full_at: usize,
}

pub fn install(mut region: Region) {
    let size = region.len();
    let mut book = BOOK.lock();
    book.quarantine = Quarantine::new(&mut region, size / 8);
    if DEPTH != 0 {
        // This holds far fewer than `NO_ORIGIN`.
        book.origins = Table::new(arena::carve(&mut region, (size / 4).min(1 << 20)));
    }
    book.records = Table::new(region);
}

#[cfg_attr(not(target_arch = "arm"), inline(always))]
pub fn is_open() -> bool {
    crate::ENABLED && OPEN.load(Ordering::Relaxed)
}

#[inline]
pub fn acquire(ledger: &'static Ledger, id: u64, size: usize, walk: Walk) {
    let amount = if super::is_permanent() { 0 } else { size };
    BOOK.lock().enter(ledger, id, amount as isize, size, walk);
}

/// A second record of one id would replace the first, and so hide a leak or a shared frame.
pub fn acquire_once(ledger: &'static Ledger, id: u64, size: usize, walk: Walk) {
    let book = BOOK.lock();
    if (book.find(ledger, id)).is_some_and(|index| book.records[index].amount > 0) {
        let what = format_args!("acquired again before its release");
        book.report(ledger, id, what, Some(walk.clone()));
    }
    drop(book);
    acquire(ledger, id, size.clamp(1, isize::MAX as usize), walk);
}

pub fn release(ledger: &'static Ledger, id: u64, walk: Walk) {
    BOOK.lock().release(ledger, id, walk);
}

pub fn charge(ledger: &'static Ledger, account: u64, amount: usize, walk: Walk) {
    if amount == 0 || super::is_permanent() {
        return;
    }
    let mut book = BOOK.lock();
    let (scope, origin) = (book.scope, book.origin(walk));
    let index = book.balance(ledger, account, scope);
    let owed = index.map_or(0, |index| book.records[index].amount);
    let record = Record {
        ledger,
        amount: owed.saturating_add_unsigned(amount),
        size: 0,
        origin,
        scope,
    };
    book.store(index, account, record);
}

pub fn refund(ledger: &'static Ledger, account: u64, mut amount: usize) {
    if super::is_permanent() {
        return;
    }
    let mut book = BOOK.lock();
    for scope in [Scope::Round, Scope::Test] {
        if let Some(index) = book.balance(ledger, account, scope) {
            let owed = book.records[index].amount as usize;
            book.set_amount(index, owed.saturating_sub(amount) as isize);
            amount = amount.saturating_sub(owed);
        }
    }
}

#[inline(always)]
fn zoned_size(ledger: &Ledger, size: usize) -> u32 {
    match quarantine::ON && ledger.is(&HEAP) {
        true => size.try_into().unwrap_or(0),
        false => 0,
    }
}

impl Book {
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    pub fn find(&self, ledger: &'static Ledger, id: u64) -> Option<usize> {
        self.records.find(id, |record| record.ledger.is(ledger))
    }

    fn balance(&self, ledger: &'static Ledger, account: u64, scope: Scope) -> Option<usize> {
        let wanted = |record: &Record| record.ledger.is(ledger) && record.scope == scope;
        self.records.find(account, wanted)
    }

    /// The index of this backtrace. When there is no room for it, the record goes without.
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn origin(&mut self, walk: Walk) -> u16 {
        if DEPTH == 0 {
            return NO_ORIGIN;
        }
        let mix = |hash: u64, address| (hash ^ address as u64).wrapping_mul(0x100_0000_01b3);
        let hash = walk.clone().take(DEPTH).fold(0, mix);
        let known = self.origins.find(hash, |_| true);
        let index = known.or_else(|| self.origins.insert(hash, Trace::of(walk)));
        index.map_or(NO_ORIGIN, |index| index as u16)
    }

    /// Where the record's item was acquired.
    pub fn trace(&self, record: &Record) -> Trace {
        match record.origin {
            NO_ORIGIN => Trace::EMPTY,
            origin => self.origins[origin as usize],
        }
    }

    /// Records a new item of `size`, of which `amount` would leak.
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn enter(&mut self, ledger: &'static Ledger, id: u64, amount: isize, size: usize, walk: Walk) {
        if quarantine::ON && amount <= 0 {
            self.keeps_blocks[self.scope as usize] = true;
        }
        let record = Record {
            ledger,
            amount,
            size: zoned_size(ledger, size),
            origin: self.origin(walk),
            scope: self.scope,
        };
        self.store(self.find(ledger, id), id, record);
    }

    /// Records an item that replaces `old` and is `growth` larger. Of an item from before the
    /// test, only the growth can leak.
    pub fn carry_over(&mut self, old: Record, id: u64, growth: isize, size: usize, walk: Walk) {
        let amount = old.amount.saturating_add(growth).max(RELEASED + 1);
        if old.amount > 0 {
            let size = zoned_size(old.ledger, size);
            self.store(
                self.find(old.ledger, id),
                id,
                Record {
                    amount,
                    size,
                    ..old
                },
            );
        } else {
            self.enter(old.ledger, id, amount, size, walk);
        }
    }

    /// Marks an item as released and gives its record, or reports a second release.
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    pub fn release(&mut self, ledger: &'static Ledger, id: u64, walk: Walk) -> Option<Record> {
        let Some(index) = self.find(ledger, id) else {
            let older = Record {
                ledger,
                amount: 0,
                size: 0,
                origin: NO_ORIGIN,
                scope: self.scope,
            };
            let amount = RELEASED;
            self.store(None, id, Record { amount, ..older });
            return Some(older);
        };
        let record = self.records[index];
        if record.amount == RELEASED {
            self.report(ledger, id, format_args!("double free"), Some(walk));
            return None;
        }
        self.set_amount(index, RELEASED);
        Some(record)
    }

    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    pub fn set_amount(&mut self, index: usize, amount: isize) {
        let record = &mut self.records[index];
        let held = &mut self.held[record.scope as usize];
        *held = *held + usize::from(amount > 0) - usize::from(record.amount > 0);
        record.amount = amount;
    }

    /// Overwrites the record at `index`, or adds one.
    #[cfg_attr(not(target_arch = "arm"), inline(always))]
    fn store(&mut self, index: Option<usize>, id: u64, record: Record) {
        // The test may have ended since the caller looked.
        if !is_open() {
            return;
        }
        if let Some(index) = index {
            self.set_amount(index, 0);
            self.records[index] = record;
        } else if self.records.insert(id, record).is_none() && !self.squeeze_in(id, record) {
            return;
        }
        self.held[record.scope as usize] += usize::from(record.amount > 0);
    }

    /// Adds a record to a full table, in place of those that cannot leak.
    #[cold]
    fn squeeze_in(&mut self, id: u64, record: Record) -> bool {
        // Compacting a table that stays nearly full would take quadratic time.
        let (held, capacity) = (self.held[0] + self.held[1], self.records.len());
        let worthwhile = held < capacity - capacity / 32;
        if worthwhile {
            self.records.retain(|record| record.amount > 0);
        }
        let stored = worthwhile && self.records.insert(id, record).is_some();
        if !stored && record.amount > 0 && self.full_at == 0 {
            self.full_at = held.max(1);
        }
        stored
    }

    /// Fails the test for something done to an item: here, if there is a `walk`.
    #[cold]
    pub fn report(
        &self,
        ledger: &'static Ledger,
        id: u64,
        what: core::fmt::Arguments,
        walk: Option<Walk>,
    ) {
        let mut note = Note::new(Bucket::Failed, Place::UNKNOWN);
        note.text(format_args!("{what} ({} {:#x})", ledger.name, id as usize));
        if let Some(walk) = walk {
            note.frames(walk.take(DEPTH));
        }
        let record = self.find(ledger, id).map(|index| &self.records[index]);
        if let Some(record) = record.filter(|record| record.origin != NO_ORIGIN) {
            note.text(format_args!("\nit was allocated here:"))
                .frames(self.trace(record).frames());
        }
    }
}
