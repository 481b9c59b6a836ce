//! The kernel's first and last steps: start-up in order, and the panic handler.
//!
//! Each test run and each restart after a crash pays for this path, and under an emulator it pays
//! for each instruction that runs for the first time. So nothing here waits or loops over memory.

use core::panic::PanicInfo;

use kharness_boot::BootInfo;

use crate::arch::{self, apic, clock, cpu, descriptors, serial, smp};
use crate::{greeting, log, mm, sched, testing};

kharness_boot::entry!(start);

fn start(boot: BootInfo) -> ! {
    cpu::init(0);
    apic::init();
    let calibration = clock::Calibration::begin();
    serial::init();
    let boot_conf = boot.boot_conf();
    let arena = mm::init(boot);
    descriptors::init();
    sched::init();
    calibration.finish();
    smp::init();
    x86_64::instructions::interrupts::enable();

    if kharness::ENABLED {
        testing::run(boot_conf, arena);
    }
    arch::exit(greeting::show().is_ok())
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    kharness::on_panic(info);
    log::emergency(format_args!("{info}"));
    arch::exit(false)
}
