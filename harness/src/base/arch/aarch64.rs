//! AArch64, at EL1 or above.

use core::arch::asm;
use core::sync::atomic::AtomicUsize;

/// From a frame pointer to the caller's, in words. The return address follows it.
pub const FRAME_RECORD: isize = 0;

#[inline(always)]
pub fn frame_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, x29", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// # Safety
/// As for [`super::Call::on_stack`], and `function` is a C function that takes `argument`.
#[inline(always)]
pub unsafe fn call_on_stack(top: usize, left_at: &AtomicUsize, function: usize, argument: *mut ()) {
    // SAFETY: the function preserves x20, from which the stack pointer is restored.
    unsafe {
        asm!(
            "mov x20, sp",
            "str x20, [{left_at}]",
            "mov sp, {top}",
            "blr {function}",
            "mov sp, x20",
            top = in(reg) top,
            left_at = in(reg) left_at,
            function = in(reg) function,
            in("x0") argument,
            out("x20") _,
            clobber_abi("C"),
        );
    }
}

#[inline(always)]
pub fn mask_interrupts() -> usize {
    let masks;
    // SAFETY: masking interrupts breaks no invariant.
    unsafe { asm!("mrs {}, daif", "msr daifset, #3", out(reg) masks, options(nostack)) };
    masks
}

#[inline(always)]
pub fn restore_interrupts(masks: usize) {
    // SAFETY: puts back what `mask_interrupts` found.
    unsafe { asm!("msr daif, {}", in(reg) masks, options(nostack)) };
}

/// What [`cpu_state`] reads: the interrupt masks and the write protection.
pub const CPU_STATE: [&str; 3] = [
    "the interrupt mask (DAIF)",
    "the MMU (SCTLR.M)",
    "write-implies-no-execute (SCTLR.WXN)",
];

#[inline(always)]
pub fn cpu_state() -> [usize; CPU_STATE.len()] {
    let (masks, level, control): (usize, usize, usize);
    // SAFETY: only reads registers of the current exception level.
    unsafe {
        asm!("mrs {}, daif", "mrs {}, currentel", out(reg) masks, out(reg) level, options(nostack));
        match level >> 2 {
            1 => asm!("mrs {}, sctlr_el1", out(reg) control, options(nostack)),
            2 => asm!("mrs {}, sctlr_el2", out(reg) control, options(nostack)),
            // `sctlr_el3`, which the assembler knows only for a target that has EL3.
            _ => asm!("mrs {}, s3_6_c1_c0_0", out(reg) control, options(nostack)),
        }
    }
    [masks >> 6 & 0xf, control & 1, control >> 19 & 1]
}

pub fn sleep() {
    // SAFETY: only waits.
    unsafe { asm!("wfi", options(nomem, nostack)) };
}
