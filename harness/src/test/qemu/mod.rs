//! Ready-made [`Platform`](crate::Platform)s for QEMU's usual machines, and their pieces.
//!
//! | Architecture | Whole platform | Pieces |
//! |---|---|---|
//! | x86_64 | `pc()` | `SerialPort`, `debug_exit`, `tsc_micros` |
//! | AArch64 | `virt()`, `virt_at()` | [`Pl011`], `psci_exit`, `counter_micros` |
//! | RISC-V | `virt()`, `virt_at()` | `Uart16550`, `sbi_exit`, `time_micros` |
//! | Cortex-M | `lm3s6965evb()`, `mps2()` | [`Pl011`], [`CmsdkUart`], `reset_exit` |
//!
//! Each piece is a hook, so a kernel takes some and brings others:
//!
//! ```no_run
//! use kharness::qemu::Pl011;
//! # fn power_off(_: bool) -> ! { loop {} }
//! // SAFETY: this kernel maps its UART here.
//! let platform = unsafe { Pl011::<0x1900_0000>::platform(power_off) };
//! ```
//!
//! On Arm, `Uart16550` needs the cargo feature `uart-16550`.
//!
//! The functions that touch memory are `unsafe`: the caller vouches that the device is mapped.

#[cfg(all(target_os = "none", target_arch = "aarch64"))]
mod aarch64;
#[cfg(all(target_os = "none", target_arch = "arm"))]
mod cortex_m;
#[cfg(any(
    feature = "uart-16550",
    target_arch = "x86_64",
    target_arch = "riscv64",
    target_arch = "riscv32"
))]
mod ns16550;
#[cfg(all(
    target_os = "none",
    any(target_arch = "riscv64", target_arch = "riscv32")
))]
mod riscv;
mod uart;
#[cfg(all(target_os = "none", target_arch = "x86_64"))]
mod x86_64;

#[cfg(all(target_os = "none", target_arch = "aarch64"))]
pub use aarch64::*;
#[cfg(all(target_os = "none", target_arch = "arm"))]
pub use cortex_m::*;
#[cfg(any(
    feature = "uart-16550",
    target_arch = "x86_64",
    target_arch = "riscv64",
    target_arch = "riscv32"
))]
pub use ns16550::Uart16550;
#[cfg(all(
    target_os = "none",
    any(target_arch = "riscv64", target_arch = "riscv32")
))]
pub use riscv::*;
pub use uart::{CmsdkUart, Pl011};
#[cfg(all(target_os = "none", target_arch = "x86_64"))]
pub use x86_64::*;
