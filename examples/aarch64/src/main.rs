//! A kernel for QEMU's AArch64 `virt` machine. It runs at EL1 with paging off.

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

core::arch::global_asm!(include_str!("entry.s"));

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    init_heap();
    if kharness::ENABLED {
        // SAFETY: paging is off.
        let platform = unsafe { kharness::qemu::virt() };
        kharness::run(platform, kharness::arena!(256 * 1024));
    }
    kharness::qemu::psci_exit(true)
}

#[unsafe(no_mangle)]
extern "C" fn exception(pc: usize, frame_pointer: usize, syndrome: usize, far: usize) -> ! {
    let (name, address) = match syndrome >> 26 & 0x3f {
        0x00 => ("undefined instruction", None),
        0x20 | 0x21 => ("instruction abort", Some(far)),
        0x24 | 0x25 => ("data abort", Some(far)),
        0x3c => ("breakpoint", None),
        _ => ("unexpected exception", None),
    };
    kharness::on_fault(kharness::Fault {
        name,
        pc,
        frame_pointer,
        address,
    });
    kharness::qemu::psci_exit(false)
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    kharness::on_panic(info);
    kharness::qemu::psci_exit(false)
}
