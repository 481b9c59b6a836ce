//! The little that differs between processors: interrupt masks, halting, and frame records.

#[cfg_attr(all(target_os = "none", target_arch = "x86_64"), path = "x86_64.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "aarch64"), path = "aarch64.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "riscv64"), path = "riscv.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "riscv32"), path = "riscv.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "arm"), path = "cortex_m.rs")]
#[cfg_attr(not(target_os = "none"), path = "hosted.rs")]
mod processor;

pub use processor::{CPU_STATE, FRAME_RECORD, cpu_state, frame_pointer};

/// Keeps interrupts off on this CPU until it is dropped.
pub struct InterruptsOff(usize);

impl InterruptsOff {
    #[inline(always)]
    pub fn new() -> Self {
        Self(processor::mask_interrupts())
    }
}

impl Drop for InterruptsOff {
    #[inline(always)]
    fn drop(&mut self) {
        processor::restore_interrupts(self.0);
    }
}

/// Stops this CPU for good.
pub fn halt() -> ! {
    let _off = InterruptsOff::new();
    loop {
        processor::sleep();
    }
}

/// An address on the stack that lies below the calling function's frame record.
#[inline(always)]
pub fn below_frame() -> usize {
    // There a function's variables may lie above its record.
    #[cfg(all(target_os = "none", target_arch = "aarch64"))]
    return processor::stack_pointer().wrapping_sub(1);
    #[cfg(not(all(target_os = "none", target_arch = "aarch64")))]
    {
        let on_stack = 0u8;
        (&raw const on_stack).addr()
    }
}
