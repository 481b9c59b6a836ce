//! RISC-V, in supervisor mode or, with the feature `riscv-machine-mode`, in machine mode.

use core::arch::asm;
#[cfg(target_arch = "riscv64")]
use core::sync::atomic::AtomicUsize;

const MACHINE_MODE: bool = cfg!(feature = "riscv-machine-mode");
const STATUS: usize = if MACHINE_MODE { 0x300 } else { 0x100 };
const INTERRUPTS_ON: usize = if MACHINE_MODE { 1 << 3 } else { 1 << 1 };

/// From a frame pointer to the caller's, in words. The return address follows it.
pub const FRAME_RECORD: isize = -2;

#[inline(always)]
pub fn frame_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mv {}, s0", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

#[cfg(target_arch = "riscv64")]
#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mv {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// # Safety
/// As for [`super::Call::on_stack`], and `function` is a C function that takes `argument`.
#[cfg(target_arch = "riscv64")]
#[inline(always)]
pub unsafe fn call_on_stack(top: usize, left_at: &AtomicUsize, function: usize, argument: *mut ()) {
    // SAFETY: the function preserves s2, from which the stack pointer is restored.
    unsafe {
        asm!(
            "mv s2, sp",
            "sd sp, ({left_at})",
            "mv sp, {top}",
            "jalr {function}",
            "mv sp, s2",
            top = in(reg) top,
            left_at = in(reg) left_at,
            function = in(reg) function,
            in("a0") argument,
            out("s2") _,
            clobber_abi("C"),
        );
    }
}

#[inline(always)]
pub fn mask_interrupts() -> usize {
    let status: usize;
    // SAFETY: masking interrupts breaks no invariant.
    unsafe {
        asm!("csrrci {}, {}, {}", out(reg) status, const STATUS, const INTERRUPTS_ON, options(nostack));
    }
    status & INTERRUPTS_ON
}

#[inline(always)]
pub fn restore_interrupts(were_on: usize) {
    // SAFETY: sets only the bit that `mask_interrupts` cleared.
    unsafe { asm!("csrs {}, {}", const STATUS, in(reg) were_on, options(nostack)) };
}

/// What [`cpu_state`] reads: the interrupt masks and the write protection.
pub const CPU_STATE: [&str; 2] = [
    "the interrupt enable bit (SIE or MIE)",
    "access to user pages (SUM)",
];

#[inline(always)]
pub fn cpu_state() -> [usize; CPU_STATE.len()] {
    let status: usize;
    // SAFETY: only reads a register of the current mode.
    unsafe { asm!("csrr {}, {}", out(reg) status, const STATUS, options(nostack)) };
    [usize::from(status & INTERRUPTS_ON != 0), status >> 18 & 1]
}

pub fn sleep() {
    // SAFETY: only waits.
    unsafe { asm!("wfi", options(nomem, nostack)) };
}
