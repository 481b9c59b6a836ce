//! Tests that say too much, or say it in bytes that a terminal would obey.

use core::fmt;
use core::hint::black_box;

use kernel_example::arch::serial;
use kharness::{check, println};

#[kharness::test(timeout_ms = 120_000)]
fn floods_the_console() {
    println!("the first line");
    for line in 0..4_000 {
        println!("{line:0100}");
    }
    println!("the last line");
    check!(black_box(false));
}

#[kharness::test(timeout_ms = 120_000)]
fn fails_with_a_mebibyte() {
    let middle = fmt::from_fn(|f| (0..1 << 16).try_for_each(|_| f.write_str("0123456789abcdef")));
    check!(black_box(false), "the start {middle} the end");
}

#[kharness::test]
fn fails_a_million_checks() {
    (0..1_000_000).for_each(|_| check!(black_box(false)));
}

#[kharness::test]
fn prints_escape_codes() {
    b"\x1b[2J\x1b]0;title\x07\xc3\x28\x9b\r\x08 visible\n"
        .iter()
        .copied()
        .for_each(serial::write);
    check!(black_box(false), "\x1b[31mred\u{9b}");
}
