//! 100,000 tests. The assembler writes their entries, since the compiler would take minutes.
//!
//! A few go wrong among the passes, which in a run this large travel in batches.

#![no_std]
#![no_main]

use core::arch::global_asm;
use core::hint::black_box;

use kernel_example::arch::{self, serial};

global_asm!(
    ".macro trial",
    ".pushsection .rodata.trials, \"a\"",
    "2: .ascii \"many\\0t\\@\"",
    "3:",
    ".popsection",
    ".pushsection kharness_tests, \"aR\"",
    ".balign 8",
    ".quad {body}, \\@, 2b",
    ".long 3b - 2b, 0",
    ".popsection",
    ".endm",
    ".rept 100000",
    "trial",
    ".endr",
    body = sym body,
);

/// The entry's context is the test's number.
extern "C" fn body(number: usize) {
    match number {
        1_000 => kharness::check!(black_box(false), "the failure"),
        2_000 => panic!("the panic"),
        3_000 => arch::exit(true),
        4_000 => b"raw output\n".iter().copied().for_each(serial::write),
        5_000 => {
            // Every possible tick, so that the host cannot tell how far the kernel got.
            (0xf8..=0xff)
                .chain(0xf8..=0xff)
                .chain([0xf8, 0xf8])
                .for_each(serial::write);
            arch::exit(true);
        }
        _ => {}
    }
}
