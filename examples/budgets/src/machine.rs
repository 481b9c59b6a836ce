//! Boots either processor with a heap, and calls `crate::main` with QEMU's platform.

use core::mem::MaybeUninit;

use kharness::Platform;
use linked_list_allocator::LockedHeap;

pub const HEAP_SIZE: usize = 64 * 1024;

#[global_allocator]
pub static HEAP: kharness::Tracked<LockedHeap> = kharness::Tracked::new(LockedHeap::empty());

fn boot(platform: Platform) -> ! {
    static mut MEMORY: [MaybeUninit<u8>; HEAP_SIZE] = [MaybeUninit::uninit(); _];
    // SAFETY: this runs once, and nothing else names the memory.
    unsafe { HEAP.lock().init((&raw mut MEMORY).cast(), HEAP_SIZE) };
    crate::main(platform)
}

#[cfg(target_arch = "x86_64")]
kharness_boot::entry!(pvh);

#[cfg(target_arch = "x86_64")]
fn pvh(_: kharness_boot::BootInfo) -> ! {
    boot(kharness::qemu::pc())
}

#[cfg(target_arch = "riscv64")]
core::arch::global_asm!(include_str!("../../riscv64/src/entry.s"));

#[cfg(target_arch = "riscv64")]
#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    // SAFETY: paging is off.
    boot(unsafe { kharness::qemu::virt() })
}

#[cfg(target_arch = "riscv64")]
#[unsafe(no_mangle)]
extern "C" fn trap(pc: usize) -> ! {
    panic!("an exception at {pc:#x}")
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    kharness::on_panic(info);
    loop {}
}
