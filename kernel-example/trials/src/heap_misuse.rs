//! Wrong frees, writes before a block and wrong refunds, each beside a twin that must pass.

use alloc::alloc::{GlobalAlloc, Layout, alloc, dealloc};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};

use kharness::ledger::{self, Ledger, QUOTA};
use kharness::{Tracked, check, check_eq, scratch};

fn layout((size, align): (usize, usize)) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

fn allocate(shape: (usize, usize)) -> *mut u8 {
    // SAFETY: No layout here is empty.
    let block = black_box(unsafe { alloc(layout(shape)) }); // at: the allocation
    check!(block.addr().is_multiple_of(shape.1));
    block
}

fn free(block: *mut u8, shape: (usize, usize)) {
    // SAFETY: None in the planted cases. The harness keeps a wrong free from the allocator.
    unsafe { dealloc(black_box(block), layout(shape)) }; // at: the free
}

#[kharness::test(cases(
    first = (0, 8),
    just_before = (-1, 8),
    well_before = (-16, 1),
    first_of_a_page = (0, 4096),
    before_a_page = (-3, 4096),
    first_of_a_large_page = (0, 65536),
    before_a_large_page = (-8, 65536),
    first_of_a_huge_page = (0, 2 << 20),
))]
fn writes(offset: isize, align: usize) {
    let block = allocate((40, align));
    // SAFETY: None before the start, where the red zone takes the byte.
    unsafe { block.offset(offset).write_volatile(0) };
    free(block, (40, align));
}

#[kharness::test(cases(first = 0, before = -1))]
fn writes_to_a_block_that_stays(offset: isize) {
    let block = ledger::permanent(|| allocate((40, 8)));
    // SAFETY: None before the start, where the red zone takes the byte.
    unsafe { block.offset(offset).write_volatile(0) };
}

#[kharness::test(cases(
    right = (48, 64),
    smaller = (47, 64),
    larger = (4800, 64),
    less_aligned = (48, 1),
    more_aligned = (48, 65536),
))]
fn frees_as(size: usize, align: usize) {
    free(allocate((48, 64)), (size, align));
}

#[kharness::test(cases(before = -1, after = 48))]
fn writes_beside_a_freed_block(offset: isize) {
    let block = allocate((48, 8));
    free(block, (48, 8));
    // SAFETY: None. The block and its red zones are still in quarantine.
    unsafe { block.offset(offset).write_volatile(0) };
}

#[kharness::test]
fn frees_an_interior_pointer() {
    let block = allocate((96, 8));
    free(block.wrapping_add(32), (64, 8));
    free(block, (96, 8));
}

#[kharness::test]
fn frees_stack_memory() {
    free(black_box([0u64; 32])[8..].as_mut_ptr().cast(), (16, 8));
}

/// Each pair runs on one kernel: the first of it allocates the block that the second frees.
#[kharness::test(cases(
    a_allocates = None,
    a_right = Some((0, 96)),
    b_allocates = None,
    b_smaller = Some((0, 64)),
    c_allocates = None,
    c_interior = Some((32, 64)),
))]
fn older(free_as: Option<(usize, usize)>) {
    static BLOCK: AtomicPtr<u8> = AtomicPtr::new(core::ptr::null_mut());
    match free_as {
        None => BLOCK.store(ledger::permanent(|| allocate((96, 8))), SeqCst),
        Some((offset, size)) => free(BLOCK.load(SeqCst).wrapping_add(offset), (size, 8)),
    }
}

#[kharness::test(cases(once = 1, twice = 2))]
fn refunds(times: u32) {
    QUOTA.charge(70, 100);
    (0..times).for_each(|_| QUOTA.refund(70, 100)); // at: the refund
}

#[kharness::test(cases(a_charges = None, b_in_part = Some(60), c_the_rest = Some(40), d_more = Some(1)))]
fn refunds_an_older_charge(refund: Option<usize>) {
    match refund {
        None => ledger::permanent(|| QUOTA.charge(71, 100)),
        Some(amount) => QUOTA.refund(71, amount),
    }
}

#[kharness::test]
fn refunds_the_tests_charge_inside_permanent() {
    QUOTA.charge(72, 100);
    ledger::permanent(|| QUOTA.refund(72, 100));
}

#[kharness::test]
fn refunds_more_accounts_than_are_listed() {
    (1000..3000).for_each(|account| QUOTA.charge(account, 2));
    (1000..3000).for_each(|account| QUOTA.refund(account, 2));
}

static KERNEL_WAS_USED: AtomicBool = AtomicBool::new(false);

#[kharness::test]
fn releases_twice() {
    static SOCKETS: Ledger = Ledger::new("sockets");
    KERNEL_WAS_USED.store(true, SeqCst);
    SOCKETS.acquire(1, 1);
    (0..2).for_each(|_| SOCKETS.release(1));
}

#[kharness::test]
fn follows_a_double_release() {
    check!(!KERNEL_WAS_USED.load(SeqCst));
}

/// An allocator that is no `static` is never called after it has gone.
#[kharness::test(cases(in_place = false, after_a_move = true))]
fn drops_its_own_allocator(moves: bool) {
    static LIVE_AT: AtomicUsize = AtomicUsize::new(0);
    struct Local(#[expect(dead_code, reason = "it gives it an address")] u64);

    // SAFETY: Each block is the test's scratch buffer, which only one has at a time.
    unsafe impl GlobalAlloc for Local {
        unsafe fn alloc(&self, _: Layout) -> *mut u8 {
            MEMORY.load(SeqCst)
        }

        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {
            check_eq!(core::ptr::from_ref(self).addr(), LIVE_AT.load(SeqCst));
        }
    }

    static MEMORY: AtomicPtr<u8> = AtomicPtr::new(core::ptr::null_mut());
    let mut memory = scratch(256);
    MEMORY.store(memory.as_mut_ptr(), SeqCst);
    {
        let tracked = Tracked::new(Local(0));
        LIVE_AT.store((&raw const *tracked).addr(), SeqCst);
        // SAFETY: The block is freed with its layout.
        unsafe { tracked.dealloc(tracked.alloc(layout((8, 8))), layout((8, 8))) };
        if moves {
            LIVE_AT.store(0, SeqCst);
            drop(black_box(Box::new(tracked)));
        }
    }
    LIVE_AT.store(0, SeqCst);
}

#[kharness::test(cases(within = 7, beyond = 8))]
#[should_panic]
fn panics_with_many_scratch_buffers(offset: usize) {
    let mut buffers = Vec::from_iter((0..40).map(|_| scratch(8)));
    // SAFETY: None outside the buffer, where a guard takes the byte.
    unsafe { buffers[20].as_mut_ptr().add(offset).write_volatile(1) };
    panic!("as expected");
}
