//! The facts about an ELF file that booting it and reading its tests need.

use std::collections::HashMap;

use kharness_protocol::request;
use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::{Architecture, Object, ObjectSection, ObjectSegment, SectionKind};

use crate::config::Arch;

/// A parsed ELF file whose segments all lie inside it.
pub struct Elf<'a> {
    /// The file as the `object` crate reads it.
    pub file: object::File<'a>,
    /// Its bytes.
    pub bytes: &'a [u8],
    /// Each loaded segment's address and contents.
    segments: Vec<(u64, &'a [u8])>,
}

/// Where the request block is.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// In the file.
    pub offset: u64,
    /// In memory, as linked.
    pub address: u64,
}

/// How an x86 kernel is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// By the PVH protocol, which QEMU and our UEFI loader speak.
    Pvh,
    /// By Multiboot 1, in a form that QEMU loads.
    Multiboot,
    /// By this command of GRUB's.
    Grub(&'static str),
}

impl<'a> Elf<'a> {
    /// Parses the headers.
    pub fn parse(bytes: &'a [u8]) -> object::Result<Self> {
        let file = object::File::parse(bytes)?;
        let segments = file.segments().map(|s| Ok((s.address(), s.data()?)));
        Ok(Self {
            segments: segments.collect::<object::Result<_>>()?,
            file,
            bytes,
        })
    }

    /// Its architecture, if we know an emulator for it.
    pub fn arch(&self) -> Option<Arch> {
        Some(match self.file.architecture() {
            Architecture::X86_64 => Arch::X86_64,
            Architecture::I386 => Arch::I386,
            Architecture::Aarch64 => Arch::Aarch64,
            Architecture::Arm => Arch::Arm,
            Architecture::Riscv64 => Arch::Riscv64,
            Architecture::Riscv32 => Arch::Riscv32,
            _ => return None,
        })
    }

    /// The request block, which every kernel that calls `kharness::run` has.
    pub fn request_block(&self) -> Option<Block> {
        let section = self.file.section_by_name(request::SECTION)?;
        let data = section.data().ok()?;
        (data.len() == request::BLOCK_SIZE && data.starts_with(&request::MAGIC)).then_some(Block {
            offset: section.file_range()?.0,
            address: section.address(),
        })
    }

