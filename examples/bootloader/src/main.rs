//! An x86_64 kernel that the `bootloader` crate loads, position-independent and in the higher half.
//!
//! `kharness.toml` names the command that makes its disk image.

#![no_std]
#![no_main]

extern crate alloc;

#[cfg(test)]
#[path = "../../tests.rs"]
mod tests;

use core::mem::MaybeUninit;
use core::panic::PanicInfo;

use bootloader_api::{BootInfo, BootloaderConfig};
use linked_list_allocator::LockedHeap;

#[global_allocator]
static HEAP: kharness::Tracked<LockedHeap> = kharness::Tracked::new(LockedHeap::empty());

fn init_heap() {
    const SIZE: usize = 256 * 1024;
    static mut MEMORY: [MaybeUninit<u8>; SIZE] = [MaybeUninit::uninit(); SIZE];
    // SAFETY: this runs once, and nothing else names the memory.
    unsafe { HEAP.lock().init((&raw mut MEMORY).cast(), SIZE) };
}

const CONFIG: BootloaderConfig = {
    let mut config = BootloaderConfig::new_default();
    config.mappings.dynamic_range_start = Some(0xffff_8000_0000_0000);
    config
};

bootloader_api::entry_point!(kernel_main, config = &CONFIG);

fn kernel_main(_: &'static mut BootInfo) -> ! {
    init_heap();
    if kharness::ENABLED {
        kharness::run(kharness::qemu::pc(), kharness::arena!(2 * 1024 * 1024));
    }
    kharness::qemu::debug_exit(true)
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    kharness::on_panic(info);
    kharness::qemu::debug_exit(false)
}
