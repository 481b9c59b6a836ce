//! A copy that survives a page fault: the trap handler resumes it at its end.

use core::arch::global_asm;

global_asm!(
    ".pushsection .text.guarded_copy, \"ax\"",
    ".globl guarded_copy, guarded_copy_access, guarded_copy_end",
    "guarded_copy:",
    "    mov rcx, rdx",
    "guarded_copy_access:",
    "    rep movsb",
    "guarded_copy_end:",
    "    mov rax, rcx",
    "    ret",
    ".popsection",
);

unsafe extern "C" {
    /// Returns how many bytes it did not copy.
    fn guarded_copy(to: usize, from: usize, length: usize) -> usize;
    static guarded_copy_access: u8;
    static guarded_copy_end: u8;
}

/// Copies `length` bytes. Returns false if a page fault cut the copy short.
///
/// # Safety
/// Both ranges must be canonical, and what is mapped at `to` must be the caller's to overwrite.
pub unsafe fn copy(to: usize, from: usize, length: usize) -> bool {
    // SAFETY: The caller vouches for what is mapped, and the rest faults and is recovered.
    unsafe { guarded_copy(to, from, length) == 0 }
}

/// Where to go on after a page fault at `pc`, if that was the copy.
pub(super) fn recovery_for(pc: usize) -> Option<usize> {
    (pc == (&raw const guarded_copy_access).addr()).then(|| (&raw const guarded_copy_end).addr())
}
