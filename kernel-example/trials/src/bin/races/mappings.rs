//! Page tables. A case `racy` has a race, and its twin `sound` has none.

use core::hint::black_box;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use kernel_example::sched::Lock;
use kharness::check_eq;
use kharness::race::explore;
use x86_64::VirtAddr;
use x86_64::instructions::tlb;
use x86_64::registers::control::Cr3;

#[repr(align(4096))]
struct Page([AtomicU64; 512]);

/// Three page tables, from the top down, and two pages of data.
static PAGES: [Page; 5] = [const { Page([const { AtomicU64::new(0) }; 512]) }; 5];

/// The entry of the top table that these tests use.
const SLOT: usize = 77;

fn entry_for(page: usize) -> u64 {
    &raw const PAGES[page] as u64 | 0b11
}

fn set_entry(table: usize, entry: u64) {
    PAGES[table].0[0].store(entry, SeqCst);
    tlb::flush(VirtAddr::new((SLOT << 39) as u64));
}

/// Maps the first page of data a second time, and gives its first word there.
fn map() -> &'static AtomicU64 {
    let root = Cr3::read().0.start_address().as_u64() as *mut u64;
    // SAFETY: RAM is mapped one to one, and the kernel does not use the slot.
    unsafe { root.add(SLOT).write_volatile(entry_for(0)) };
    (0..3).for_each(|table| set_entry(table, entry_for(table + 1)));
    // SAFETY: It has just been mapped.
    unsafe { &*((SLOT << 39) as *const AtomicU64) }
}

#[kharness::test(cases(racy = false, sound = true))]
fn one_word_at_two_addresses(atomic: bool) {
    let (direct, mapped) = (&PAGES[3].0[0], map());
    let add = |word: &AtomicU64| match atomic {
        true => _ = word.fetch_add(1, SeqCst),
        false => word.store(word.load(SeqCst) + 1, SeqCst),
    };
    let verify = |_: &()| check_eq!(direct.load(SeqCst), 2);
    explore(
        || direct.store(0, SeqCst),
        |_| add(direct),
        |_| add(mapped),
        verify,
    );
}

/// The read that comes too late is not the first of its page.
fn read_against_unmap(table: usize, holds_lock: bool) {
    let mapped = map();
    let read = |is_mapped: &Lock<bool>| {
        let guard = is_mapped.lock();
        if *guard {
            black_box(mapped.load(SeqCst));
            let _held = holds_lock.then_some(guard);
            black_box(mapped.load(SeqCst)); // at: unmapped
        }
    };
    let unmap = |is_mapped: &Lock<bool>| {
        *is_mapped.lock() = false;
        set_entry(table, 0);
    };
    explore(|| (map(), Lock::new(true)).1, read, unmap, |_| ());
}

#[kharness::test(cases(racy = false, sound = true))]
fn a_page_is_unmapped(holds_lock: bool) {
    read_against_unmap(2, holds_lock);
}

#[kharness::test(cases(racy = false, sound = true))]
fn a_page_table_is_unmapped(holds_lock: bool) {
    read_against_unmap(0, holds_lock);
}

/// As in copy-on-write: a write between the copy and the new mapping is lost.
#[kharness::test(cases(racy = false, sound = true))]
fn a_page_is_moved(waits: bool) {
    let mapped = map();
    let setup = || {
        map().store(0, SeqCst);
        AtomicBool::new(false)
    };
    let write = |moved: &AtomicBool| {
        while waits && !moved.load(SeqCst) {}
        mapped.store(1, SeqCst);
    };
    let relocate = |moved: &AtomicBool| {
        PAGES[4].0[0].store(PAGES[3].0[0].load(SeqCst), SeqCst);
        set_entry(2, entry_for(4));
        moved.store(true, SeqCst);
    };
    explore(setup, write, relocate, |_| {
        check_eq!(mapped.load(SeqCst), 1)
    });
}
