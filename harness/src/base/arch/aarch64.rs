//! AArch64, at EL1 or above.

use core::arch::asm;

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

pub fn sleep() {
    // SAFETY: only waits.
    unsafe { asm!("wfi", options(nomem, nostack)) };
}
