//! The file that the user names: a kernel or a disk, and the kharness tests in it.

mod bootable;
#[cfg(feature = "cli")]
pub mod cargo;
mod catalog;
mod disk_search;
pub mod elf;
pub mod image_command;
pub mod linker_script;
#[cfg(feature = "cli")]
pub mod source;

use std::fs::File;
use std::path::{Path, PathBuf};

use kharness_protocol::request::{BLOCK_SIZE, BODY_OFFSET};
use memmap2::Mmap;

use crate::config::Arch;
use crate::error::{Error, Result};
pub use bootable::Bootable;
pub use catalog::{Kernel, Test};

const ELF_MAGIC: &[u8] = b"\x7fELF";

/// What kind of file an image is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// An ELF kernel.
    Elf,
    /// A Linux `bzImage`.
    Linux,
    /// Anything else is taken for a disk, an ISO or a raw binary.
    Disk,
}

/// An image, open for reading only.
#[derive(Debug)]
pub struct Image {
    /// The path as the user gave it.
    pub path: PathBuf,
    /// The open file.
    pub file: File,
    /// What kind of file it is.
    pub format: Format,
    /// The architecture of the kernel that it was made from for this run, if it was.
    pub made_for: Option<Arch>,
    bytes: Mmap,
    /// What our kernel's request block ends with, in an image that was made for this run.
    stamp: Option<image_command::Stamp>,
}

impl Image {
    /// Opens the file. Nothing but its first bytes is read yet.
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |reason: &dyn std::fmt::Display| {
            Error::usage(
                format!("cannot read the image {}: {reason}", path.display()),
                "build the kernel, and give the path of its ELF file or disk image",
            )
        };
        let metadata = path.metadata().map_err(|e| unreadable(&e))?;
        if !metadata.is_file() {
            return Err(unreadable(&"it is not a file"));
        } else if metadata.len() == 0 {
            return Err(unreadable(&"it is empty"));
        }
        let file = File::open(path).map_err(|e| unreadable(&e))?;
        // SAFETY: linkers replace their output and do not rewrite it, so the bytes stay as they are.
        let bytes = unsafe { Mmap::map(&file) }.map_err(|e| unreadable(&e))?;
        let format = if bytes.starts_with(ELF_MAGIC) {
            Format::Elf
        } else if bytes.get(0x202..0x206) == Some(b"HdrS") {
            Format::Linux
        } else {
            Format::Disk
        };
        Ok(Self {
            path: path.to_owned(),
            file,
            format,
            bytes,
            made_for: None,
            stamp: None,
        })
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether it is an ISO.
    pub fn is_iso(&self) -> bool {
        self.bytes.get(0x8001..0x8006) == Some(b"CD001")
    }

    /// Whether it has the marks of no file format, as a kernel from `objcopy -O binary` has not.
    pub fn is_raw_binary(&self) -> bool {
        let has_boot_sector = self.bytes.get(510..512) == Some(&[0x55, 0xaa]);
        self.format == Format::Disk && !has_boot_sector && !self.is_iso()
    }

    /// Whether the request block of a kernel that has not been patched lies at `offset`.
    fn has_block_at(&self, offset: u64) -> bool {
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        let body = rest.get(BODY_OFFSET..BLOCK_SIZE).unwrap_or_default();
        match self.stamp {
            Some(stamp) => body.ends_with(&stamp),
            None => body.starts_with(&[0; 64]),
        }
    }

    /// The image as an ELF file.
    pub fn elf(&self) -> Result<elf::Elf<'_>> {
        elf::Elf::parse(&self.bytes).map_err(|reason| {
            Error::usage(
                format!("{} is not a whole ELF file: {reason}", self.path.display()),
                "build it again; a truncated file may be from a build or a copy that was cut short",
            )
        })
    }

    /// The error for an image with no harness in it, because of which `consequence` holds.
    pub fn not_ours(&self, consequence: &str) -> Error {
        Error::usage(
            format!(
                "{} holds no kharness kernel, so {consequence}",
                self.path.display()
            ),
            "build it with the cargo feature kharness/enabled and a call of `kharness::run`; for a disk image, give --elf",
        )
    }

    /// The kharness kernel in this image, if it holds one. For a disk, `elf` is the kernel's own
    /// file, which has the symbols that the disk's copy may lack.
    pub fn kernel<'a>(&'a self, elf: Option<&'a Image>) -> Result<Option<Kernel<'a>>> {
        let (own, blocks) = match self.format {
            Format::Linux => return Ok(None),
            Format::Elf => {
                let own = self.elf()?;
                linker_script::check(&own)?;
                let block = own.request_block().map(|block| block.offset);
                let is_ours = |&offset: &u64| self.stamp.is_none() || self.has_block_at(offset);
                (Some(own), Vec::from_iter(block.filter(is_ours)))
            }
            Format::Disk => disk_search::search(self)?,
        };
        if blocks.is_empty() {
            return Ok(None);
        }
        let Some(given) = elf else {
            return own.map(|own| Kernel::read(own, blocks)).transpose();
        };
        let symbols = given.elf()?;
        let is_the_same = match own {
            _ if self.stamp.is_some() => true,
            Some(own) => own.code_hash() == symbols.code_hash(),
            None => !self.is_raw_binary() || symbols.is_flattened_in(&self.bytes),
        };
        if symbols.request_block().is_none() || !is_the_same {
            return Err(Error::usage(
                format!(
                    "{} is not the kernel in {}",
                    given.path.display(),
                    self.path.display()
                ),
                "give --elf the file that the image was made from, or make the image again",
            ));
        }
        Kernel::read(symbols, blocks).map(Some)
    }
}
