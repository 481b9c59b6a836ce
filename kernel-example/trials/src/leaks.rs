//! Leaks and heap damage, each beside a test that must pass.

use alloc::alloc::{Layout, alloc, dealloc};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hint::black_box;
use core::mem::forget;

use kernel_example::mm::frames::Frame;
use kernel_example::sched::{Lock, thread};
use kharness::ledger::{self, Ledger};
use kharness::{expect_leak, ignore_leaks};

static KEPT: Lock<Option<Box<[u8; 48]>>> = Lock::new(None);
static CACHE: Lock<Vec<u8>> = Lock::new(Vec::new());
static TIMERS: Ledger = Ledger::new("timers");
const BLOCK: Layout = Layout::new::<[u8; 20]>();

#[kharness::test]
fn keeps_a_block() {
    expect_leak(48, "the next test frees it");
    *KEPT.lock() = Some(Box::new([0; 48]));
}

#[kharness::test]
fn swaps_it_for_one_of_the_same_size() {
    *KEPT.lock() = Some(black_box(Box::new([1; 48]))); // at: the same size
}

#[kharness::test]
fn frees_an_older_block() {
    KEPT.lock().take();
}

#[kharness::test]
fn leaks_from_two_places() {
    for size in 0..black_box(3) {
        forget(black_box(Vec::<u8>::with_capacity(10 + size))); // at: the first origin
    }
    forget(black_box(Box::new(1u64))); // at: the second origin
}

#[kharness::test]
fn reallocates_and_frees() {
    let mut numbers = Vec::new();
    (0..1000).for_each(|number| black_box(&mut numbers).push(number));
    numbers.shrink_to_fit();
}

#[kharness::test]
fn reallocates_and_leaks() {
    let mut bytes = black_box(Vec::<u8>::with_capacity(10));
    bytes.reserve_exact(300);
    forget(black_box(bytes));
}

#[kharness::test]
fn grows_a_cache() {
    ledger::permanent(|| CACHE.lock().reserve_exact(100));
    ledger::permanent(|| CACHE.lock().reserve_exact(200));
}

#[kharness::test]
fn grows_an_older_block() {
    CACHE.lock().reserve_exact(250);
}

#[kharness::test]
fn frees_on_another_cpu() -> kharness::Result {
    let block = thread::spawn(|| black_box(Box::new(1)))?.join();
    thread::spawn(move || drop(block))?.join();
    Ok(())
}

#[kharness::test]
fn leaks_on_another_cpu() -> kharness::Result {
    thread::spawn(|| forget(black_box(Box::new([0u8; 33]))))?.join(); // at: the thread's leak
    Ok(())
}

#[kharness::test]
fn leaves_a_thread_running() -> kharness::Result {
    forget(thread::spawn(|| thread::sleep(1 << 40))?); // at: the spawn
    Ok(())
}

#[kharness::test]
fn leaks_a_frame() {
    forget(Frame::dirty()); // at: the frame
}

#[kharness::test]
fn leaks_quota() {
    ledger::permanent(|| ledger::QUOTA.charge(7, 5));
    ledger::QUOTA.refund(7, 5);
    ledger::QUOTA.charge(7, 5); // at: the charge
}

#[kharness::test]
fn leaks_quota_and_heap() {
    ledger::QUOTA.charge(7, 5);
    forget(black_box(Box::new(1)));
}

#[kharness::test(cases(never = 0, once = 1, twice = 2))]
fn releases_a_timer(times: u32) {
    TIMERS.acquire(4, 1);
    (0..times).for_each(|_| TIMERS.release(4));
}

#[kharness::test]
fn acquires_a_timer_twice() {
    TIMERS.acquire(4, 1);
    TIMERS.acquire(4, 1); // at: the second acquisition
    TIMERS.release(4);
}

#[kharness::test]
fn leaks_the_largest_item() {
    TIMERS.acquire(4, usize::MAX);
}

#[kharness::test(cases(less = 0, exactly = 16, more = 17))]
fn expects_16_bytes(bytes: usize) {
    expect_leak(16, "a trial");
    forget(black_box(Vec::<u8>::with_capacity(bytes)));
}

#[kharness::test(cases(with_a_reason = "a trial", without = " "))]
fn ignores_leaks(why: &str) {
    ignore_leaks(why);
    forget(black_box(Box::new(1)));
}

#[kharness::test(cases(inside = 19, past_the_end = 20))]
fn writes(offset: usize) {
    // SAFETY: None past the end, where the red zone takes the byte.
    unsafe {
        let block = black_box(alloc(BLOCK)); // at: the overrun block
        block.add(offset).write_volatile(0);
        dealloc(block, BLOCK);
    }
}

#[kharness::test]
fn writes_after_the_free() {
    // SAFETY: None. The block is still in quarantine.
    unsafe {
        let block = black_box(alloc(BLOCK)); // at: the freed block
        dealloc(black_box(block), BLOCK);
        block.add(19).write_volatile(0);
    }
}

#[kharness::test(cases(inside = 19, past_the_end = 20))]
fn writes_to_a_block_that_stays(offset: usize) {
    // SAFETY: None past the end, where the red zone takes the byte.
    unsafe {
        let block = ledger::permanent(|| black_box(alloc(BLOCK)));
        block.add(offset).write_volatile(0);
    }
}

#[kharness::test(cases(inside = 19, past_the_end = 20))]
fn writes_to_a_cache_after_a_sweep(offset: usize) {
    // SAFETY: The layout is not empty.
    let block = ledger::permanent(|| black_box(unsafe { alloc(BLOCK) }));
    kharness::fault::sweep(|| _ = kharness::fault::FRAMES.should_fail());
    // SAFETY: None past the end, where the red zone takes the byte.
    unsafe { block.add(offset).write_volatile(0) };
}

#[kharness::test]
fn overruns_an_expected_leak() {
    expect_leak(20, "a trial");
    // SAFETY: None. The red zone takes the byte.
    unsafe { black_box(alloc(BLOCK)).add(20).write_volatile(0) };
}

#[kharness::test(cases(sound = (19, false), overrun = (20, false), freed = (0, true)))]
#[should_panic]
fn panics_after_a_write((offset, is_freed): (usize, bool)) {
    // SAFETY: None. The red zone or the quarantine takes the byte.
    unsafe {
        let block = black_box(alloc(BLOCK));
        if is_freed {
            dealloc(black_box(block), BLOCK);
        }
        block.add(offset).write_volatile(0);
    }
    panic!("as expected");
}

#[kharness::test]
fn leaks_quota_beside_a_cache() {
    ledger::QUOTA.charge(3, 5);
    ledger::permanent(|| {
        ledger::QUOTA.charge(3, 5);
        ledger::QUOTA.refund(3, 5);
    });
}

#[kharness::test]
fn frees_twice() {
    // SAFETY: None. The harness keeps the second free from the allocator.
    unsafe {
        let block = black_box(alloc(BLOCK));
        dealloc(black_box(block), BLOCK);
        dealloc(black_box(block), BLOCK); // at: the second free
    }
}

/// Frees the newest first, which keeps the example's free list short.
#[kharness::test(category = "million", timeout_ms = 120_000)]
fn holds_a_million_blocks() {
    let mut blocks = Vec::with_capacity(1_000_000);
    blocks.extend((0..1_000_000u32).map(Box::new));
    while black_box(blocks.pop()).is_some() {}
}

#[kharness::test(category = "million", timeout_ms = 120_000)]
fn runs_out_of_room() {
    (0..3_000_000).for_each(|id| TIMERS.acquire(id, 1));
    (0..3_000_000).for_each(|id| TIMERS.release(id));
}