    /// The bytes that are loaded at `address`.
    pub fn read(&self, address: u64, size: usize) -> Option<&'a [u8]> {
        self.segments.iter().find_map(|(start, data)| {
            let offset = usize::try_from(address.checked_sub(*start)?).ok()?;
            data.get(offset..)?.get(..size)
        })
    }

    /// The pointers that a position-independent file leaves to its loader, by their addresses.
    pub fn relocated_pointers(&self) -> HashMap<u64, u64> {
        let relocations = self.file.dynamic_relocations().into_iter().flatten();
        let explicit = relocations.filter(|(_, relocation)| !relocation.has_implicit_addend());
        explicit.map(|(at, r)| (at, r.addend() as u64)).collect()
    }

    /// A checksum of its instructions.
    pub fn code_hash(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for section in self.file.sections() {
            if section.kind() == SectionKind::Text {
                hasher.update(section.data().unwrap_or_default());
            }
        }
        hasher.finalize()
    }

    /// Whether it has the note that gives a PVH entry point.
    pub fn has_pvh_entry(&self) -> bool {
        const XEN_ELFNOTE_PHYS32_ENTRY: u32 = 18;
        fn search<H: FileHeader>(file: &ElfFile<H>) -> bool {
            let endian = file.endian();
            let headers = file.elf_program_headers().iter();
            let notes = headers.filter_map(|h| h.notes(endian, file.data()).ok().flatten());
            let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
            notes.any(|n| n.name() == b"Xen" && n.n_type(endian).0 == XEN_ELFNOTE_PHYS32_ENTRY)
        }
        match &self.file {
            object::File::Elf32(file) => search(file),
            object::File::Elf64(file) => search(file),
            _ => false,
        }
    }

    /// How a PC starts it, if it is for one and says.
    pub fn x86_entry(&self) -> Option<Entry> {
        if !self.arch()?.is_x86() {
            return None;
        } else if self.has_pvh_entry() {
            return Some(Entry::Pvh);
        }
        match multiboot_flags(self.bytes) {
            Some(flags) if self.qemu_loads_by_multiboot(flags) => Some(Entry::Multiboot),
            _ if header(self.bytes, 0xe852_50d6, 32_768, 4).is_some() => {
                Some(Entry::Grub("multiboot2"))
            }
            flags => flags.map(|_| Entry::Grub("multiboot")),
        }
    }

    /// QEMU reads no 64-bit ELF file by Multiboot, so its header must give the addresses.
    fn qemu_loads_by_multiboot(&self, flags: u32) -> bool {
        const GIVES_ADDRESSES: u32 = 1 << 16;
        !self.file.is_64() || flags & GIVES_ADDRESSES != 0
    }

    /// The offset of a Multiboot header that must be hidden from QEMU, which would try it before
    /// the PVH entry and give up.
    pub fn multiboot_header_to_hide(&self) -> Option<usize> {
        let (offset, flags) = multiboot_header(self.bytes)?;
        (self.has_pvh_entry() && !self.qemu_loads_by_multiboot(flags)).then_some(offset)
    }

    /// Whether it is for a Cortex-M, which runs only Thumb code.
    pub fn is_thumb(&self) -> bool {
        self.arch() == Some(Arch::Arm) && self.file.entry() & 1 == 1
    }

    /// Whether any of it is loaded at this physical address.
    pub fn is_loaded_at(&self, address: u64) -> bool {
        fn search<H: FileHeader>(file: &ElfFile<H>, address: u64) -> bool {
            let endian = file.endian();
            let mut headers = file.elf_program_headers().iter();
            headers.any(|h| h.p_paddr(endian).into() == address && h.p_memsz(endian).into() > 0)
        }
        match &self.file {
            object::File::Elf32(file) => search(file, address),
            object::File::Elf64(file) => search(file, address),
            _ => false,
        }
    }

    /// Whether `binary` holds its code and its constants.
    pub fn is_flattened_in(&self, binary: &[u8]) -> bool {
        let is_fixed = |kind| matches!(kind, SectionKind::Text | SectionKind::ReadOnlyData);
        let mut sections = self.file.sections().filter(|s| is_fixed(s.kind()));
        sections.all(|s| memchr::memmem::find(binary, s.data().unwrap_or_default()).is_some())
    }

    /// The file up to the end of its last segment, with no section headers. QEMU then has no
    /// symbols to sort, and we have no debug information to copy.
    pub fn loadable_part(&self) -> Vec<u8> {
        fn end<H: FileHeader>(file: &ElfFile<H>) -> u64 {
            let (endian, header) = (file.endian(), file.elf_header());
            let segments = file.elf_program_headers();
            let table_end = header.e_phoff(endian).into() + size_of_val(segments) as u64;
            let ranges = segments.iter().map(|segment| segment.file_range(endian));
            ranges.fold(table_end, |end, (start, size)| {
                end.max(start.saturating_add(size))
            })
        }
        // The fields are e_shoff, and e_shnum with e_shstrndx.
        let (end, fields) = match &self.file {
            object::File::Elf32(file) => (end(file), [0x20..0x24, 0x30..0x34]),
            object::File::Elf64(file) => (end(file), [0x28..0x30, 0x3c..0x40]),
            _ => return self.bytes.to_vec(),
        };
        let mut part = self.bytes[..self.bytes.len().min(end.max(0x40) as usize)].to_vec();
        fields.into_iter().for_each(|field| part[field].fill(0));
        part
    }
}

/// The flags of a file's Multiboot 1 header, if it has one.
pub fn multiboot_flags(file: &[u8]) -> Option<u32> {
    multiboot_header(file).map(|(_, flags)| flags)
}

fn multiboot_header(file: &[u8]) -> Option<(usize, u32)> {
    header(file, 0x1bad_b002, 8192, 3)
}

/// Finds `count` words in the first `within` bytes that begin with `magic` and add up to 0.
/// Gives their offset and the second word.
fn header(file: &[u8], magic: u32, within: usize, count: usize) -> Option<(usize, u32)> {
    let words = file.as_chunks::<4>().0.iter().take(within / 4);
    let words = Vec::from_iter(words.map(|word| u32::from_le_bytes(*word)));
    let sum = |words: &[u32]| words.iter().copied().fold(0, u32::wrapping_add);
    let mut headers = words.windows(count);
    let index = headers.position(|words| words[0] == magic && sum(words) == 0)?;
    Some((index * 4, words[index + 1]))
}
