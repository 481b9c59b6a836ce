//! Reads the kernel's segments and PVH entry. Debug information is never read.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use elf::abi::{EI_NIDENT, PT_LOAD, PT_NOTE};
use elf::endian::LittleEndian;
use elf::file::{FileHeader, parse_ident};
use elf::note::{Note, NoteIterator};
use elf::segment::{ProgramHeader, SegmentTable};
use uefi::boot::MemoryType;

use crate::enter::Move;
use crate::memory::Place;
use crate::{KERNEL, Result, Source};

const XEN_ELFNOTE_PHYS32_ENTRY: u64 = 18;
const LARGEST_HEADER: u64 = 64;

/// Where a kernel's parts go, and where it starts.
pub struct Kernel {
    segments: Vec<ProgramHeader>,
    /// The physical address of its 32-bit entry.
    pub entry: u32,
}

impl Kernel {
    /// Reads the headers.
    pub fn read(file: &mut Source) -> Result<Self> {
        let start = file.read(0, LARGEST_HEADER)?;
        let header = parse_ident::<LittleEndian>(&start)
            .and_then(|ident| FileHeader::parse_tail(ident, &start[EI_NIDENT..]))
            .map_err(|error| format!("{KERNEL} is no ELF file: {error}"))?;
        let table_size = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
        let table = file.read(header.e_phoff, table_size)?;

        let (mut segments, mut entry) = (Vec::new(), None);
        for segment in SegmentTable::new(LittleEndian, header.class, &table) {
            if segment.p_type == PT_LOAD && segment.p_memsz > 0 {
                segments.push(checked(segment)?);
            } else if segment.p_type == PT_NOTE {
                let notes = file.read(segment.p_offset, segment.p_filesz)?;
                let align = segment.p_align.max(4) as usize;
                let mut notes = NoteIterator::new(LittleEndian, header.class, align, &notes);
                entry = entry.or(notes.find_map(pvh_entry));
            }
        }
        match entry {
            Some(entry) if !segments.is_empty() => Ok(Self { segments, entry }),
            _ => Err(format!("{KERNEL} has no PVH entry")),
        }
    }

    /// The physical addresses from its first byte to its last.
    pub fn span(&self) -> Range<u64> {
        let spans = self.segments.iter();
        let spans = spans.map(|s| s.p_paddr..s.p_paddr + s.p_memsz);
        let span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        span.unwrap_or_default()
    }

    /// Reads each segment into memory outside `place`, which the firmware may still be using.
    pub fn stage(&self, file: &mut Source, place: &Place) -> Result<Vec<Move>> {
        let stage = |segment: &ProgramHeader| {
            let size = segment.p_filesz as usize;
            let staged = place.allocate_outside(size, MemoryType::LOADER_DATA, u32::MAX)?;
            if size > 0 {
                file.fill(segment.p_offset, staged)?;
            }
            Ok(Move {
                from: staged.as_ptr() as u32,
                to: segment.p_paddr as u32,
                bytes: size as u32,
                zeros: (segment.p_memsz - segment.p_filesz) as u32,
            })
        };
        self.segments.iter().map(stage).collect()
    }
}

fn checked(segment: ProgramHeader) -> Result<ProgramHeader> {
    let end = segment.p_paddr.saturating_add(segment.p_memsz);
    if end > u32::MAX.into() || segment.p_filesz > segment.p_memsz {
        return Err(String::from(
            "the kernel must be linked to load below 4 GiB",
        ));
    }
    Ok(segment)
}

fn pvh_entry(note: Note<'_>) -> Option<u32> {
    match note {
        Note::Unknown(note) if note.n_type == XEN_ELFNOTE_PHYS32_ENTRY => {
            let address = note
                .desc
                .first_chunk()
                .filter(|_| note.name.starts_with(b"Xen"));
            address.copied().map(u32::from_le_bytes)
        }
        _ => None,
    }
}
