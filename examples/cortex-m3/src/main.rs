//! Firmware for the Cortex-M3 of QEMU's `lm3s6965evb`, with the harness at its smallest.

#![no_std]
#![no_main]

extern crate alloc;

#[cfg(test)]
#[path = "../../tests.rs"]
mod tests;

use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::panic::PanicInfo;

use cortex_m_rt::{ExceptionFrame, entry, exception};
use linked_list_allocator::LockedHeap;

const HEAP_SIZE: usize = 1024;

#[global_allocator]
static HEAP: kharness::Tracked<LockedHeap> = kharness::Tracked::new(LockedHeap::empty());

fn init_heap() {
    static mut MEMORY: [MaybeUninit<u8>; HEAP_SIZE] = [MaybeUninit::uninit(); HEAP_SIZE];
    // SAFETY: this runs once, and nothing else names the memory.
    unsafe { HEAP.lock().init((&raw mut MEMORY).cast(), HEAP_SIZE) };
}

#[entry]
fn main() -> ! {
    init_heap();
    announce(core::hint::black_box("example"));
    if kharness::ENABLED {
        kharness::run(board(), kharness::arena!(1024));
    }
    kharness::qemu::reset_exit(true)
}

/// Like any firmware, this one allocates, clears, copies and formats.
fn announce(name: &str) {
    let mut packet = alloc::vec![0; name.len() + 1];
    packet[1..].copy_from_slice(name.as_bytes());
    let sum = packet.iter().copied().map(u32::from).sum::<u32>();
    _ = writeln!(Serial, "{name} is up: {} bytes, sum {sum:#x}", packet.len());
}

fn board() -> kharness::Platform {
    // SAFETY: this firmware is for that board.
    unsafe { kharness::qemu::lm3s6965evb() }
}

struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(board().write);
        Ok(())
    }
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
    _ = writeln!(Serial, "{info}");
    kharness::qemu::reset_exit(false)
}
