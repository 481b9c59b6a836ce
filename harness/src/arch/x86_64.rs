//! x86_64, in ring 0.

use core::arch::asm;

const INTERRUPT_FLAG: usize = 1 << 9;

/// From a frame pointer to the caller's, in words. The return address follows it.
pub const FRAME_RECORD: isize = 0;

#[inline(always)]
pub fn frame_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rbp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

#[inline(always)]
pub fn mask_interrupts() -> usize {
    let flags;
    // SAFETY: masking interrupts breaks no invariant, and the stack is left as it was.
    unsafe { asm!("pushfq", "pop {}", "cli", out(reg) flags) };
    flags
}

#[inline(always)]
pub fn restore_interrupts(flags: usize) {
    if flags & INTERRUPT_FLAG != 0 {
        // SAFETY: they were on before `mask_interrupts`.
        unsafe { asm!("sti", options(nostack)) };
    }
}

pub fn sleep() {
    // SAFETY: only waits.
    unsafe { asm!("hlt", options(nomem, nostack)) };
}
