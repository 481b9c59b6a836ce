//! x86_64, in ring 0.

use core::arch::asm;
use core::sync::atomic::AtomicUsize;

use crate::base::race_markers;

const TRAP_FLAG: usize = 1 << 8;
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
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// # Safety
/// As for [`super::Call::on_stack`], and `function` is a C function that takes `argument`.
#[inline(always)]
pub unsafe fn call_on_stack(top: usize, left_at: &AtomicUsize, function: usize, argument: *mut ()) {
    // SAFETY: the function preserves r12, from which the stack pointer is restored.
    unsafe {
        asm!(
            "mov r12, rsp",
            "mov [{left_at}], rsp",
            "mov rsp, {top}",
            "call {function}",
            "mov rsp, r12",
            top = in(reg) top,
            left_at = in(reg) left_at,
            function = in(reg) function,
            in("rdi") argument,
            out("r12") _,
            clobber_abi("C"),
        );
    }
}

#[inline(always)]
pub fn mask_interrupts() -> usize {
    let flags: usize;
    let trap_flag = race_markers::hide();
    // SAFETY: masking interrupts breaks no invariant, and the stack is left as it was.
    unsafe { asm!("pushfq", "pop {}", "cli", out(reg) flags) };
    flags | trap_flag
}

#[inline(always)]
pub fn restore_interrupts(flags: usize) {
    // SAFETY: each flag was set before `mask_interrupts`.
    unsafe {
        if !race_markers::SEARCHABLE {
            if flags & INTERRUPT_FLAG != 0 {
                asm!("sti", options(nostack));
            }
        } else if flags & (INTERRUPT_FLAG | TRAP_FLAG) != 0 {
            // The first trap comes one instruction after the flag is set.
            asm!("push {}", "popfq", "nop", in(reg) flags);
        }
    }
}

/// What [`cpu_state`] reads: the interrupt masks and the write protection.
pub const CPU_STATE: [&str; 4] = [
    "the interrupt flag (RFLAGS.IF)",
    "the task priority (CR8)",
    "write protection (CR0.WP)",
    "access to user pages (RFLAGS.AC)",
];

#[inline(always)]
pub fn cpu_state() -> [usize; CPU_STATE.len()] {
    let (flags, cr0, cr8): (usize, usize, usize);
    // SAFETY: only reads registers, which ring 0 may, and leaves the stack as it was.
    unsafe {
        asm!("pushfq", "pop {}", "mov {}, cr0", "mov {}, cr8", out(reg) flags, out(reg) cr0, out(reg) cr8, options(preserves_flags));
    }
    [flags >> 9 & 1, cr8, cr0 >> 16 & 1, flags >> 18 & 1]
}

pub fn sleep() {
    // SAFETY: only waits.
    unsafe { asm!("hlt", options(nomem, nostack)) };
}
