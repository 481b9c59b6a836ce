//! The x86_64 machine: CPUs, traps, the clock and the serial line.

pub(crate) mod apic;
pub mod clock;
pub(crate) mod context;
pub mod cpu;
pub(crate) mod descriptors;
pub mod guarded_copy;
pub mod serial;
pub mod smp;
pub mod traps;

use x86_64::instructions::{hlt, interrupts, port::Port};

/// Ends QEMU, with status 33 if `passed` and 35 if not. Any other machine halts.
pub fn exit(passed: bool) -> ! {
    const DEBUG_EXIT: u16 = 0xf4;
    interrupts::disable();
    // SAFETY: This is QEMU's `isa-debug-exit` device, or an unused port.
    unsafe { Port::<u8>::new(DEBUG_EXIT).write(if passed { 0x10 } else { 0x11 }) };
    loop {
        hlt();
    }
}
