//! Makes a GPT disk whose EFI partition holds our loader, a kernel and its `boot.conf`.

use std::error::Error as StdError;
use std::fs::File;
use std::io::Write;

use gpt::mbr::ProtectiveMBR;

use super::partition::{Partition, SECTOR};
use crate::error::Result;
use crate::os::PrivateFile;

const MIB: u64 = 1 << 20;
/// Room for FAT's tables and for the user's own edits. It takes no space until it is written.
const FREE_SPACE: u64 = 32 * MIB;

/// A disk that boots the PVH `kernel` under UEFI.
pub fn build(kernel: &[u8], boot_conf: &[u8]) -> Result<PrivateFile> {
    let loader = crate::uefi::loader()?;
    let files = [
        ("BOOT", "BOOTX64.EFI", loader.as_slice()),
        ("kharness", "kernel.elf", kernel),
        ("kharness", "boot.conf", boot_conf),
    ];
    let disk = super::private_copy::temporary_file()?;
    write_disk(&disk.0, &files).map_err(super::private_copy::write_error)?;
    Ok(disk)
}

/// Each of `files` is a folder under `\EFI`, a name and the contents.
pub(super) fn write_disk(
    mut disk: &File,
    files: &[(&str, &str, &[u8])],
) -> Result<(), Box<dyn StdError>> {
    let contents: u64 = files.iter().map(|file| file.2.len() as u64).sum();
    let size = (contents + contents / 64 + FREE_SPACE).next_multiple_of(MIB);
    // The partition tables have the first and the last MiB.
    let total = size + 2 * MIB;
    disk.set_len(total)?;

    ProtectiveMBR::with_lb_size((total / SECTOR - 1).try_into()?).overwrite_lba0(&mut disk)?;
    let config = gpt::GptConfig::new().writable(true);
    let mut table = config.create_from_device(disk, None)?;
    let kind = gpt::partition_types::EFI;
    let (first, sectors) = (MIB / SECTOR, size / SECTOR);
    table.add_partition_at("EFI system partition", 1, first, sectors, kind, 0)?;
    table.write()?;

    let mut partition = Partition::new(disk, MIB..MIB + size);
    let options = fatfs::FormatVolumeOptions::new().volume_label(*b"KHARNESS   ");
    fatfs::format_volume(&mut partition, options)?;
    let volume = partition.mount()?;
    for (folder, name, contents) in files {
        let folder = volume.root_dir().create_dir("EFI")?.create_dir(folder)?;
        let mut file = folder.create_file(name)?;
        file.write_all(contents)?;
        file.flush()?;
    }
    Ok(volume.unmount()?)
}
