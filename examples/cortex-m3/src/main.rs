//! Firmware for the Cortex-M3 of QEMU's `lm3s6965evb`, with the harness at its smallest.

#![no_std]
#![no_main]

extern crate alloc;

#[cfg(test)]
#[path = "../../tests.rs"]
mod tests;

use core::mem::MaybeUninit;
use core::panic::PanicInfo;

use cortex_m_rt::{ExceptionFrame, entry, exception};
use linked_list_allocator::LockedHeap;

#[global_allocator]
static HEAP: kharness::Tracked<LockedHeap> = kharness::Tracked::new(LockedHeap::empty());

fn init_heap() {
    const SIZE: usize = 1024;
    static mut MEMORY: [MaybeUninit<u8>; SIZE] = [MaybeUninit::uninit(); SIZE];
    // SAFETY: this runs once, and nothing else names the memory.
    unsafe { HEAP.lock().init((&raw mut MEMORY).cast(), SIZE) };
}

#[entry]
fn main() -> ! {
    init_heap();
    if kharness::ENABLED {
        // SAFETY: this firmware is for that board.
        let platform = unsafe { kharness::qemu::lm3s6965evb() };
        kharness::run(platform, kharness::arena!(1024));
    }
    kharness::qemu::reset_exit(true)
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    kharness::on_fault(kharness::Fault {
        name: "hard fault",
        pc: frame.pc() as usize,
        frame_pointer: 0,
        address: None,
    });
    kharness::qemu::reset_exit(false)
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    kharness::on_panic(info);
    kharness::qemu::reset_exit(false)
}
