//! Finds the FAT volumes of a GPT disk, an MBR disk or a bare volume, and refuses what is no disk.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use gpt::disk::LogicalBlockSize::Lb512;
use gpt::mbr::PartRecord;

use super::existing_disk::damaged;
use super::partition::{Partition, SECTOR};
use crate::error::{Error, Result};

const ISO_SECTOR: usize = 2048;
const ISO_VOLUME: usize = 16 * ISO_SECTOR;
const ISO_BOOT_RECORD: usize = 17 * ISO_SECTOR;
const MBR_CODE: Range<usize> = 0..440;
const MBR_TABLE: Range<usize> = 446..510;
const MBR_TYPE_GPT: u8 = 0xee;
const MOST_GPT_ENTRIES: u32 = 1024;

/// Formats that must be unpacked first: the first bytes, the name, and the command that does it.
const CONTAINER_FORMATS: [(&[u8], &str, &str); 6] = [
    (b"QFI\xfb", "qcow2", CONVERT),
    (b"KDMV", "VMDK", CONVERT),
    (b"vhdxfile", "VHDX", CONVERT),
    (b"<<< ", "VDI", CONVERT),
    (b"\x1f\x8b", "gzip", "gunzip --keep IMAGE"),
    (b"\xfd7zXZ", "xz", "unxz --keep IMAGE"),
];
const CONVERT: &str = "qemu-img convert -O raw IMAGE disk.img";

/// What is on a disk.
pub(super) struct Layout<'a> {
    /// Empty for an ISO, whose files cannot be changed.
    pub fat_volumes: Vec<Partition<'a>>,
    /// Whether a BIOS would find a boot loader. A FAT volume's own sector does not count, because
    /// formatting puts code there that only prints an error.
    pub has_bios_code: bool,
    pub is_iso: bool,
}

impl<'a> Layout<'a> {
    pub fn read(mut disk: &'a File) -> Result<Self> {
        let size = disk.seek(SeekFrom::End(0)).map_err(damaged)?;
        let head = first_bytes(disk, 0, ISO_BOOT_RECORD + ISO_SECTOR)?;
        if let Some((_, format, command)) = CONTAINER_FORMATS.iter().find(|p| head.starts_with(p.0))
        {
            return Err(Error::usage(
                format!("the image is in {format} format, and only raw disks can be booted"),
                format!("make a raw one: {command}"),
            ));
        }
        let is_iso = head[ISO_VOLUME..].starts_with(b"\x01CD001");
        let mut layout = Self {
            fat_volumes: Vec::new(),
            has_bios_code: is_iso,
            is_iso,
        };
        let partitions = if is_iso {
            let sectors = little_endian(&head[ISO_VOLUME + 80..][..4]);
            require_size(sectors * ISO_SECTOR as u64, size)?;
            if !head[ISO_BOOT_RECORD..].starts_with(b"\0CD001\x01EL TORITO") {
                return Err(not_bootable("it is an ISO with no boot record"));
            }
            Vec::new()
        } else if head[510..512] != [0x55, 0xaa] {
            return Err(not_bootable("it is no ELF kernel, disk or ISO"));
        } else if fat_size(&head).is_some() {
            Vec::from([Range {
                start: 0,
                end: size,
            }])
        } else {
            layout.has_bios_code = head[MBR_CODE].iter().any(|&byte| byte != 0);
            partitions(disk, &head, size)?
        };
        for bytes in partitions {
            require_size(bytes.end, size)?;
            if let Some(needed) = fat_size(&first_bytes(disk, bytes.start, SECTOR as usize)?) {
                require_size(bytes.start + needed, size)?;
                layout.fat_volumes.push(Partition::new(disk, bytes));
            }
        }
        Ok(layout)
    }
}

fn partitions(mut disk: &File, head: &[u8], size: u64) -> Result<Vec<Range<u64>>> {
    let bytes = |first: u64, end: u64| first.saturating_mul(SECTOR)..end.saturating_mul(SECTOR);
    let records = head[MBR_TABLE].chunks(16).flat_map(PartRecord::from_bytes);
    let records: Vec<_> = records.filter(|record| record.os_type != 0).collect();
    // A boot sector with no table has code or text in the table's place.
    if records.iter().any(|r| r.boot_indicator & 0x7f != 0) {
        return Ok(Vec::new());
    }
    if records.iter().all(|record| record.os_type != MBR_TYPE_GPT) {
        let sectors = records.iter().map(|r| (r.lb_start.into(), r.lb_size));
        let ranges = sectors.map(|(first, count)| bytes(first, first + u64::from(count)));
        return Ok(ranges.collect());
    }
    require_size(34 * SECTOR, size)?;
    let header = gpt::header::read_header_from_arbitrary_device(&mut disk, Lb512)
        .map_err(|error| damaged(format!("its GPT header cannot be read: {error}")))?;
    require_size(bytes(0, header.backup_lba.saturating_add(1)).end, size)?;
    if header.num_parts > MOST_GPT_ENTRIES || header.part_size != 128 {
        return Err(damaged("its GPT has an unusual size"));
    }
    let table = gpt::partition::file_read_partitions(&mut disk, &header, Lb512).map_err(damaged)?;
    let used = table.values().filter(|partition| partition.is_used());
    let ranges = used.map(|p| bytes(p.first_lba, p.last_lba.saturating_add(1)));
    Ok(ranges.collect())
}

/// The size in bytes of the FAT volume that starts with `sector`, if one does.
fn fat_size(sector: &[u8]) -> Option<u64> {
    let field = |bytes: Range<usize>| little_endian(&sector[bytes]);
    let (sector_size, cluster_sectors, tables) = (field(11..13), field(13..14), field(16..17));
    let sectors = match field(19..21) {
        0 => field(32..36),
        few => few,
    };
    let is_fat = matches!(sector[0], 0xeb | 0xe9)
        && matches!(sector_size, 512 | 1024 | 2048 | 4096)
        && cluster_sectors.is_power_of_two()
        && matches!(tables, 1 | 2);
    is_fat.then_some(sectors * sector_size)
}

fn little_endian(bytes: &[u8]) -> u64 {
    let digits = bytes.iter().rev();
    digits.fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// `count` bytes from `start`, with zeros for those past the end.
fn first_bytes(disk: &File, start: u64, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count);
    let mut range = Partition::new(disk, start..start.saturating_add(count as u64));
    range.read_to_end(&mut bytes).map_err(damaged)?;
    bytes.resize(count, 0);
    Ok(bytes)
}

fn require_size(needed: u64, size: u64) -> Result<()> {
    if needed <= size {
        return Ok(());
    }
    Err(Error::usage(
        format!(
            "the disk image is truncated: it has {size} bytes, and its tables describe {needed}"
        ),
        "copy or build it again",
    ))
}

fn not_bootable(reason: &str) -> Error {
    Error::usage(
        format!("the image is not bootable: {reason}"),
        "give a kernel's ELF file, a raw disk image or a bootable ISO",
    )
}
