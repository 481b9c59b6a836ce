//! QEMU's `pc`, `q35` and `microvm`. All is behind ports, so nothing has to be mapped.

use core::arch::asm;
use core::arch::x86_64::_rdtsc;
use core::sync::atomic::{AtomicU64, Ordering};

use super::ns16550;
use crate::Platform;
use crate::base::arch;

/// COM1, [`debug_exit`] and [`tsc_micros`].
pub fn pc() -> Platform {
    Platform {
        micros: Some(tsc_micros),
        // SAFETY: a PC has COM1 or nothing at this port.
        ..unsafe { SerialPort::<0x3f8>::platform(debug_exit) }
    }
}

fn input(port: u16) -> u8 {
    let value;
    // SAFETY: the ports of this file belong to devices that touch no memory.
    unsafe { asm!("in al, dx", out("al") value, in("dx") port, options(nomem, nostack)) };
    value
}

fn output(port: u16, value: u8) {
    // SAFETY: the ports of this file belong to devices that touch no memory.
    unsafe { asm!("out dx, al", in("al") value, in("dx") port, options(nomem, nostack)) };
}

/// A 16550 at the I/O port `BASE`.
pub struct SerialPort<const BASE: u16>;

impl<const BASE: u16> SerialPort<BASE> {
    /// Gives a platform that has the UART and `exit`.
    ///
    /// # Safety
    /// No other kind of device is at `BASE`.
    pub unsafe fn platform(exit: fn(bool) -> !) -> Platform {
        // SAFETY: the caller has promised the same.
        unsafe { ns16550::platform::<Self>(exit) }
    }
}

impl<const BASE: u16> ns16550::Address for SerialPort<BASE> {
    type Backend = uart_16550::backend::PioBackend;

    #[inline]
    unsafe fn uart() -> uart_16550::Uart16550<Self::Backend> {
        // SAFETY: the caller promises the device.
        let uart = unsafe { uart_16550::Uart16550::new_port(BASE) };
        uart.unwrap_or_else(|_| panic!("no UART can be at this port"))
    }
}

/// Ends QEMU through `isa-debug-exit` at port 0xf4, with status 33 if `passed` and 35 if not.
pub fn debug_exit(passed: bool) -> ! {
    output(0xf4, if passed { 0x10 } else { 0x11 });
    arch::halt()
}

/// Microseconds from the time-stamp counter. The first call measures its rate, on channel 2 of
/// the interval timer.
pub fn tsc_micros() -> u64 {
    static CYCLES_PER_MICRO: AtomicU64 = AtomicU64::new(0);
    let mut rate = CYCLES_PER_MICRO.load(Ordering::Relaxed);
    if rate == 0 {
        // A pause of the virtual CPU only ever makes a measurement too high.
        rate = (0..4).map(|_| measure_rate()).min().unwrap_or(0).max(1);
        CYCLES_PER_MICRO.store(rate, Ordering::Relaxed);
    }
    cycles() / rate
}

fn cycles() -> u64 {
    // SAFETY: each x86_64 CPU has this instruction.
    unsafe { _rdtsc() }
}

#[inline(never)]
fn measure_rate() -> u64 {
    const CHANNEL: u16 = 0x42;
    const COMMAND: u16 = 0x43;
    const TICKS_PER_MILLI: u64 = 1193;
    output(COMMAND, 0xb0); // Channel 2 counts down once,
    output(CHANNEL, 0xff);
    let began = cycles();
    output(CHANNEL, 0xff); // from 0xffff.
    let mut polls = (0..10_000).map(|_| {
        output(COMMAND, 0x80); // Holds the count for the two reads.
        u64::from(!u16::from_le_bytes([input(CHANNEL), input(CHANNEL)]))
    });
    match polls.find(|&ticks| ticks >= TICKS_PER_MILLI / 10) {
        Some(ticks) => cycles().wrapping_sub(began) * TICKS_PER_MILLI / (ticks * 1000),
        // With no timer, time stands still.
        None => u64::MAX,
    }
}
