//! Races that a simpler search would miss.

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::hint::{black_box, spin_loop};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::SeqCst};

use kharness::race::{Explorer, explore};
use kharness::{check, check_eq};

fn add(counter: &AtomicU32) {
    counter.store(counter.load(SeqCst) + 1, SeqCst);
}

/// Neither serial order touches `counter` from both sides.
#[kharness::test]
fn memory_that_only_a_preemption_shares() {
    let a = |(busy, counter): &(AtomicBool, AtomicU32)| {
        busy.store(true, SeqCst);
        let before = counter.load(SeqCst);
        let between = counter.load(SeqCst);
        check!(before == between || between != 1);
        busy.store(false, SeqCst);
    };
    let b = |(busy, counter): &(AtomicBool, AtomicU32)| {
        if busy.load(SeqCst) {
            counter.store(1, SeqCst);
            counter.store(2, SeqCst);
        }
    };
    explore(Default::default, a, b, |_| ());
}

/// The last pass shows that `counter` is shared, so only its repeat preempts there.
#[kharness::test]
fn memory_that_only_the_last_preemption_shares() {
    let a = |(busy, counter): &(AtomicBool, AtomicU32)| {
        busy.store(true, SeqCst);
        check_eq!(counter.load(SeqCst), counter.load(SeqCst));
        busy.store(false, SeqCst);
    };
    let b = |(busy, counter): &(AtomicBool, AtomicU32)| {
        if busy.load(SeqCst) {
            counter.store(1, SeqCst);
        }
    };
    let explorer = Explorer::new().preemptions(1);
    explorer.explore(Default::default, a, b, |_| ());
}

#[kharness::test]
fn a_variable_on_a_stack() {
    type Loan = (AtomicPtr<AtomicU32>, AtomicBool);
    let lend = |(pointer, done): &Loan| {
        let counter = AtomicU32::new(0);
        pointer.store((&raw const counter).cast_mut(), SeqCst);
        add(&counter);
        while !done.load(SeqCst) {}
        check_eq!(counter.load(SeqCst), 2);
    };
    let borrow = |(pointer, done): &Loan| {
        while pointer.load(SeqCst).is_null() {}
        // SAFETY: The lender waits for `done`.
        unsafe { &*pointer.load(SeqCst) }.fetch_add(1, SeqCst);
        done.store(true, SeqCst);
    };
    explore(Loan::default, lend, borrow, |_| ());
}

#[kharness::test]
fn a_torn_string_instruction() {
    struct Bytes(UnsafeCell<[u8; 4]>);
    // SAFETY: Only the instruction below writes them.
    unsafe impl Sync for Bytes {}
    let fill = |byte: u8| {
        // SAFETY: It writes the four bytes.
        move |bytes: &Bytes| unsafe {
            core::arch::asm!("rep stosb", in("al") byte, inout("rdi") bytes.0.get() => _, inout("rcx") 4usize => _);
        }
    };
    explore(
        || Bytes([0; 4].into()),
        fill(1),
        fill(2),
        |bytes| {
            // SAFETY: Both sides have ended.
            kharness::check_matches!(unsafe { *bytes.0.get() }, [1, 1, 1, 1] | [2, 2, 2, 2]);
        },
    );
}

#[kharness::test]
fn a_leak_under_one_schedule() {
    let initialise = |slot: &AtomicPtr<u64>| {
        if slot.load(SeqCst).is_null() {
            slot.store(Box::into_raw(Box::new(7)), SeqCst); // at: made twice
        }
    };
    explore(AtomicPtr::default, initialise, initialise, |slot| {
        // SAFETY: One of the sides has stored a box.
        drop(unsafe { Box::from_raw(slot.load(SeqCst)) });
    });
}

#[kharness::test]
fn a_page_fault_under_one_schedule() {
    static VALUE: u32 = 1;
    const UNMAPPED: *mut u32 = 0x7000_0000_0000_usize as _;
    let valid = || (&raw const VALUE).cast_mut();
    let swap = |pointer: &AtomicPtr<u32>| {
        pointer.store(UNMAPPED, SeqCst); // at: dangling
        pointer.store(valid(), SeqCst);
    };
    // SAFETY: None: the pointer dangles for a moment.
    let read = |pointer: &AtomicPtr<u32>| _ = black_box(unsafe { *pointer.load(SeqCst) });
    explore(|| AtomicPtr::new(valid()), swap, read, |_| ());
}

#[kharness::test]
fn a_deadlock_of_loops_that_count() {
    let wait_then_set = |own: usize| {
        move |flags: &[AtomicBool; 2]| {
            let mut spins = 0u64;
            while !flags[1 - own].load(SeqCst) {
                spins = black_box(spins + 1);
                spin_loop();
            }
            flags[own].store(true, SeqCst);
        }
    };
    explore(Default::default, wait_then_set(0), wait_then_set(1), |_| ());
}

#[kharness::test]
fn the_second_search_of_a_test() {
    let atomically = |counter: &AtomicU32| _ = counter.fetch_add(1, SeqCst);
    let verify = |counter: &AtomicU32| check_eq!(counter.load(SeqCst), 2);
    explore(AtomicU32::default, atomically, atomically, verify);
    explore(AtomicU32::default, add, add, verify);
}
