//! An x86_64 kernel that GRUB loads by Multiboot2, and that runs in the higher half.
//!
//! The agent sees the header and makes the ISO. To show that a kernel may lack them, this one
//! offers the harness no serial input and no clock.

#![no_std]
#![no_main]

extern crate alloc;

#[cfg(test)]
#[path = "../../tests.rs"]
mod tests;

use core::mem::MaybeUninit;
use core::panic::PanicInfo;

use linked_list_allocator::LockedHeap;

#[global_allocator]
static HEAP: kharness::Tracked<LockedHeap> = kharness::Tracked::new(LockedHeap::empty());

fn init_heap() {
    const SIZE: usize = 256 * 1024;
    static mut MEMORY: [MaybeUninit<u8>; SIZE] = [MaybeUninit::uninit(); SIZE];
    // SAFETY: this runs once, and nothing else names the memory.
    unsafe { HEAP.lock().init((&raw mut MEMORY).cast(), SIZE) };
}

core::arch::global_asm!(include_str!("entry.s"), options(att_syntax));

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    init_heap();
    if kharness::ENABLED {
        let platform = kharness::Platform {
            read: None,
            micros: None,
            ..kharness::qemu::pc()
        };
        kharness::run(platform, kharness::arena!(2 * 1024 * 1024));
    }
    kharness::qemu::debug_exit(true)
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    kharness::on_panic(info);
    kharness::qemu::debug_exit(false)
}
