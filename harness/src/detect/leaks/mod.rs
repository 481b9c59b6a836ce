//! Finds leaks by identity: what a test acquires, it must release, and only once.

mod audit;
mod balances;
pub mod declared;
pub mod host_verdict;
pub mod quota;

use super::{Allocation, Detector, Free};
use crate::base::backtrace::{StackWalk, at_this_line};
use crate::base::own_stack;
use crate::test::permanent::is_permanent;
use crate::test::records::{self, HEAP, Ledger, NO_LAYOUT, RECORDS, Record, Records, Scope};

/// For the kernel's physical frames.
pub static FRAMES: Ledger = Ledger::new("frames");

pub struct Leaks;

impl Detector for Leaks {
    #[inline]
    fn begin(scope: Scope) {
        records::begin(scope);
    }

    #[inline]
    fn end(scope: Scope) {
        let mut records = RECORDS.lock();
        if records.has_leaks(scope) || records.full_at > 0 || declared::is_any() {
            own_stack::run(|| audit::report_leaks(&mut records, scope));
        }
        records::end(&mut records, scope);
    }

    #[inline(always)]
    fn on_alloc(allocation: &Allocation) {
        if !records::is_open() {
            return;
        }
        let (id, layout) = (allocation.block.id(), allocation.block.layout);
        let (may_stay, walk) = (is_permanent(), allocation.walk.clone());
        let mut records = RECORDS.lock();
        match allocation.replaces {
            _ if !records::is_open() => {}
            None => records.acquire(&HEAP, id, amount(layout.size(), may_stay), layout, walk),
            Some((old, old_size)) => {
                let growth = match may_stay && old.amount <= 0 {
                    true => 0,
                    false => layout.size() as isize - old_size as isize,
                };
                records.replace(old, id, growth, layout, walk);
            }
        }
    }

    #[inline(always)]
    fn on_free(free: &mut Free) {
        let Some(block) = free.hand_back else { return };
        let mut records = RECORDS.lock_within(free.interrupts_off);
        if records::is_open() {
            free.record = release(&mut records, &HEAP, block.id(), &free.walk);
            free.hand_back = free.record.and(Some(block));
        }
    }
}

/// How much of an item of `size` would leak.
#[inline(always)]
fn amount(size: usize, may_stay: bool) -> isize {
    match may_stay {
        true => 0,
        false => size.clamp(1, isize::MAX as usize) as isize,
    }
}

/// Gives the item's record, or reports a second release.
#[cfg_attr(not(target_arch = "arm"), inline(always))]
fn release(
    records: &mut Records,
    ledger: &'static Ledger,
    id: u64,
    walk: &StackWalk,
) -> Option<Record> {
    let record = records.release(ledger, id);
    if record.is_none() {
        let what = format_args!("double free");
        records::report_misuse(records, ledger, id, what, Some(walk.clone()));
    }
    record
}

impl Ledger {
    /// Records that the item `id` is taken. Reports show its `size`, and where this was called.
    /// Taking it again before it is given back fails the test.
    #[inline(always)]
    pub fn acquire(&'static self, id: u64, size: usize) {
        if records::is_open() {
            at_this_line(|walk| self.record_acquisition(id, size, walk));
        }
    }

    /// Records that the item `id` is given back. Giving it back twice fails the test.
    ///
    /// Call it before anyone else can take the item.
    #[inline(always)]
    pub fn release(&'static self, id: u64) {
        if records::is_open() {
            at_this_line(|walk| self.record_release(id, walk));
        }
    }

    fn record_acquisition(&'static self, id: u64, size: usize, walk: StackWalk) {
        let amount = amount(size, is_permanent());
        let mut records = RECORDS.lock();
        // A second record of one id would replace the first, and so hide a leak or a shared frame.
        if records.get(self, id).is_some_and(|held| held.amount > 0) {
            let what = format_args!("acquired again before its release");
            records::report_misuse(&records, self, id, what, Some(walk.clone()));
        }
        if records::is_open() {
            records.acquire(self, id, amount, NO_LAYOUT, walk);
        }
    }

    fn record_release(&'static self, id: u64, walk: StackWalk) {
        let mut records = RECORDS.lock();
        if records::is_open() {
            release(&mut records, self, id, &walk);
        }
    }
}
