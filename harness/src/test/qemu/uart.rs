//! Serial ports in memory, polled. A hook is a plain function, so the address is part of the type.

use core::ptr::with_exposed_provenance_mut;

use crate::Platform;

/// A device register. Each lies in a UART that the caller of a `platform` has vouched for.
struct Register<T>(*mut T);

impl<T> Register<T> {
    fn at(address: usize) -> Self {
        Self(with_exposed_provenance_mut(address))
    }

    fn get(&self) -> T {
        // SAFETY: see the type.
        unsafe { self.0.read_volatile() }
    }

    fn set(&self, value: T) {
        // SAFETY: see the type.
        unsafe { self.0.write_volatile(value) }
    }
}

/// Arm's PL011 at the address `BASE`.
pub struct Pl011<const BASE: usize>;

impl<const BASE: usize> Pl011<BASE> {
    /// Turns the UART on, and gives a platform that has it and `exit`.
    ///
    /// # Safety
    /// The UART is mapped at `BASE` from now on, in every address space.
    pub unsafe fn platform(exit: fn(bool) -> !) -> Platform {
        const ON_BOTH_WAYS: u32 = 0x301;
        Register::at(BASE + 0x38).set(0u32); // No interrupts: a handler would take our input.
        Register::at(BASE + 0x30).set(ON_BOTH_WAYS);
        Platform {
            read: Some(|| (!Self::flag(4)).then(|| Register::<u32>::at(BASE).get() as u8)),
            ..Platform::new(Self::write, exit)
        }
    }

    /// Bit 4 says that nothing has arrived, and bit 5 that there is no room to send.
    fn flag(bit: u32) -> bool {
        Register::<u32>::at(BASE + 0x18).get() >> bit & 1 != 0
    }

    fn write(byte: u8) {
        while Self::flag(5) {}
        Register::at(BASE).set(u32::from(byte));
    }
}

/// A 16550 at the address `BASE`, with a byte for each register.
pub struct Uart16550<const BASE: usize>;

impl<const BASE: usize> Uart16550<BASE> {
    /// Gives a platform that has the UART and `exit`.
    ///
    /// # Safety
    /// The UART is mapped at `BASE` from now on, in every address space.
    pub unsafe fn platform(exit: fn(bool) -> !) -> Platform {
        Register::at(BASE + 3).set(ns16550::EIGHT_BITS);
        Register::at(BASE + 1).set(0u8); // No interrupts: a handler would take our input.
        Platform {
            read: Some(|| Self::has(ns16550::ARRIVED).then(|| Register::at(BASE).get())),
            ..Platform::new(Self::write, exit)
        }
    }

    fn has(status: u8) -> bool {
        Register::<u8>::at(BASE + 5).get() & status != 0
    }

    fn write(byte: u8) {
        while !Self::has(ns16550::ROOM) {}
        Register::at(BASE).set(byte);
    }
}

/// The bits of a 16550, be it in memory or at a port.
pub(super) mod ns16550 {
    pub const EIGHT_BITS: u8 = 3;
    pub const ARRIVED: u8 = 1;
    pub const ROOM: u8 = 1 << 5;
}

/// The UART of Arm's MPS2 boards at the address `BASE`.
pub struct CmsdkUart<const BASE: usize>;

impl<const BASE: usize> CmsdkUart<BASE> {
    /// Turns the UART on, and gives a platform that has it and `exit`.
    ///
    /// # Safety
    /// The UART is mapped at `BASE` from now on.
    pub unsafe fn platform(exit: fn(bool) -> !) -> Platform {
        const FASTEST: u32 = 16;
        const ON_BOTH_WAYS: u32 = 3;
        Register::at(BASE + 0x10).set(FASTEST);
        Register::at(BASE + 8).set(ON_BOTH_WAYS);
        Register::<u32>::at(BASE).get(); // QEMU looks for input again only after a read.
        Platform {
            read: Some(|| Self::is_full(1).then(|| Register::<u32>::at(BASE).get() as u8)),
            ..Platform::new(Self::write, exit)
        }
    }

    /// Buffer 0 sends, and buffer 1 receives.
    fn is_full(buffer: u32) -> bool {
        Register::<u32>::at(BASE + 4).get() >> buffer & 1 != 0
    }

    fn write(byte: u8) {
        while Self::is_full(0) {}
        Register::at(BASE).set(u32::from(byte));
    }
}
