//! The private, patched copies that QEMU boots from. The user's files are only ever read.

use std::io::{self, Write};
use std::path::PathBuf;

use kharness_protocol::request::{BODY_OFFSET, SECTION};

use super::launch::Launch;
use crate::config::Boot;
use crate::disk;
use crate::error::{Error, Result};
use crate::image::Format;
use crate::os::{self, FileExt, PrivateFile};

/// The files of one machine.
pub struct BootFiles {
    image: PrivateFile,
    boot_conf: Option<PrivateFile>,
}

/// The paths that QEMU boots from.
#[derive(Debug, Default)]
pub struct BootPaths {
    /// The kernel or the disk.
    pub image: PathBuf,
    /// `boot.conf`, on the direct path.
    pub boot_conf: Option<PathBuf>,
}

fn copy_error(error: io::Error) -> Error {
    let cause = format!("cannot make a private copy of the image: {error}");
    Error::cannot_run(
        cause,
        "free some memory, and some space in the temporary folder",
    )
}

fn in_memory(bytes: &[u8]) -> Result<PrivateFile> {
    let mut file = PrivateFile::new().map_err(copy_error)?;
    file.0.write_all(bytes).map_err(copy_error)?;
    Ok(file)
}

impl BootFiles {
    /// Copies the image, with `request` in its block and our keys in its `boot.conf`.
    pub fn prepare(launch: &Launch, request: &[u8]) -> Result<Self> {
        let offsets = launch.blocks.iter().map(|block| block + BODY_OFFSET as u64);
        if launch.image.format == Format::Disk && launch.boot != Boot::Direct {
            let image = disk::private_copy(&os::path_of(&launch.image.file))?;
            for offset in offsets {
                image.0.write_all_at(request, offset).map_err(copy_error)?;
            }
            let patched = disk::patch_boot_conf(&image.0, &launch.edit)?;
            if launch.edit.names_a_category() && !patched && request.is_empty() {
                return Err(Error::usage(
                    r"the disk has no boot.conf under \EFI, so its kernel cannot be told a category",
                    "run it without --category",
                ));
            }
            return Ok(Self {
                image,
                boot_conf: None,
            });
        }

        // A kernel that is not ours may look at its own sections.
        let mut kernel = match launch.image.format {
            Format::Elf if !request.is_empty() => launch.image.elf()?.loadable_part(),
            _ => launch.image.bytes().to_vec(),
        };
        for offset in offsets {
            let block = kernel.get_mut(offset as usize..offset as usize + request.len());
            let unloaded = || {
                Error::usage(
                    "the request block is in no loaded segment",
                    format!("keep the section `{SECTION}` in the linker script"),
                )
            };
            block.ok_or_else(unloaded)?.copy_from_slice(request);
        }
        if let Some(offset) = launch.header_to_hide
            && let Some(magic) = kernel.get_mut(offset)
        {
            *magic = 0;
        }
        let boot_conf = launch.boot_conf.as_deref();
        Ok(match launch.boot {
            Boot::Direct => Self {
                image: in_memory(&kernel)?,
                boot_conf: boot_conf.map(in_memory).transpose()?,
            },
            Boot::Uefi | Boot::Bios => Self {
                image: disk::build(&kernel, boot_conf.unwrap_or_default())?,
                boot_conf: None,
            },
        })
    }

    /// Their paths, which hold while this lives.
    pub fn paths(&self) -> BootPaths {
        BootPaths {
            image: self.image.path(),
            boot_conf: self.boot_conf.as_ref().map(PrivateFile::path),
        }
    }
}
