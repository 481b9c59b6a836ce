//! A kernel that dies in the ways that only the emulator can see. It is small, so that it boots
//! quickly even under a KVM that has no hardware behind it.

#![no_std]
#![no_main]

use core::arch::asm;

use kharness_boot::BootInfo;
use x86_64::instructions::port::Port;

const COM1: u16 = 0x3f8;
/// QEMU's `pvpanic` device, if the machine has one.
const PVPANIC: u16 = 0x505;
/// Mapped by the boot code, and above the machine's 256 MiB of memory.
const NO_MEMORY: usize = 0x3000_0000;

kharness_boot::entry!(start);

fn start(boot: BootInfo) -> ! {
    let exit: fn(bool) -> ! = match boot.boot_conf() {
        [b'j', b'u', b'm', b'p', ..] => |_| jump_to_no_memory(),
        [b'p', b'a', b'n', b'i', b'c', ..] => |_| halt_after(PVPANIC, 1),
        [b's', b'p', b'i', b'n', ..] => loop {
            core::hint::spin_loop();
        },
        _ => |passed| halt_after(0xf4, if passed { 0x10 } else { 0x11 }),
    };
    let platform = kharness::Platform {
        heap: false,
        ..kharness::Platform::new(|byte| write(COM1, byte), exit)
    };
    kharness::run(platform, kharness::arena!(4096))
}

fn write(port: u16, byte: u8) {
    // SAFETY: The serial port, `pvpanic` and `isa-debug-exit` touch no memory.
    unsafe { Port::new(port).write(byte) }
}

fn halt_after(port: u16, byte: u8) -> ! {
    write(port, byte);
    loop {
        x86_64::instructions::hlt();
    }
}

/// KVM cannot fetch an instruction there, and gives up with an internal error.
fn jump_to_no_memory() -> ! {
    // SAFETY: None. This is the planted bug.
    unsafe { asm!("jmp {}", in(reg) NO_MEMORY, options(noreturn)) }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    kharness::on_panic(info);
    halt_after(0xf4, 0x11)
}

#[kharness::test]
fn jumps_to_no_memory() {
    jump_to_no_memory();
}

#[kharness::test]
fn reports_a_panic_to_qemu() {
    halt_after(PVPANIC, 1);
}

#[kharness::test]
fn triple_faults() {
    // SAFETY: None. There is no interrupt table, so no exception can be delivered.
    unsafe { asm!("ud2") }; // at: the first exception
}

#[kharness::test]
fn passes() {}
