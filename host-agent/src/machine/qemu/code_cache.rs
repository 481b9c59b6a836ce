//! Keeps a kernel's code in guest memory across resets.
//!
//! At each reset QEMU loads the kernel again, and so drops all that it has translated. Translating
//! the boot again is most of what a crash costs. So the guest's memory is a file of ours: we put
//! the read-only segments there, and QEMU loads only the others. If a test has damaged them, the
//! next kernel gets a new process.

use std::io;
use std::path::Path;

use object::LittleEndian;
use object::elf::{FileHeader64, PF_W, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::os::{FileExt, PrivateFile};

const MEBIBYTE: u64 = 1 << 20;

/// A PC's memory is in one piece from 1 MiB up to at least here.
const CONTIGUOUS: std::ops::Range<u64> = MEBIBYTE..2048 * MEBIBYTE;

/// The read-only segments that have been taken out of a kernel's private copy.
pub struct CodeCache {
    segments: Vec<Segment>,
    memory: u64,
    /// The memory of the present QEMU process.
    ram: Option<PrivateFile>,
}

struct Segment {
    offset: u64,
    address: u64,
    bytes: Vec<u8>,
}

impl CodeCache {
    /// Hides the read-only segments of the x86_64 ELF file at `kernel` from its loader.
    /// `None` if it has none that fit in `mebibytes` of memory.
    pub fn take_from(kernel: &Path, mebibytes: u64) -> io::Result<Option<Self>> {
        let file = std::fs::File::options()
            .read(true)
            .write(true)
            .open(kernel)?;
        let cache = &object::ReadCache::new(&file);
        let (endian, memory) = (LittleEndian, mebibytes.saturating_mul(MEBIBYTE));
        let Ok(header) = FileHeader64::<LittleEndian>::parse(cache) else {
            return Ok(None);
        };
        let table = header.program_headers(endian, cache).unwrap_or_default();
        let loaded = table
            .iter()
            .enumerate()
            .filter(|(_, s)| s.p_type(endian) == PT_LOAD);
        let (mut segments, count) = (Vec::new(), loaded.clone().count());
        for (index, segment) in loaded {
            let (address, (offset, size)) = (segment.p_paddr(endian), segment.file_range(endian));
            let is_constant =
                segment.p_flags(endian) & PF_W != PF_W && segment.p_memsz(endian) == size;
            let fits = address >= CONTIGUOUS.start
                && address.saturating_add(size) <= memory.min(CONTIGUOUS.end);
            // QEMU refuses a kernel with nothing to load.
            if is_constant && fits && segments.len() + 1 < count {
                let mut bytes = vec![0; size as usize];
                file.read_exact_at(&mut bytes, offset)?;
                segments.push(Segment {
                    offset,
                    address,
                    bytes,
                });
                // Its type is its first field, and 0 is PT_NULL.
                file.write_all_at(
                    &[0; 4],
                    header.e_phoff(endian) + (index * size_of_val(segment)) as u64,
                )?;
            }
        }
        Ok((!segments.is_empty()).then_some(Self {
            segments,
            memory,
            ram: None,
        }))
    }

    /// Makes fresh memory with the segments in it. Gives the arguments that hand it to QEMU.
    pub fn new_ram(&mut self) -> io::Result<[String; 4]> {
        let ram = self.ram.insert(PrivateFile::new()?);
        ram.0.set_len(self.memory)?;
        for segment in &self.segments {
            ram.0.write_all_at(&segment.bytes, segment.address)?;
        }
        let (size, path) = (self.memory, ram.path());
        let backend = format!(
            "memory-backend-file,id=ram,share=on,size={size},mem-path={}",
            path.display()
        );
        Ok(["-object", &backend, "-machine", "memory-backend=ram"].map(String::from))
    }

    /// Changes data at `offset` of the kernel's file, in memory too. False if that is not cached.
    pub fn rewrite(&mut self, offset: u64, data: &[u8]) -> bool {
        let rewrite_in = |segment: &mut Segment| {
            let at = offset.checked_sub(segment.offset)?;
            let old = segment
                .bytes
                .get_mut(at as usize..)?
                .get_mut(..data.len())?;
            old.copy_from_slice(data);
            let ram = self.ram.as_ref()?;
            ram.0.write_all_at(data, segment.address + at).ok()
        };
        self.segments.iter_mut().find_map(rewrite_in).is_some()
    }

    /// Whether the segments in memory are unchanged.
    pub fn is_intact(&self) -> bool {
        let Some(ram) = &self.ram else { return false };
        const PIECE: usize = 64 * 1024;
        let buffer = &mut vec![0; PIECE];
        self.segments.iter().all(|segment| {
            let mut pieces = (segment.address..)
                .step_by(PIECE)
                .zip(segment.bytes.chunks(PIECE));
            pieces.all(|(address, piece)| {
                let found = &mut buffer[..piece.len()];
                ram.0.read_exact_at(found, address).is_ok() && found == piece
            })
        })
    }
}
