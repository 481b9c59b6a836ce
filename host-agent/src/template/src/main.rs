//! A minimal x86_64 kernel. `cargo test` runs its tests in QEMU, and `cargo run` boots it.

#![no_std]
#![no_main]

extern crate alloc;

#[cfg(test)]
mod tests;

use alloc::collections::TryReserveError;
use alloc::string::String;
use core::fmt::{self, Write};
use core::panic::PanicInfo;

use kharness::qemu;
use kharness_boot::BootInfo;
use linked_list_allocator::LockedHeap;

#[global_allocator]
static HEAP: kharness::Tracked<LockedHeap> = kharness::Tracked::new(LockedHeap::empty());

kharness_boot::entry!(main);

fn main(boot: BootInfo) -> ! {
    let boot_conf = boot.boot_conf();
    let mut largest = 0..0;
    boot.for_each_free_range(|range| {
        if range.len() > largest.len() {
            largest = range;
        }
    });
    // SAFETY: the range is free, and mapped one to one.
    unsafe { HEAP.lock().init(largest.start as *mut u8, largest.len()) };

    if kharness::ENABLED {
        let platform = kharness::Platform {
            boot_conf,
            ..qemu::pc()
        };
        kharness::run(platform, kharness::arena!(2 * 1024 * 1024));
    }
    let greeted = greeting("kernel").is_ok_and(|text| writeln!(Serial, "{text}").is_ok());
    qemu::debug_exit(greeted)
}

fn greeting(name: &str) -> Result<String, TryReserveError> {
    let mut text = String::new();
    for part in ["Hello, ", name, "!"] {
        text.try_reserve(part.len())?;
        text.push_str(part);
    }
    Ok(text)
}

struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(qemu::pc().write);
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    kharness::on_panic(info);
    _ = writeln!(Serial, "{info}");
    qemu::debug_exit(false)
}
