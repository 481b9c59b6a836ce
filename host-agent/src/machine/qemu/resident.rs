//! Keeps a kernel's code in guest memory across resets.
//!
//! At each reset QEMU loads the kernel again, and so drops all that it has translated. Translating
//! the boot again is most of what a crash costs. So the guest's memory is a file of ours: we put
//! the code there, and QEMU loads only the other segments. If a test has damaged the code, the
//! next kernel gets a new process.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::LittleEndian;
use object::elf::{FileHeader64, PF_W, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::host::PrivateFile;

const MEBIBYTE: u64 = 1 << 20;

/// A PC's memory is in one piece from 1 MiB up to at least here.
const CONTIGUOUS: std::ops::Range<u64> = MEBIBYTE..2048 * MEBIBYTE;

/// The code segments that have been taken out of a kernel's private copy.
pub struct Code {
    /// Each one's physical address and bytes.
    segments: Vec<(u64, Vec<u8>)>,
    memory: u64,
}

/// The memory of one QEMU process.
pub struct Ram(PrivateFile);

impl Code {
    /// Hides the read-only code segments of the x86_64 ELF file at `kernel` from its loader.
    /// `None` if it has none that fit in `mebibytes` of memory.
    pub fn take_from(kernel: &Path, mebibytes: u64) -> io::Result<Option<Self>> {
        let file = std::fs::File::options()
            .read(true)
            .write(true)
            .open(kernel)?;
        let bytes = &object::ReadCache::new(&file);
        let (endian, memory) = (LittleEndian, mebibytes.saturating_mul(MEBIBYTE));
        let Ok(header) = FileHeader64::<LittleEndian>::parse(bytes) else {
            return Ok(None);
        };
        let mut segments = Vec::new();
        let table = header.program_headers(endian, bytes).unwrap_or_default();
        for (index, segment) in table.iter().enumerate() {
            let (address, size) = (segment.p_paddr(endian), segment.p_filesz(endian));
            let is_code = segment.p_type(endian) == PT_LOAD
                && segment.p_flags(endian) & (PF_X | PF_W) == PF_X
                && segment.p_memsz(endian) == size;
            let fits = address >= CONTIGUOUS.start
                && address.saturating_add(size) <= memory.min(CONTIGUOUS.end);
            let others_are_left =
                table.iter().filter(|s| s.p_type(endian) == PT_LOAD).count() > segments.len() + 1;
            if is_code && fits && others_are_left {
                let mut code = vec![0; size as usize];
                file.read_exact_at(&mut code, segment.p_offset(endian))?;
                segments.push((address, code));
                // Its type is its first field, and 0 is PT_NULL.
                file.write_all_at(
                    &[0; 4],
                    header.e_phoff(endian) + (index * size_of_val(segment)) as u64,
                )?;
            }
        }
        Ok((!segments.is_empty()).then_some(Self { segments, memory }))
    }

    /// Fresh memory with the code in it, and the arguments that give it to QEMU.
    pub fn place(&self) -> io::Result<(Ram, [String; 4])> {
        let ram = PrivateFile::new()?;
        ram.0.set_len(self.memory)?;
        for (address, code) in &self.segments {
            ram.0.write_all_at(code, *address)?;
        }
        let (size, path) = (self.memory, ram.path());
        let backend = format!(
            "memory-backend-file,id=ram,share=on,size={size},mem-path={}",
            path.display()
        );
        let arguments = ["-object", &backend, "-machine", "memory-backend=ram"];
        Ok((Ram(ram), arguments.map(String::from)))
    }

    /// Whether the code in `ram` is as it was placed.
    pub fn is_intact(&self, ram: &Ram) -> bool {
        const PIECE: usize = 64 * 1024;
        let buffer = &mut vec![0; PIECE];
        self.segments.iter().all(|(address, code)| {
            (*address..)
                .step_by(PIECE)
                .zip(code.chunks(PIECE))
                .all(|(address, piece)| {
                    let found = &mut buffer[..piece.len()];
                    ram.0.0.read_exact_at(found, address).is_ok() && found == piece
                })
        })
    }
}
