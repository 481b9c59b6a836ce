//! Works out how an image boots: its architecture, its boot method and its QEMU command line.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use kharness_protocol::request::SECOND_CPU_SECTION;
use object::Object;

use super::board::Guest;
use super::command_line::{CommandLine, escaped};
use super::drives::Drives;
use super::{BootPaths, uefi_firmware};
use crate::config::{Arch, Boot, Settings};
use crate::disk;
use crate::error::{Error, Result};
use crate::image::elf::{Elf, Entry, multiboot_flags};
use crate::image::{Format, Image, Kernel};

/// Everything that decides how an image boots. Nothing has been copied or started yet.
pub struct Launch<'a> {
    /// How the image boots.
    pub boot: Boot,
    /// The guest's architecture.
    pub arch: Arch,
    /// The offset of a byte of the image that must be 0, so that QEMU sees no Multiboot header.
    pub header_to_hide: Option<usize>,
    pub(super) image: &'a Image,
    /// The offsets of the request block in the image.
    pub(super) blocks: Vec<u64>,
    /// What to change in `boot.conf`.
    pub(super) edit: disk::BootConfEdit,
    /// The `boot.conf` that goes with a kernel that is not on a disk, patched.
    pub(super) boot_conf: Option<Vec<u8>>,
    /// Whether the user lets tests write to the files of drives.
    pub(super) write_drives: bool,
    pub(super) slides: Mutex<BTreeSet<u64>>,
    /// The command line without the console and the files.
    pub machine: CommandLine,
}

impl<'a> Launch<'a> {
    /// Works out how to boot `image`, which holds `kernel` if it is ours.
    pub fn new(
        image: &'a Image,
        kernel: Option<&Kernel>,
        settings: &Settings,
        keys: Vec<(&'static str, String)>,
    ) -> Result<Self> {
        let elf = (image.format == Format::Elf)
            .then(|| image.elf())
            .transpose()?;
        let own_elf = kernel.map(|kernel| &kernel.elf);
        let arch = architecture(image, own_elf.or(elf.as_ref()), settings)?;
        let entry = elf.as_ref().and_then(Elf::x86_entry);
        let is_pvh = arch.is_x86() && entry == Some(Entry::Pvh);
        let is_raw_kernel = image.is_raw_binary()
            && match arch.is_x86() {
                true => multiboot_flags(image.bytes()).is_some(),
                false => kernel.is_some() || settings.arch.or(image.made_for).is_some(),
            };
        let boot = boot_method(image, settings.boot, is_pvh, is_raw_kernel)?;
        if arch.is_x86() && elf.is_some() && entry.is_none() {
            return Err(not_bootable(&image.path, "directly"));
        }
        let guest = Guest {
            arch,
            boot,
            elf: own_elf.or(elf.as_ref()),
            is_own_pvh: is_pvh && kernel.is_some(),
            has_own_loader: image.format == Format::Disk && boot != Boot::Direct,
            wants_smp: kernel.is_some_and(|k| {
                k.elf.file.section_by_name(SECOND_CPU_SECTION).is_some()
                    || k.tests.iter().any(|test| test.requires("smp"))
            }),
        };
        let program = (settings.qemu.clone())
            .unwrap_or_else(|| format!("qemu-system-{}", arch.name()).into());
        let mut machine = CommandLine::new(program, &settings.qemu_args);
        guest.add_board(settings, &mut machine);
        let has_firmware = machine.user_gives(&["-bios", "-pflash"])
            || machine.user_sets("-drive", "if=pflash")
            || machine.user_sets("-machine", "pflash0=")
            || machine.user_sets("-machine", "firmware=");
        if boot == Boot::Uefi && !has_firmware {
            machine.add(uefi_firmware(arch, settings.firmware.as_deref())?);
        }
        let edit = disk::BootConfEdit::new(settings, keys)?;
        if boot == Boot::Direct && edit.flag.is_some() && machine.user_gives(&["-initrd"]) {
            return Err(Error::usage(
                "QEMU loads boot.conf as the initial RAM disk, and -initrd names another",
                "leave out one of the two",
            ));
        }
        let mut launch = Self {
            boot,
            arch,
            header_to_hide: (elf.as_ref().filter(|_| boot == Boot::Direct))
                .and_then(Elf::multiboot_header_to_hide),
            image,
            blocks: kernel
                .map(|kernel| kernel.blocks.clone())
                .unwrap_or_default(),
            edit,
            boot_conf: None,
            write_drives: settings.write_drives,
            slides: Mutex::default(),
            machine,
        };
        if is_pvh && kernel.is_some() || image.format != Format::Disk && launch.edit.flag.is_some()
        {
            launch.boot_conf = Some(launch.edit.apply(b"")?);
        }
        Ok(launch)
    }

    /// Whether several machines can run at once and start quickly. The user's own arguments may
    /// name a disk or a port that only one can have.
    pub fn is_self_contained(&self) -> bool {
        let shareable = ["-cpu", "-machine", "-m", "-smp", "-append", "-global"];
        self.boot == Boot::Direct
            && (self.machine.user_flags()).all(|flag| shareable.contains(&flag))
    }

    /// Whether the user has chosen TCG, or no accelerator at all.
    pub fn allows_tcg(&self) -> bool {
        self.machine.accelerators.is_empty() || self.machine.is_tcg()
    }

    /// Uses TCG with further `properties`, and adds `arguments` that machines can share.
    pub fn tune_tcg(&mut self, properties: &str, arguments: Vec<String>) {
        let tcg = self.machine.accelerators.first().map_or("tcg", |it| it);
        self.machine.accelerators = vec![format!("{tcg}{properties}")];
        self.machine.add(arguments);
    }

    /// How far above its link address each kernel that has booted was loaded.
    pub fn slides(&self) -> BTreeSet<u64> {
        self.slides
            .lock()
            .map(|slides| slides.clone())
            .unwrap_or_default()
    }

    /// The command line for a QEMU that runs without the agent, and exits when its guest resets.
    pub fn standalone(&self, files: &BootPaths, is_interactive: bool) -> CommandLine {
        let mut line = self.command_line(files, is_interactive);
        if let Some(disk) = self.writable_boot_disk(files) {
            let file = escaped(disk);
            line.add(["-drive", &format!("format=raw,snapshot=on,file={file}")]);
        }
        line.add(["-no-reboot"]);
        line
    }

    /// Makes QEMU give the user's drives overlays of its own, where a test run would give ours.
    pub fn add_own_overlays(&self, line: &mut CommandLine) -> Result<()> {
        if Drives::new(self)?.has_user_drives() && !self.write_drives {
            line.add(["-snapshot"]);
        }
        Ok(())
    }

    /// The disk that the machine boots from, unless it has none or that is an ISO.
    pub(super) fn writable_boot_disk<'f>(&self, files: &'f BootPaths) -> Option<&'f Path> {
        (self.boot != Boot::Direct && !self.image.is_iso()).then_some(&files.image)
    }

    /// The command line that boots `files`, without [`Self::writable_boot_disk`]. If it
    /// `is_interactive`, Ctrl-C ends QEMU.
    pub(super) fn command_line(&self, files: &BootPaths, is_interactive: bool) -> CommandLine {
        let mut line = self.machine.clone();
        line.add_console(is_interactive);
        if self.boot == Boot::Direct {
            line.add([Path::new("-kernel"), &files.image]);
            line.add((files.boot_conf.iter()).flat_map(|path| [Path::new("-initrd"), path]));
        } else if self.image.is_iso() {
            let file = escaped(&files.image);
            line.add(["-drive", &format!("format=raw,media=cdrom,file={file}")]);
        }
        line
    }

    /// The error for a QEMU that does not start.
    pub fn start_error(&self, error: &io::Error) -> Error {
        let package = self.arch.qemu_package();
        Error::cannot_run(
            format!("cannot start {}: {error}", self.machine.program.display()),
            format!(
                "install QEMU (`sudo apt-get install {package}` on Debian and Ubuntu), or name it with --qemu"
            ),
        )
    }

    /// The guest's memory in MiB, if it is the plain memory of an emulated PC that boots directly.
    pub(super) fn plain_memory(&self) -> Option<u64> {
        let words = self.machine.arguments();
        let is_plain = self.arch == Arch::X86_64
            && self.machine.is_tcg()
            && self.is_self_contained()
            && !words
                .iter()
                .any(|word| word.to_string_lossy().contains("memory"));
        let size = words.windows(2).rfind(|pair| pair[0] == "-m")?;
        size[1].to_str()?.parse().ok().filter(|_| is_plain)
    }
}

