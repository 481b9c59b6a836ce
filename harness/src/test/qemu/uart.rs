//! Arm's serial ports, polled. A hook is a plain function, so the address is part of the type.

use core::ptr::with_exposed_provenance_mut;

use crate::test::platform::Platform;

/// A device register. Each lies in a UART that the caller of a `platform` has vouched for.
struct Register<T>(*mut T);

impl<T> Register<T> {
    fn at(address: usize) -> Self {
        Self(with_exposed_provenance_mut(address))
    }

    fn get(&self) -> T {
        // SAFETY: the caller of `platform` has promised that the UART is mapped.
        unsafe { self.0.read_volatile() }
    }

    fn set(&self, value: T) {
        // SAFETY: the caller of `platform` has promised that the UART is mapped.
        unsafe { self.0.write_volatile(value) }
    }
}

impl Register<u32> {
    /// Runs `work` with the bits `on` set and the bits `off` clear, and then restores the register.
    fn with_bits(&self, on: u32, off: u32, work: &mut dyn FnMut()) {
        let found = self.get();
        let wanted = (found | on) & !off;
        if wanted == found {
            return work();
        }
        self.set(wanted);
        work();
        self.set(found);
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
        const LOOPBACK: u32 = 0x80;
        Register::at(BASE + 0x38).set(0u32); // No interrupts: a handler would take our input.
        Register::at(BASE + 0x30).set(ON_BOTH_WAYS);
        Platform {
            read: Some(|| (!Self::flag(4)).then(|| Register::<u32>::at(BASE).get() as u8)),
            with_serial: Some(|use_line| {
                Register::at(BASE + 0x30).with_bits(ON_BOTH_WAYS, LOOPBACK, use_line)
            }),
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
            with_serial: Some(|use_line| {
                Register::at(BASE + 8).with_bits(ON_BOTH_WAYS, 0, use_line)
            }),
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
