//! Tests of the first IDE disk, by port I/O. Under firmware on `pc`, that is the boot disk.

use kharness::{check, check_eq, power_cut, reboot, reboots};
use x86_64::instructions::port::Port;

const DATA: u16 = 0x1f0;
const COMMAND: u16 = DATA + 7;
const READ: u8 = 0x20;
const WRITE: u8 = 0x30;
const FLUSH: u8 = 0xe7;
const BUSY: u8 = 0x80;
/// No boot disk has anything in it.
const SECTOR: u8 = 60;

fn wait() {
    // SAFETY: This is the controller's status register.
    while unsafe { Port::<u8>::new(COMMAND).read() } & BUSY != 0 {}
}

fn command(command: u8) {
    // One sector, its address, the first disk by logical block address, and the command.
    for (port, value) in (DATA + 2..).zip([1, SECTOR, 0, 0, 0xe0, command]) {
        // SAFETY: These are the controller's registers.
        unsafe { Port::new(port).write(value) }
    }
    wait();
}

fn read() -> u16 {
    command(READ);
    // SAFETY: This is the controller's data register, which now holds a sector.
    (0..256).fold(0, |_, _| unsafe { Port::new(DATA).read() })
}

fn write(word: u16) {
    command(WRITE);
    // SAFETY: This is the controller's data register, which now takes a sector.
    (0..256).for_each(|_| unsafe { Port::new(DATA).write(word) });
    wait();
}

#[kharness::test(category = "ide")]
fn a_writes() {
    write(0xaaaa);
    check_eq!(read(), 0xaaaa);
}

#[kharness::test(category = "ide", isolate)]
fn b_finds_a_clean_disk_and_keeps_it() {
    match reboots() {
        0 => {
            check!(read() != 0xaaaa);
            write(0xbbbb);
            reboot();
        }
        1 => {
            check_eq!(read(), 0xbbbb);
            command(FLUSH);
            write(0xcccc);
            power_cut();
        }
        _ => kharness::println!("found {:x}", read()),
    }
    check!([0xbbbb, 0xcccc].contains(&read()));
}

#[kharness::test(category = "ide")]
fn c_finds_a_clean_disk() {
    check!(![0xaaaa, 0xbbbb, 0xcccc].contains(&read()));
}
