//! The little that differs between processors: masking interrupts, halting, and frame records.

#[cfg_attr(all(target_os = "none", target_arch = "x86_64"), path = "x86_64.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "aarch64"), path = "aarch64.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "riscv64"), path = "riscv.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "riscv32"), path = "riscv.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "arm"), path = "cortex_m.rs")]
#[cfg_attr(not(target_os = "none"), path = "hosted.rs")]
mod processor;

pub use processor::{FRAME_RECORD, frame_pointer};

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
