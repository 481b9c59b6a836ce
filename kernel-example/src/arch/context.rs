//! Switches the CPU from one thread's stack to another's.

use core::arch::naked_asm;

/// Saves the caller's stack pointer in `save`, and resumes the thread that was saved at `resume`.
/// The flags travel with each thread, so that turning interrupts off affects no other.
///
/// # Safety
/// `resume` must come from `switch` or `prepare`, and be resumed only once.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn switch(save: *mut usize, resume: usize) {
    naked_asm!(
        "pushfq",
        ".irp register, rbp, rbx, r12, r13, r14, r15",
        "    push \\register",
        ".endr",
        "mov [rdi], rsp",
        "mov rsp, rsi",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "    pop \\register",
        ".endr",
        "popfq",
        "ret",
    )
}

/// Lays out a stack so that switching to the returned pointer calls `start` with interrupts on.
///
/// # Safety
/// `top` must be the top of a mapped stack that nothing uses.
pub(crate) unsafe fn prepare(top: usize, start: extern "C" fn() -> !) -> usize {
    const INTERRUPTS_ON: usize = 0x202;
    // The zero frame pointer and the zero return address both end a backtrace.
    let saved = [0, 0, 0, 0, 0, 0, INTERRUPTS_ON, start as usize, 0];
    let pointer = top - size_of_val(&saved);
    // SAFETY: The caller vouches for the stack.
    unsafe { (pointer as *mut [usize; 9]).write(saved) };
    pointer
}
