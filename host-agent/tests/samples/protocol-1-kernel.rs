//! A kernel that is built with the harness of the first release, and so speaks protocol 1.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kharness::{check_eq, fault, qemu, race};
use linked_list_allocator::LockedHeap;

#[global_allocator]
static HEAP: kharness::Tracked<LockedHeap> = kharness::Tracked::new(LockedHeap::empty());

kharness_boot::entry!(boot);

fn boot(_: kharness_boot::BootInfo) -> ! {
    static mut MEMORY: [u8; 65536] = [0; _];
    // SAFETY: this runs once, and nothing else names the memory.
    unsafe { HEAP.lock().init((&raw mut MEMORY).cast(), 65536) };
    kharness::run(qemu::pc(), kharness::arena!(4 << 20))
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    kharness::on_panic(info);
    qemu::debug_exit(false)
}

#[inline(never)]
fn buffer() -> Option<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(24).ok()?; // at: the allocation
    Some(black_box(buffer))
}

#[kharness::test]
fn passes() {
    kharness::println!("a log line");
}

#[kharness::test]
fn fails() {
    check_eq!(black_box(1), 2); // at: the check
}

#[kharness::test]
fn panics() {
    assert!(black_box(false), "on purpose"); // at: the panic
}

#[kharness::test]
#[should_panic(expected = "on purpose")]
fn panics_as_expected() {
    panics();
}

#[kharness::test]
fn leaks() {
    core::mem::forget(buffer());
}

#[kharness::test]
fn leaks_on_an_error_path() {
    fault::sweep(|| {
        if let (Some(first), None) = (buffer(), buffer()) {
            core::mem::forget(first);
        }
    });
}

#[kharness::test(timeout_ms = 2000)]
fn hangs_on_an_error_path() {
    fault::sweep(|| {
        let failed = buffer().is_none();
        while black_box(failed) {} // at: the hang
    });
}

#[kharness::test]
fn loses_an_update() {
    let add = |sum: &AtomicU32| sum.store(sum.load(SeqCst) + 1, SeqCst); // at: the race
    race::explore(AtomicU32::default, add, add, |sum| {
        check_eq!(sum.load(SeqCst), 2);
    });
}

#[kharness::test]
fn runs_out_of_budget() {
    let add = |sum: &AtomicU32| (0..8).for_each(|_| _ = sum.fetch_add(1, SeqCst));
    race::Explorer::new()
        .budget(3)
        .explore(AtomicU32::default, add, add, |_| ());
}
