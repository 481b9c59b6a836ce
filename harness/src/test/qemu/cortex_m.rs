//! QEMU's Cortex-M boards. Their timers are left to the kernel, so these have no clock.

use super::{CmsdkUart, Pl011};
use crate::Platform;
use crate::base::arch;

/// UART0 of the `lm3s6965evb`, and [`reset_exit`].
///
/// # Safety
/// This is that board.
pub unsafe fn lm3s6965evb() -> Platform {
    // SAFETY: the board has it here.
    unsafe { Pl011::<0x4000_c000>::platform(reset_exit) }
}

/// UART0 of the `mps2-an385` and its kin, and [`reset_exit`].
///
/// # Safety
/// This is such a board.
pub unsafe fn mps2() -> Platform {
    // SAFETY: the board has it here.
    unsafe { CmsdkUart::<0x4000_4000>::platform(reset_exit) }
}

/// Asks for a system reset, which ends a QEMU that has `-no-reboot`. It carries no status.
pub fn reset_exit(_passed: bool) -> ! {
    const AIRCR: *mut u32 = core::ptr::with_exposed_provenance_mut(0xe000_ed0c);
    // SAFETY: each Cortex-M has this register, and these are its key and its reset bit.
    unsafe { AIRCR.write_volatile(0x05fa_0004) };
    arch::halt()
}
