//! A kernel for QEMU's RISC-V `virt` machine. It runs in supervisor mode, under OpenSBI.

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
    kharness::qemu::sbi_exit(true)
}

#[unsafe(no_mangle)]
extern "C" fn trap(pc: usize, frame_pointer: usize, cause: usize, value: usize) -> ! {
    let (name, address) = match cause {
        0 | 4 | 6 => ("misaligned address", Some(value)),
        1 | 5 | 7 => ("access fault", Some(value)),
        2 => ("illegal instruction", None),
        3 => ("breakpoint", None),
        12 | 13 | 15 => ("page fault", Some(value)),
        _ => ("unexpected trap", None),
    };
    kharness::on_fault(kharness::Fault {
        name,
        pc,
        frame_pointer,
        address,
    });
    kharness::qemu::sbi_exit(false)
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    kharness::on_panic(info);
    kharness::qemu::sbi_exit(false)
}
