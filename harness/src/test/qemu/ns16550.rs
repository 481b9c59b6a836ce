//! The 16550 serial port, in memory or at an I/O port, through the `uart_16550` crate.

use uart_16550::backend::Backend;
use uart_16550::spec::registers::{LCR, MCR, offsets};

use crate::test::platform::Platform;

/// A place where a 16550 is. A hook is a plain function, so the address is part of the type.
pub trait Address {
    type Backend: Backend;

    /// # Safety
    /// A 16550 is at this address.
    unsafe fn uart() -> uart_16550::Uart16550<Self::Backend>;
}

/// Gives a platform that has the UART and `exit`. The baud rate stays as the firmware set it.
///
/// # Safety
/// A 16550 is at the address from now on, in every address space.
pub unsafe fn platform<A: Address>(exit: fn(bool) -> !) -> Platform {
    // SAFETY: the caller promises the device, for as long as these hooks can be called.
    unsafe {
        let mut uart = A::uart();
        uart.backend_mut()
            .write(offsets::LCR as u8, EIGHT_BITS.bits());
        // No interrupts: a handler would take our input.
        uart.backend_mut().write(offsets::IER as u8, 0);
        Platform {
            read: Some(|| A::uart().try_receive_byte().ok()),
            with_serial: Some(|use_line| in_working_order(A::uart(), use_line)),
            ..Platform::new(|byte| while A::uart().try_send_byte(byte).is_err() {}, exit)
        }
    }
}

const EIGHT_BITS: LCR = LCR::WORD_LENGTH0.union(LCR::WORD_LENGTH1);

/// Runs `use_line` with loopback off, and with the data register in place of the divisor.
fn in_working_order<B: Backend>(mut uart: uart_16550::Uart16550<B>, use_line: &mut dyn FnMut()) {
    let found = (uart.lcr(), uart.mcr());
    let wanted = (
        found.0.union(EIGHT_BITS) - LCR::DLAB - LCR::SET_BREAK,
        found.1 - MCR::LOOP_BACK,
    );
    let mut set = |(line, modem): (LCR, MCR)| {
        if found != wanted {
            // SAFETY: both registers exist, and only change how bytes are sent.
            unsafe {
                uart.backend_mut().write(offsets::LCR as u8, line.bits());
                uart.backend_mut().write(offsets::MCR as u8, modem.bits());
            }
        }
    };
    set(wanted);
    use_line();
    set(found);
}

/// A 16550 at the address `BASE`, with a byte for each register.
pub struct Uart16550<const BASE: usize>;

impl<const BASE: usize> Uart16550<BASE> {
    /// Gives a platform that has the UART and `exit`.
    ///
    /// # Safety
    /// The UART is mapped at `BASE` from now on, in every address space.
    pub unsafe fn platform(exit: fn(bool) -> !) -> Platform {
        // SAFETY: the caller has promised the same.
        unsafe { platform::<Self>(exit) }
    }
}

impl<const BASE: usize> Address for Uart16550<BASE> {
    type Backend = uart_16550::backend::MmioBackend;

    #[inline]
    unsafe fn uart() -> uart_16550::Uart16550<Self::Backend> {
        let base = const { core::num::NonZeroUsize::new(BASE).expect("no UART is at address 0") };
        // SAFETY: the caller promises the device.
        let uart = unsafe { uart_16550::Uart16550::new_mmio_from_address(base, 1) };
        uart.unwrap_or_else(|_| panic!("no UART can be at this address"))
    }
}