fn architecture(image: &Image, elf: Option<&Elf>, settings: &Settings) -> Result<Arch> {
    let found = (image.made_for).or(elf.map_or(Some(Arch::X86_64), Elf::arch));
    // A 32-bit ELF file may well go on to long mode.
    let found = found.map(|arch| if arch.is_x86() { Arch::X86_64 } else { arch });
    settings.arch.or(found).ok_or_else(|| {
        let cause = format!("{} is for an unknown architecture", image.path.display());
        Error::usage(cause, "name the emulator's command in kharness.toml")
    })
}

/// `is_raw` says that the image is a kernel with no ELF headers, and so no disk.
fn boot_method(image: &Image, wanted: Option<Boot>, is_pvh: bool, is_raw: bool) -> Result<Boot> {
    match (image.format, wanted) {
        (Format::Disk, None | Some(Boot::Direct)) if is_raw => Ok(Boot::Direct),
        (Format::Disk, wanted) => disk::boot_method(&image.file, wanted),
        (Format::Elf, Some(Boot::Uefi)) if is_pvh => Ok(Boot::Uefi),
        (_, None | Some(Boot::Direct)) => Ok(Boot::Direct),
        (Format::Elf, Some(Boot::Bios)) => Err(Error::usage(
            format!(
                "{} is an ELF file, and a BIOS boots only a disk or an ISO",
                image.path.display()
            ),
            "boot it with --boot direct or --boot uefi, or set `image_command` in kharness.toml",
        )),
        (_, Some(_)) => Err(not_bootable(&image.path, "under firmware")),
    }
}

fn not_bootable(image: &Path, how: &str) -> Error {
    Error::usage(
        format!(
            "{} cannot be booted {how}: it has no PVH entry point",
            image.display()
        ),
        "for a kernel with its own boot loader (Limine, the bootloader crate), give the disk image or set `image_command` in kharness.toml; for a program that runs on this host, use `kharness exec`",
    )
}
