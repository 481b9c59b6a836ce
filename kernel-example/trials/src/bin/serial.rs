//! A kernel on the ready-made platform, whose tests put its serial port out of order. It charges
//! a quota account while it boots.

#![no_std]
#![no_main]

use kharness::ledger::QUOTA;
use kharness::{check, check_eq};
use x86_64::instructions::port::Port;

const DATA: u16 = 0x3f8;
const LINE_CONTROL: u16 = DATA + 3;
const MODEM_CONTROL: u16 = DATA + 4;
const LOOPBACK: u8 = 0x10;
const DIVISOR_LATCH: u8 = 0x83;

kharness_boot::entry!(start);

fn start(_: kharness_boot::BootInfo) -> ! {
    QUOTA.charge(1, 10);
    let platform = kharness::Platform {
        heap: false,
        ..kharness::qemu::pc()
    };
    kharness::run(platform, kharness::arena!(8192))
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    kharness::on_panic(info);
    kharness::qemu::debug_exit(false)
}

fn write(port: u16, value: u8) {
    // SAFETY: These are COM1's registers.
    unsafe { Port::new(port).write(value) }
}

#[kharness::test]
fn panics_in_loopback() {
    write(MODEM_CONTROL, LOOPBACK);
    panic!("the echo was wrong");
}

#[kharness::test]
fn passes_in_loopback() {
    write(MODEM_CONTROL, LOOPBACK);
    kharness::println!("testing the port");
    write(DATA, b'x');
    // SAFETY: This is COM1's data register.
    check_eq!(unsafe { Port::<u8>::new(DATA).read() }, b'x');
    write(MODEM_CONTROL, 0);
}

#[kharness::test]
fn fails_with_the_divisor_latched() {
    write(LINE_CONTROL, DIVISOR_LATCH);
    check!(core::hint::black_box(false), "the divisor was wrong");
}

#[kharness::test(cases(all = 10, more = 1))]
fn refunds_what_the_boot_charged(amount: usize) {
    QUOTA.refund(1, amount);
}
