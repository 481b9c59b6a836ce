//! Scratch buffers and the log.

use kernel_example::log;
use kharness::{check, check_logged, fault, scratch, suppress_log};

const MEBIBYTE: usize = 1 << 20;

#[kharness::test(cases(first = (), again = ()))]
fn large_scratch_is_zeroed_under_a_fault(_: ()) {
    fault::HEAP.fail_next();
    let mut buffer = scratch(8 * MEBIBYTE);
    check!(buffer.iter().step_by(509).all(|&byte| byte == 0));
    buffer.iter_mut().step_by(509).for_each(|byte| *byte = 1);
    check!(fault::HEAP.should_fail());
}

#[kharness::test(cases(before = -1, first = 0, last = 99, after = 100))]
fn writes_to_scratch(offset: isize) {
    let mut buffer = scratch(100); // at: the scratch buffer
    // SAFETY: None outside the buffer, where a guard takes the byte.
    unsafe { buffer.as_mut_ptr().offset(offset).write_volatile(1) };
}

#[kharness::test(cases(within = 99, beyond = 100))]
#[should_panic]
fn panics_after_a_write(offset: usize) {
    let mut buffer = scratch(100);
    // SAFETY: None outside the buffer, where a guard takes the byte.
    unsafe { buffer.as_mut_ptr().add(offset).write_volatile(1) };
    panic!("as expected");
}

#[kharness::test]
fn keeps_its_scratch() {
    core::mem::forget(scratch(1));
}

#[kharness::test]
fn wants_too_much_scratch() {
    scratch(usize::MAX);
}

#[kharness::test]
fn suppresses_one_subsystem() {
    suppress_log("noisy");
    log!("noisy", "hidden");
    log!("other", "shown");
    check_logged!("[noisy] hidden");
}

#[kharness::test]
fn starts_with_a_clean_log() {
    log!("noisy", "shown again");
    check_logged!("hidden");
}
