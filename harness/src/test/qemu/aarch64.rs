//! QEMU's `virt` for AArch64.

use core::arch::asm;

use super::Pl011;
use crate::Platform;
use crate::base::arch;

/// The PL011 at 0x0900_0000, [`psci_exit`] and [`counter_micros`].
///
/// # Safety
/// The UART is mapped at its physical address from now on, or paging is off.
pub unsafe fn virt() -> Platform {
    // SAFETY: the caller's promise is the same.
    unsafe { virt_at::<0x0900_0000>() }
}

/// Like [`virt`], for a kernel that maps the UART at `UART`.
///
/// # Safety
/// It is mapped there from now on, in every address space.
pub unsafe fn virt_at<const UART: usize>() -> Platform {
    Platform {
        micros: Some(counter_micros),
        // SAFETY: the caller's promise is the same.
        ..unsafe { Pl011::<UART>::platform(psci_exit) }
    }
}

/// Powers the machine off by PSCI, which carries no status. QEMU answers the call with `hvc`
/// unless the machine has EL2.
pub fn psci_exit(_passed: bool) -> ! {
    const SYSTEM_OFF: u64 = 0x8400_0008;
    let features: u64;
    // SAFETY: reads a register, and makes a call that ends the machine or changes nothing.
    unsafe {
        asm!("mrs {}, id_aa64pfr0_el1", out(reg) features, options(nomem, nostack));
        match features >> 8 & 0xf {
            0 => asm!("hvc #0", in("x0") SYSTEM_OFF, clobber_abi("C")),
            // `smc #0`, which the assembler takes only for a target that has EL3.
            _ => asm!(".inst 0xd4000003", in("x0") SYSTEM_OFF, clobber_abi("C")),
        }
    }
    arch::halt()
}

/// Microseconds from the generic timer.
pub fn counter_micros() -> u64 {
    let (count, hertz): (u64, u64);
    // SAFETY: only reads registers.
    unsafe {
        asm!("mrs {}, cntvct_el0", "mrs {}, cntfrq_el0", out(reg) count, out(reg) hertz, options(nomem, nostack));
    }
    let hertz = hertz.max(1);
    count / hertz * 1_000_000 + count % hertz * 1_000_000 / hertz
}
