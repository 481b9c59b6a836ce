//! Tests that ask for a CPU exception: those that get it, and each way not to.

use alloc::vec;
use core::arch::asm;
use core::hint::black_box;

use kernel_example::arch::traps;
use kernel_example::sched::thread;
use kharness::{Result, check, defer, skip};

fn write_to(address: usize) {
    // SAFETY: None. Each caller gives an address that faults.
    unsafe { asm!("mov byte ptr [{}], 1", in(reg) address) }; // at: the write
}

#[kharness::test(expect_fault = "page fault")]
fn gets_it() {
    write_to(8);
}

#[kharness::test(expect_fault = " Page Fault", cases(low = 8, high = 1 << 46))]
async fn gets_it_in_a_future(address: usize) {
    write_to(address);
}

#[kharness::test(expect_fault = "page fault")]
fn gets_none() {}

#[kharness::test]
fn follows_one_that_got_none() {
    write_to(8);
}

#[kharness::test(expect_fault = "page fault")]
fn gets_another() {
    // Another address than in `crashes`, or the compiler merges the two tests.
    write_to(1 << 62);
}

#[kharness::test(expect_fault = "fault")]
fn names_only_a_part() {
    write_to(8);
}

#[kharness::test(expect_fault = "page fault")]
fn panics() {
    panic!("page fault");
}

#[kharness::test(expect_fault = "page fault")]
fn gets_it_in_another_thread() -> Result {
    thread::spawn(|| write_to(8))?.join();
    Ok(())
}

#[kharness::test(expect_fault = "page fault")]
fn gets_it_in_a_handler() {
    traps::run_in_interrupt(|| write_to(8));
}

#[kharness::test(expect_fault = "page fault")]
fn gets_it_in_its_cleanup() {
    defer(|| write_to(8));
}

#[kharness::test(expect_fault = "page fault")]
fn fails_a_check_first() {
    check!(black_box(false));
    write_to(8);
}

#[kharness::test(expect_fault = "page fault")]
fn overruns_a_block_first() {
    let mut block = vec![0u8; 16];
    // SAFETY: None. The byte after the block is its red zone.
    unsafe { black_box(block.as_mut_ptr()).add(16).write_volatile(1) };
    write_to(8);
}

#[kharness::test(expect_fault = "page fault")]
fn skips() {
    skip!("this machine has no paging");
}

mod in_set_up {
    #[kharness::setup]
    fn faults() {
        super::write_to(8);
    }

    #[kharness::test(expect_fault = "page fault")]
    fn gets_it_in_its_set_up() {}
}
