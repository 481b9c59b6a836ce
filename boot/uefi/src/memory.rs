//! Keeps the kernel's place in memory apart from all that the loader allocates.
//!
//! The firmware cannot be asked for that place: OVMF, for one, holds pages from 8 MiB up until
//! boot services end. So the kernel waits elsewhere, and moves in at the last moment.

use alloc::format;
use core::ops::Range;

use uefi::boot::{self, AllocateType, MemoryDescriptor, MemoryType, PAGE_SIZE};
use uefi::mem::memory_map::MemoryMap;

use crate::Result;

const PAGE: u64 = PAGE_SIZE as u64;

/// The pages that the kernel will occupy.
pub struct Place(Range<u64>);

/// The addresses that `region` describes.
pub fn addresses(region: &MemoryDescriptor) -> Range<u64> {
    region.phys_start..region.phys_start + region.page_count * PAGE
}

/// Checks that `span` will be free once the firmware has left, and takes what is free of it now.
pub fn claim(span: Range<u64>) -> Result<Place> {
    let place = Place(span.start / PAGE * PAGE..span.end.next_multiple_of(PAGE));
    let map = boot::memory_map(MemoryType::LOADER_DATA)
        .map_err(|error| format!("cannot read the memory map: {}", error.status()))?;
    let mut usable = 0;
    for region in map.entries().filter(|region| place.is_ram(region)) {
        let shared = place.overlap(addresses(region));
        let size = shared.end.saturating_sub(shared.start);
        usable += size;
        if size > 0 && region.ty == MemoryType::CONVENTIONAL {
            let (at, pages) = (AllocateType::Address(shared.start), size / PAGE);
            // If this fails, `allocate_outside` still refuses these pages.
            let _ = boot::allocate_pages(at, MemoryType::LOADER_DATA, pages as usize);
        }
    }
    if usable < place.0.end - place.0.start {
        return Err(format!(
            "the kernel needs RAM from {:#x} to {:#x}: give the machine more memory",
            span.start, span.end
        ));
    }
    Ok(place)
}

impl Place {
    /// Whether the kernel may use `region` as it likes.
    pub fn is_ram(&self, region: &MemoryDescriptor) -> bool {
        match region.ty {
            MemoryType::CONVENTIONAL
            | MemoryType::LOADER_CODE
            | MemoryType::LOADER_DATA
            | MemoryType::BOOT_SERVICES_CODE
            | MemoryType::BOOT_SERVICES_DATA => true,
            // OVMF keeps these pages only to wake from sleep. A real machine may need its own.
            MemoryType::ACPI_NON_VOLATILE => {
                crate::in_virtual_machine() && !self.overlap(addresses(region)).is_empty()
            }
            _ => false,
        }
    }

    /// Whole pages that end at or below `limit` and that the kernel's move leaves alone.
    pub fn allocate_outside(
        &self,
        size: usize,
        kind: MemoryType,
        limit: u32,
    ) -> Result<&'static mut [u8]> {
        let pages = size.div_ceil(PAGE_SIZE).max(1);
        loop {
            let start = boot::allocate_pages(AllocateType::MaxAddress(limit.into()), kind, pages)
                .map_err(|_| "out of memory: give the machine more")?;
            let address = start.as_ptr() as u64;
            if self
                .overlap(address..address + pages as u64 * PAGE)
                .is_empty()
            {
                // SAFETY: the pages are ours, and are never freed.
                return Ok(unsafe { core::slice::from_raw_parts_mut(start.as_ptr(), size) });
            }
        }
    }

    fn overlap(&self, other: Range<u64>) -> Range<u64> {
        self.0.start.max(other.start)..self.0.end.min(other.end)
    }
}
