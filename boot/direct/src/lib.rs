//! Boots an x86_64 kernel by the PVH protocol, which `qemu-system-x86_64 -kernel` speaks.
//!
//! ```ignore
//! kharness_boot::entry!(main);
//!
//! fn main(boot: kharness_boot::BootInfo) -> ! {
//!     let settings: &[u8] = boot.boot_conf();
//!     loop {}
//! }
//! ```
//!
//! Build for `x86_64-unknown-none` with
//! `-Crelocation-model=static -Clink-arg=-Tkharness-boot.ld`.
//!
//! `main` starts in long mode with interrupts off, a cleared `.bss` and a stack of 256 KiB.
//! The first 4 GiB are mapped one to one, except for the null page and [`STACK_GUARD`].

#![no_std]

use core::{ffi::CStr, ops::Range, slice};

core::arch::global_asm!(include_str!("entry.s"), options(att_syntax));

const PAGE_SIZE: usize = 4096;

/// The unmapped page under the boot stack. A page fault here is a stack overflow.
pub const STACK_GUARD: Range<usize> = 0x10_0000..0x10_0000 + PAGE_SIZE;

/// The end of the addresses that are mapped one to one.
pub const MAPPED_END: usize = 1 << 32;

/// Names the kernel's main function, a `fn(BootInfo) -> !`.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[unsafe(no_mangle)]
        extern "C" fn pvh_main(boot: $crate::BootInfo) -> ! {
            let main: fn($crate::BootInfo) -> ! = $main;
            main(boot)
        }
    };
}

/// Xen's `hvm_start_info`. The memory map's fields exist from version 1.
#[repr(C, packed)]
struct StartInfo {
    magic: u32,
    version: u32,
    flags: u32,
    module_count: u32,
    modules: *const Module,
    command_line: *const core::ffi::c_char,
    rsdp: usize,
    regions: *const Region,
    region_count: u32,
}

/// The start of Xen's `hvm_modlist_entry`.
#[repr(C, packed)]
struct Module {
    start: *const u8,
    size: usize,
}

/// Xen's `hvm_memmap_table_entry`.
#[repr(C, packed)]
struct Region {
    start: usize,
    size: usize,
    kind: u32,
    reserved: u32,
}

impl Region {
    const RAM: u32 = 1;
}

/// What the loader tells the kernel.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct BootInfo(*const StartInfo);

// The methods are inlined so that a kernel's symbols name the harness only if it holds tests.
impl BootInfo {
    /// The text of `boot.conf`: the first module (QEMU's `-initrd`), else the command line
    /// (`-append`), else nothing.
    #[inline(always)]
    pub fn boot_conf(self) -> &'static [u8] {
        let info = self.start_info();
        // SAFETY: The protocol vouches for each address that is not null, and
        // `for_each_free_range` keeps this memory from the kernel.
        unsafe {
            if info.module_count > 0
                && let module = &*reachable(info.modules)
                && module.size > 0
            {
                slice::from_raw_parts(reachable(module.start), module.size)
            } else if !info.command_line.is_null() {
                CStr::from_ptr(reachable(info.command_line)).to_bytes()
            } else {
                &[]
            }
        }
    }

    /// The addresses of the kernel's image, with its stack and `.bss`.
    #[inline(always)]
    pub fn image(self) -> Range<usize> {
        unsafe extern "C" {
            static pvh_image_start: u8;
            static pvh_image_end: u8;
        }
        (&raw const pvh_image_start).addr()..(&raw const pvh_image_end).addr()
    }

    /// Calls `visit` with each range of whole pages that the kernel may use: mapped RAM above the
    /// image, without `boot.conf`. Neighbours in the loader's memory map come as one range.
    ///
    /// The loader's own tables may lie in these ranges. Write to them only after the last use of
    /// this `BootInfo`; the slice from [`Self::boot_conf`] stays valid.
    #[inline(always)]
    pub fn for_each_free_range(self, mut visit: impl FnMut(Range<usize>)) {
        let conf = self.boot_conf().as_ptr_range();
        let floor = self.image().end;
        let allowed = [
            floor..conf.start.addr().min(MAPPED_END),
            conf.end.addr().max(floor)..MAPPED_END,
        ];
        let mut regions = self.regions();
        while let [first, rest @ ..] = regions {
            regions = rest;
            if first.kind != Region::RAM {
                continue;
            }
            let mut end = first.start.saturating_add(first.size);
            while let [next, rest @ ..] = regions
                && next.kind == Region::RAM
                && next.start == end
            {
                end = end.saturating_add(next.size);
                regions = rest;
            }
            for part in &allowed {
                let start = first.start.max(part.start).saturating_add(PAGE_SIZE - 1);
                let pages = start & !(PAGE_SIZE - 1)..end.min(part.end) & !(PAGE_SIZE - 1);
                if !pages.is_empty() {
                    visit(pages);
                }
            }
        }
    }

    #[inline(always)]
    fn start_info(self) -> &'static StartInfo {
        // SAFETY: Only the entry code makes a `BootInfo`, from the loader's pointer.
        unsafe { &*reachable(self.0) }
    }

    #[inline(always)]
    fn regions(self) -> &'static [Region] {
        let info = self.start_info();
        if info.version == 0 || info.region_count == 0 {
            return &[];
        }
        // SAFETY: From version 1 on, the loader passes this many regions at this address.
        unsafe { slice::from_raw_parts(reachable(info.regions), info.region_count as usize) }
    }
}

/// The null page is mapped only at its alias. QEMU's `pc` and `q35` put the memory map there.
#[inline(always)]
fn reachable<T>(physical: *const T) -> *const T {
    physical.map_addr(|address| {
        if address < PAGE_SIZE {
            address | MAPPED_END
        } else {
            address
        }
    })
}
