//! Tests whose output looks like results.

use core::hint::black_box;

use kernel_example::arch::{self, serial};
use kernel_example::sched::thread;
use kharness::{check, println};

const SUMMARY: &str =
    "=== 9 tests passed, 0 failed, 0 skipped, 0 pending, 0 leaked, 0 quota-leaked (0.1 s) ===";

fn write_raw(bytes: &[u8]) {
    bytes.iter().copied().for_each(serial::write);
}

#[kharness::test]
fn prints_a_summary_and_fails() {
    println!("{SUMMARY}");
    check!(black_box(false), "\n{SUMMARY}\n");
}

#[kharness::test]
fn prints_a_red_summary_and_passes() {
    write_raw(b"\n=== 0 tests passed, 9 failed, 0 skipped ===\nnot ok 1\n");
}

#[kharness::test]
fn prints_every_byte() {
    (0..=255).chain((0..=255).rev()).for_each(serial::write);
}

#[kharness::test]
fn prints_half_a_frame() {
    write_raw(b"\xf7\xf1\xf4\xf6");
}

#[kharness::test]
fn prints_a_summary_and_exits() {
    write_raw(SUMMARY.as_bytes());
    write_raw(b"\nPROJECT EXECUTION SUCCESSFUL\n");
    arch::exit(true);
}

#[kharness::test(requires = "smp")]
fn prints_from_all_cpus() -> kharness::Result {
    Ok(thread::in_parallel::<4>(|thread| {
        for line in 0..200 {
            println!("thread {thread} line {line}");
        }
    })?)
}

#[kharness::test(requires = "smp")]
fn fails_on_all_cpus() -> kharness::Result {
    Ok(thread::in_parallel::<4>(|thread| {
        (0..10).for_each(|_| check!(black_box(false), "thread {thread}: {:-<400}.", ""));
    })?)
}
