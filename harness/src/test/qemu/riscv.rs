//! QEMU's `virt` for RISC-V.

use core::arch::asm;

use super::Uart16550;
use crate::Platform;
use crate::base::arch;

/// The 16550 at 0x1000_0000, [`time_micros`], and [`sbi_exit`] or, with the feature
/// `riscv-machine-mode`, the test finisher.
///
/// # Safety
/// The UART is mapped at its physical address from now on, or paging is off.
pub unsafe fn virt() -> Platform {
    // SAFETY: the caller's promise is the same.
    unsafe { virt_at::<0x1000_0000>() }
}

/// Like [`virt`], for a kernel that maps the UART at `UART`.
///
/// # Safety
/// It is mapped there from now on, in every address space.
pub unsafe fn virt_at<const UART: usize>() -> Platform {
    let exit = match cfg!(feature = "riscv-machine-mode") {
        true => finisher_exit,
        false => sbi_exit,
    };
    Platform {
        micros: Some(time_micros),
        // SAFETY: the caller's promise is the same.
        ..unsafe { Uart16550::<UART>::platform(exit) }
    }
}

fn finisher_exit(passed: bool) -> ! {
    const FINISHER: *mut u32 = core::ptr::with_exposed_provenance_mut(0x10_0000);
    // SAFETY: machine mode has no paging, and `virt` has the device here.
    unsafe { FINISHER.write_volatile(if passed { 0x5555 } else { 0x1_3333 }) };
    arch::halt()
}

/// Asks the firmware to power the machine off, and tells it of a failure.
pub fn sbi_exit(passed: bool) -> ! {
    const SYSTEM_RESET: usize = 0x5352_5354;
    // SAFETY: the call ends the machine, or returns an error in the two registers.
    unsafe {
        asm!("ecall", inout("a0") 0usize => _, inout("a1") usize::from(!passed) => _, in("a6") 0, in("a7") SYSTEM_RESET);
    }
    arch::halt()
}

/// Microseconds from the `time` register, which counts at 10 MHz on `virt`.
pub fn time_micros() -> u64 {
    macro_rules! read {
        ($instruction:literal) => {{
            let value: usize;
            // SAFETY: only reads a register.
            unsafe { asm!($instruction, out(reg) value, options(nomem, nostack)) };
            value as u64
        }};
    }
    #[cfg(target_arch = "riscv64")]
    let ticks = read!("rdtime {}");
    #[cfg(target_arch = "riscv32")]
    let ticks = loop {
        let (high, low) = (read!("rdtimeh {}"), read!("rdtime {}"));
        if high == read!("rdtimeh {}") {
            break high << 32 | low;
        }
    };
    ticks / 10
}
