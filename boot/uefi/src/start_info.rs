//! The `hvm_start_info` that a PVH kernel is handed, with all that it points to.

use uefi::boot::MemoryType;
use uefi::mem::memory_map::{MemoryMap, MemoryMapMut, MemoryMapOwned};
use uefi::table::cfg::ConfigTableEntry;

use crate::Result;
use crate::memory::{Place, addresses};

const MAGIC: u32 = 0x336e_c578;
const REGIONS: usize = 512;
/// Early page tables often map the first GiB only.
const LIMIT: u32 = (1 << 30) - 1;

const RAM: u32 = 1;
const RESERVED: u32 = 2;
const ACPI: u32 = 3;
const NVS: u32 = 4;

#[repr(C)]
struct StartInfo {
    magic: u32,
    version: u32,
    flags: u32,
    module_count: u32,
    modules: u64,
    command_line: u64,
    rsdp: u64,
    regions: u64,
    region_count: u32,
    reserved: u32,
}

#[repr(C)]
struct Module {
    address: u64,
    size: u64,
    command_line: u64,
    reserved: u64,
}

#[repr(C)]
struct Region {
    address: u64,
    size: u64,
    kind: u32,
    reserved: u32,
}

/// One allocation, in which `boot.conf` follows.
#[repr(C)]
pub struct Handover {
    info: StartInfo,
    module: Module,
    empty_text: u64,
    regions: [Region; REGIONS],
}

impl Handover {
    /// Everything but the memory map, which is final only when boot services have ended.
    pub fn new(boot_conf: &[u8], place: &Place) -> Result<&'static mut Self> {
        let size = size_of::<Self>() + boot_conf.len();
        let bytes = place.allocate_outside(size, MemoryType::LOADER_DATA, LIMIT)?;
        let (head, text) = bytes.split_at_mut(size_of::<Self>());
        head.fill(0);
        text.copy_from_slice(boot_conf);
        // SAFETY: `head` starts a page and has the size of `Self`, which is all integers.
        let this = unsafe { &mut *head.as_mut_ptr().cast::<Self>() };
        this.module.address = text.as_ptr() as u64;
        this.module.size = text.len() as u64;
        this.info = StartInfo {
            magic: MAGIC,
            version: 1,
            flags: 0,
            module_count: 1,
            modules: &raw const this.module as u64,
            command_line: &raw const this.empty_text as u64,
            rsdp: rsdp(),
            regions: this.regions.as_ptr() as u64,
            region_count: 0,
            reserved: 0,
        };
        Ok(this)
    }

    /// Adds the memory map, sorted and merged, and gives the address to hand to the kernel.
    pub fn finish(&mut self, map: &mut MemoryMapOwned, place: &Place) -> u32 {
        map.sort();
        let mut count = 0;
        for region in map.entries() {
            let kind = match region.ty {
                _ if place.is_ram(region) => RAM,
                MemoryType::ACPI_RECLAIM => ACPI,
                MemoryType::ACPI_NON_VOLATILE => NVS,
                _ => RESERVED,
            };
            let span = addresses(region);
            let (address, size) = (span.start, span.end - span.start);
            match self.regions[..count].last_mut() {
                Some(last) if last.kind == kind && last.address + last.size == address => {
                    last.size += size;
                }
                _ if count < REGIONS => {
                    self.regions[count] = Region {
                        address,
                        size,
                        kind,
                        reserved: 0,
                    };
                    count += 1;
                }
                // Memory that the map leaves out is only lost, never misused.
                _ => break,
            }
        }
        self.info.region_count = count as u32;
        &raw const self.info as u32
    }
}

fn rsdp() -> u64 {
    uefi::system::with_config_table(|tables| {
        let find = |guid| tables.iter().find(|table| table.guid == guid);
        let table = find(ConfigTableEntry::ACPI2_GUID).or(find(ConfigTableEntry::ACPI_GUID));
        table.map_or(0, |table| table.address as u64)
    })
}
