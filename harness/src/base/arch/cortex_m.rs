//! Cortex-M3 and later, in privileged mode.

use core::arch::asm;

/// From a frame pointer to the caller's, in words. The return address follows it.
pub const FRAME_RECORD: isize = 0;

#[inline(always)]
pub fn frame_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, r7", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

#[inline(always)]
pub fn mask_interrupts() -> usize {
    let mask;
    // SAFETY: masking interrupts breaks no invariant.
    unsafe { asm!("mrs {}, primask", "cpsid i", out(reg) mask, options(nostack)) };
    mask
}

#[inline(always)]
pub fn restore_interrupts(mask: usize) {
    // SAFETY: puts back what `mask_interrupts` found.
    unsafe { asm!("msr primask, {}", in(reg) mask, options(nostack)) };
}

/// What [`cpu_state`] reads: the interrupt masks and the write protection.
pub const CPU_STATE: [&str; 4] = ["PRIMASK", "FAULTMASK", "BASEPRI", "MPU_CTRL"];

#[inline(always)]
pub fn cpu_state() -> [usize; CPU_STATE.len()] {
    const MPU_CTRL: *const usize = core::ptr::with_exposed_provenance(0xe000_ed94);
    let (primask, faultmask, basepri);
    // SAFETY: only reads registers, which privileged mode may. Without an MPU its register is 0.
    unsafe {
        asm!("mrs {}, primask", "mrs {}, faultmask", "mrs {}, basepri", out(reg) primask, out(reg) faultmask, out(reg) basepri, options(nostack));
        [primask, faultmask, basepri, MPU_CTRL.read_volatile()]
    }
}

pub fn sleep() {
    // SAFETY: only waits.
    unsafe { asm!("wfi", options(nomem, nostack)) };
}
