//! A process under an operating system, where documentation and unit tests are built.
//! It has no interrupts, and its frame pointers cannot be relied on.

pub const FRAME_RECORD: isize = 0;

pub fn frame_pointer() -> usize {
    0
}

pub fn mask_interrupts() -> usize {
    0
}

pub fn restore_interrupts(_: usize) {}

/// What [`cpu_state`] reads: the interrupt masks and the write protection.
pub const CPU_STATE: [&str; 0] = [];

#[inline(always)]
pub fn cpu_state() -> [usize; CPU_STATE.len()] {
    []
}

pub fn sleep() {
    core::hint::spin_loop();
}
