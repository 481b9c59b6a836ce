//! Finds the loader and patches `boot.conf` on the FAT volumes of a disk that someone else made.

use std::fs::File;
use std::io::{self, Read, Write};

use super::BootConfEdit;
use super::layout::Layout;
use super::partition::Partition;
use crate::config::Boot;
use crate::error::{Error, Result};

/// Past these, a volume is taken to be damaged: a folder or a file that contains itself never ends.
const MOST_ENTRIES: usize = 100_000;
const LARGEST_BOOT_CONF: u64 = 1 << 20;

/// Rewrites each `boot.conf` under `\EFI` on the disk's FAT volumes, and says whether there was
/// one. `disk` must be a [`super::private_copy`].
pub fn patch_boot_conf(disk: &File, edit: &BootConfEdit) -> Result<bool> {
    let mut found = false;
    for partition in Layout::read(disk)?.fat_volumes {
        let volume = partition.mount().map_err(damaged)?;
        for mut file in boot_confs(volume.root_dir()).map_err(damaged)? {
            let mut original = Vec::new();
            let mut limited = Read::take(&mut file, LARGEST_BOOT_CONF);
            limited.read_to_end(&mut original).map_err(damaged)?;
            if limited.limit() == 0 {
                return Err(damaged("its boot.conf is larger than 1 MiB"));
            }
            let text = edit.apply(&original)?;
            io::Seek::rewind(&mut file)
                .and_then(|()| file.write_all(&text))
                .and_then(|()| file.truncate())
                .and_then(|()| file.flush())
                .map_err(|error| {
                    Error::usage(
                        format!("cannot patch boot.conf in a copy of the disk image: {error}"),
                        "leave a few KiB free on its EFI partition",
                    )
                })?;
            found = true;
        }
        volume.unmount().map_err(damaged)?;
    }
    match edit.flag {
        Some(flag) if !found => Err(Error::usage(
            r"the disk has no boot.conf under \EFI on a FAT volume, so there is none to change",
            format!("put one where its loader reads it, or run it without {flag}"),
        )),
        _ => Ok(found),
    }
}

/// The firmware that boots this disk or ISO: the `wanted` one if it can, else the one that fits.
/// Only reads.
pub fn boot_method(disk: &File, wanted: Option<Boot>) -> Result<Boot> {
    let layout = Layout::read(disk)?;
    let mut uefi = false;
    for partition in layout.fat_volumes {
        uefi |= has_uefi_loader(partition).map_err(damaged)?;
    }
    match wanted {
        Some(Boot::Direct) => Err(Error::usage(
            "a disk image cannot be booted directly",
            "leave --boot out, or give the kernel's ELF file",
        )),
        Some(Boot::Bios) => Ok(Boot::Bios),
        Some(Boot::Uefi) if layout.is_iso => Ok(Boot::Uefi),
        _ if uefi => Ok(Boot::Uefi),
        None if layout.has_bios_code => Ok(Boot::Bios),
        _ => Err(Error::usage(
            r"the disk image is not bootable: no FAT partition holds \EFI\BOOT\BOOT*.EFI",
            "put the loader there, or give --boot bios if the disk starts from a boot sector",
        )),
    }
}

fn has_uefi_loader(partition: Partition<'_>) -> io::Result<bool> {
    let volume = partition.mount()?;
    let root = volume.root_dir();
    let loaders = ["X64", "IA32", "AA64", "ARM", "RISCV64"].iter();
    let mut paths = loaders.map(|arch| format!("EFI/BOOT/BOOT{arch}.EFI"));
    // With no loader in the usual place, the firmware's shell runs this script.
    Ok(paths.any(|path| root.open_file(&path).is_ok()) || root.open_file("startup.nsh").is_ok())
}

pub(super) fn boot_confs<'a, 'd>(
    root: fatfs::Dir<'a, Partition<'d>>,
) -> io::Result<Vec<fatfs::File<'a, Partition<'d>>>> {
    let mut folders = Vec::from_iter(root.open_dir("EFI").ok());
    let (mut files, mut seen) = (Vec::new(), 0);
    while let Some(folder) = folders.pop() {
        for entry in folder.iter() {
            let entry = entry?;
            let name = entry.file_name();
            seen += 1;
            if seen > MOST_ENTRIES {
                return Err(io::Error::other(r"the folders under \EFI have no end"));
            } else if entry.is_dir() && name != "." && name != ".." {
                folders.push(entry.to_dir());
            } else if entry.is_file() && name.eq_ignore_ascii_case("boot.conf") {
                files.push(entry.to_file());
            }
        }
    }
    Ok(files)
}

pub(super) fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::usage(
        format!("the disk image is damaged: {reason}"),
        "build it again",
    )
}
