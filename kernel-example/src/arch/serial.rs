//! COM1, polled. Nothing here takes a lock, so it works however broken the kernel is.

use uart_16550::{Config, Uart16550, backend::PioBackend};

#[inline]
fn com1() -> Uart16550<PioBackend> {
    // SAFETY: A PC has COM1 or nothing at this port. Two users at once can only mix their bytes.
    unsafe { Uart16550::new_port(0x3f8) }.expect("COM1's registers are within the port space")
}

pub(crate) fn init() {
    // Without a serial port there is nobody to tell.
    let _ = com1().init(Config {
        baud_rate: uart_16550::BaudRate::Baud115200,
        ..Config::default()
    });
}

/// Sends a byte, once the line has room for it.
#[kharness::mockable]
pub fn write(byte: u8) {
    while com1().try_send_byte(byte).is_err() {}
}

/// The next byte, if one has arrived.
pub fn read() -> Option<u8> {
    com1().try_receive_byte().ok()
}
