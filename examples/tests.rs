//! The tests that every example kernel runs.
//!
//! Those in `planted` go red on purpose. See them with `cargo test -- --include-ignored`.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kharness::{check, check_eq, fault, race};

/// The code under test: copies of both, or an error if memory runs out.
fn copy_both(first: &[u8], second: &[u8]) -> Result<[Vec<u8>; 2], TryReserveError> {
    Ok([copy(first)?, copy(second)?])
}

#[inline(never)]
fn copy(bytes: &[u8]) -> Result<Vec<u8>, TryReserveError> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len())?; // allocates
    copy.extend_from_slice(bytes);
    Ok(core::hint::black_box(copy))
}

#[kharness::test]
fn a_copy_has_the_same_length() {
    check_eq!(copy(b"kernel").map_or(0, |copy| copy.len()), 6);
}

#[kharness::test]
#[should_panic(expected = "out of bounds")]
fn a_copy_ends_where_the_original_does() {
    _ = copy(b"ab").map(|copy| copy[2]);
}

#[kharness::test]
fn a_failed_allocation_is_an_error() {
    fault::HEAP.fail_nth(2);
    check!(copy_both(b"a", b"b").is_err());
}

#[kharness::test]
fn no_error_path_leaks() {
    fault::sweep(|| drop(copy_both(b"a", b"b")));
}

#[kharness::test(requires = "clock")]
fn runs_only_with_a_clock() {
    check!(copy(b"").is_ok());
}

/// Skipped on other processors than x86_64.
#[kharness::test]
fn no_count_is_lost() {
    let count = |hits: &AtomicU32| _ = hits.fetch_add(1, SeqCst);
    race::explore(AtomicU32::default, count, count, |hits| {
        check_eq!(hits.load(SeqCst), 2);
    });
}

mod planted {
    use core::mem::ManuallyDrop;

    use super::*;

    #[kharness::test]
    #[ignore = "red on purpose"]
    fn fails() {
        check_eq!(copy(b"abc").map_or(0, |copy| copy.len()), 4); // fails
    }

    #[kharness::test]
    #[ignore = "red on purpose"]
    fn panics() {
        take_a_byte(&[]); // calls what panics
        check!(false, "the panic ends the test");
    }

    #[inline(never)]
    fn take_a_byte(bytes: &[u8]) {
        assert!(!core::hint::black_box(bytes).is_empty(), "no byte is left"); // panics here
    }

    #[kharness::test]
    #[ignore = "red on purpose"]
    fn leaks() {
        core::mem::forget(copy(&[0; 24])); // leaks
    }

    #[kharness::test]
    #[ignore = "red on purpose"]
    fn leaks_on_an_error_path() {
        fault::sweep(|| {
            let first = ManuallyDrop::new(copy(b"a"));
            if copy(b"b").is_ok() {
                drop(ManuallyDrop::into_inner(first));
            }
        });
    }

    #[kharness::test(timeout_ms = 500)]
    #[ignore = "red on purpose"]
    fn hangs() {
        spin(); // calls what hangs
        check!(false, "the host ends the test");
    }

    #[inline(never)]
    fn spin() {
        while core::hint::black_box(true) {}
    }

    #[cfg(target_pointer_width = "64")]
    mod blocked {
        #[kharness::test(timeout_ms = 500)]
        #[ignore = "red on purpose"]
        fn blocks() {
            drop(super::copy(b"leaves stale frames"));
            wait(); // calls what blocks
            kharness::check!(false, "the host ends the test");
        }

        #[inline(never)]
        fn wait() {
            core::hint::black_box(&mut [core::mem::MaybeUninit::<u8>::uninit(); 2000]);
            leave_for_idle_task(); // blocks here
            core::hint::black_box(());
        }

        /// What a scheduler does when no thread can run: it idles on a stack that has no frames.
        #[inline(never)]
        fn leave_for_idle_task() {
            use core::arch::asm;
            if core::hint::black_box(true) {
                // SAFETY: nothing uses the frame pointer again, since the loop never ends.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    asm!("xor ebp, ebp", "2: jmp 2b");
                    #[cfg(target_arch = "aarch64")]
                    asm!("mov x29, xzr", "2: b 2b");
                    #[cfg(target_arch = "riscv64")]
                    asm!("li s0, 0", "2: j 2b");
                }
            }
        }
    }

    #[kharness::test]
    #[ignore = "red on purpose"]
    fn changes_the_interrupt_mask() {
        flip_interrupt_mask();
    }

    #[kharness::test]
    #[ignore = "the twin of the one before"]
    fn restores_the_interrupt_mask() {
        flip_interrupt_mask();
        flip_interrupt_mask();
    }

    fn flip_interrupt_mask() {
        use core::arch::asm;
        // SAFETY: no device of these kernels raises an interrupt.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {0}, cr8", "xor {0}, 1", "mov cr8, {0}", out(reg) _);
            #[cfg(target_arch = "aarch64")]
            asm!("mrs {0}, daif", "eor {0}, {0}, #0x80", "msr daif, {0}", out(reg) _);
            #[cfg(target_arch = "riscv64")]
            asm!("csrr {0}, sstatus", "xori {0}, {0}, 2", "csrw sstatus, {0}", out(reg) _);
            #[cfg(target_arch = "arm")]
            asm!("mrs {0}, primask", "eor {0}, #1", "msr primask, {0}", out(reg) _);
        }
    }

    #[kharness::test]
    fn the_run_goes_on() {
        check!(copy(b"after").is_ok());
    }
}
