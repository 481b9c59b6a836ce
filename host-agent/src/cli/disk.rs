//! `kharness disk`: writes the disk that boots a kernel under UEFI, for a real machine.

use std::io::{self, Seek};
use std::path::PathBuf;

use crate::config::Settings;
use crate::disk;
use crate::error::{Error, Result, exit};
use crate::image::{Format, Image};
use crate::report::destination::Destination;

/// Writes a disk image that boots a kernel on a UEFI machine
#[derive(clap::Args)]
pub struct Args {
    /// The kernel's ELF file, which needs a PVH entry
    image: PathBuf,
    /// The disk image to write
    out: PathBuf,
    /// The boot.conf to put beside the kernel, as it is
    #[arg(long, value_name = "FILE", env = "KHARNESS_BOOT_CONF")]
    boot_conf: Option<PathBuf>,
    /// The settings [default: the nearest kharness.toml]
    #[arg(long, value_name = "FILE", env = "KHARNESS_CONFIG")]
    config: Option<PathBuf>,
}

/// Writes the disk. A file that is there stays until the new one is ready.
pub fn run(args: Args) -> Result<u8> {
    let image = Image::open(&args.image)?;
    if image.format != Format::Elf || !image.elf()?.has_pvh_entry() {
        return Err(Error::usage(
            format!("{} is no ELF kernel with a PVH entry", args.image.display()),
            "give the kernel first and the disk second; a kernel with a boot loader of its own needs that loader's tools",
        ));
    }
    let out = args.out.display();
    if args.out.exists() && !args.out.is_file() {
        return Err(Error::usage(
            format!("{out} is not a regular file"),
            "name a file; to fill a device, copy that file to it with dd",
        ));
    }
    let settings = Settings::load(args.config.as_deref(), Some(&args.image))?;
    let boot_conf = args.boot_conf.or(settings.boot_conf);
    let text = match &boot_conf {
        Some(path) => disk::read_boot_conf(path)?,
        None => b"test_suite=\ntest_quiet=0\n".to_vec(),
    };
    let mut disk = disk::build(image.bytes(), &text)?.0;

    let inputs = [
        Some(&args.image),
        boot_conf.as_ref(),
        settings.file.as_ref(),
    ];
    let inputs = Vec::from_iter(inputs.into_iter().flatten().map(PathBuf::as_path));
    let written = disk.rewind().and_then(|()| {
        let (destination, _) = Destination::open(&args.out, &inputs)?;
        destination.write(|out| io::copy(&mut disk, out).map(drop))
    });
    written.map_err(|error| {
        Error::usage(
            format!("cannot write {out}: {error}"),
            "name another file for the disk",
        )
    })?;
    Ok(exit::PASSED)
}
