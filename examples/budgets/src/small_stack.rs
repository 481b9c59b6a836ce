//! Runs its tests on a painted stack of 4 KiB. Before each frame that the harness sends, it prints
//! `stack: N` if more bytes below the caller of `kharness::run` have lost their paint. They include
//! the test's own, the allocator's and the hooks'. Build it with any optimisation.

#![no_std]
#![no_main]

extern crate alloc;

mod machine;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::arch::asm;
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use kharness::{Platform, check_eq, fault};

const SIZE: usize = 4096;
const PAINT: u8 = 0xa5;
const FRAME_DELIMITER: u8 = 0xf7;

#[repr(align(16))]
struct Stack([u8; SIZE]);

static mut TESTS_STACK: Stack = Stack([0; SIZE]);
/// What measures must not count.
static mut MEASURING_STACK: [Stack; 2] = [const { Stack([0; SIZE]) }; 2];
/// The stack pointer of the function that calls `kharness::run`.
static mut BASE: usize = 0;
static mut QEMU: Option<Platform> = None;

/// Calls `function(argument)` on the stack that ends at `top`.
macro_rules! call_on {
    ($top:expr, $function:path, $argument:expr) => {
        #[cfg(target_arch = "x86_64")]
        asm!("xchg rsp, r12", "call {}", "mov rsp, r12", sym $function,
            inout("r12") $top => _, in("rdi") $argument, clobber_abi("C"));
        #[cfg(target_arch = "riscv64")]
        asm!("mv s2, sp", "mv sp, a1", "call {}", "mv sp, s2", sym $function,
            in("a1") $top, out("s2") _, in("a0") $argument, clobber_abi("C"));
    };
}

fn main(qemu: Platform) -> ! {
    let current_cpu = || {
        expect_tests_stack();
        0
    };
    let platform = Platform {
        write,
        current_cpu: Some(current_cpu),
        ..qemu
    };
    // SAFETY: one CPU runs, and nothing uses either static yet.
    unsafe {
        QEMU = Some(qemu);
        (&raw mut TESTS_STACK).write_bytes(PAINT, 1);
        call_on!((&raw mut TESTS_STACK).add(1), run, &platform);
    }
    unreachable!()
}

extern "C" fn run(platform: &Platform) -> ! {
    // SAFETY: it reads a register, and nothing reads the static yet.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, rsp", out(reg) BASE);
        #[cfg(target_arch = "riscv64")]
        asm!("mv {}, sp", out(reg) BASE);
    }
    kharness::run(*platform, kharness::arena!(256 * 1024))
}

static HOOK_RAN_ELSEWHERE: AtomicBool = AtomicBool::new(false);

/// A kernel may find its CPU or its task by the stack pointer, so hooks must run on its stack.
#[inline(always)]
fn expect_tests_stack() {
    let local = 0u8;
    if (&raw const local as usize).wrapping_sub(&raw const TESTS_STACK as usize) >= SIZE {
        HOOK_RAN_ELSEWHERE.store(true, Relaxed);
    }
}

fn write(byte: u8) {
    expect_tests_stack();
    // SAFETY: the harness writes one byte at a time, so the stack is free.
    unsafe {
        let top = &raw mut MEASURING_STACK as usize + 2 * SIZE;
        call_on!(top, measure_and_write, byte as usize);
    }
}

extern "C" fn measure_and_write(byte: usize) {
    static IN_FRAME: AtomicBool = AtomicBool::new(false);
    static MOST_USED: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: it was set before the run.
    let write = unsafe { QEMU }.unwrap().write;
    if byte as u8 == FRAME_DELIMITER && !IN_FRAME.fetch_not(Relaxed) {
        // SAFETY: the code that uses the stack waits for this call.
        let bytes = unsafe { &(*black_box(&raw const TESTS_STACK)).0 };
        let unused = bytes.iter().take_while(|&&byte| byte == PAINT).count();
        // SAFETY: it was set before the run.
        let used = unsafe { BASE } - bytes.as_ptr().addr() - unused;
        if MOST_USED.fetch_max(used, Relaxed) < used {
            let digits = [1000, 100, 10, 1].map(|unit| b'0' + (used / unit % 10) as u8);
            let line = [b"\nstack: ", &digits[..], b"\n"];
            line.into_iter().flatten().copied().for_each(write);
        }
        if HOOK_RAN_ELSEWHERE.swap(false, Relaxed) {
            b"\na hook ran on another stack\n"
                .iter()
                .copied()
                .for_each(write);
        }
    }
    write(byte as u8);
}

/// Longer than a frame, so that a part is sent in the middle of formatting it.
static LONG_TEXT: &str = concat!(
    "0123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890",
    "0123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890",
);

#[kharness::test]
fn passes() {
    check_eq!(*black_box(Box::new(7u8)), 7);
}

#[kharness::test]
fn fails_a_check() {
    check_eq!(black_box(1), 2, "{LONG_TEXT}");
}

#[kharness::test]
fn leaks() {
    for _ in 0..black_box(2) {
        black_box(Box::leak(Box::new(0u64)));
    }
}

#[kharness::test]
fn overruns_a_block() {
    let block = black_box(Box::into_raw(Box::new(0u8)));
    // SAFETY: none: this is the planted bug.
    unsafe {
        block.add(1).write_volatile(0);
        drop(Box::from_raw(block));
    }
}

#[kharness::test]
fn writes_after_a_free() {
    let block = black_box(Box::into_raw(Box::new(0u8)));
    // SAFETY: none: this is the planted bug.
    unsafe {
        drop(Box::from_raw(block));
        block.write_volatile(0);
    }
}

#[kharness::test]
fn leaks_in_a_sweep() {
    fault::sweep(|| {
        let (mut first, mut second) = (Vec::<u8>::new(), Vec::<u8>::new());
        if first.try_reserve(8).is_ok() && black_box(&mut second).try_reserve(8).is_err() {
            core::mem::forget(black_box(first));
        }
    });
}

#[kharness::test]
fn fails_a_check_in_a_sweep() {
    fault::sweep(|| check_eq!(fault::FRAMES.should_fail(), false));
}

#[kharness::test]
fn meets_an_infallible_allocation() {
    fault::sweep(|| drop(black_box(Box::new(0u8))));
}

#[kharness::test]
fn panics() {
    panic!("{LONG_TEXT}");
}

#[kharness::test]
fn panics_in_a_sweep() {
    fault::sweep(|| assert!(!fault::FRAMES.should_fail()));
}
