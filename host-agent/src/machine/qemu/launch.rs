//! What QEMU to start for an image, and with which arguments.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::board::{Board, Guest};
use object::Object;

use crate::config::{Arch, Boot, Settings};
use crate::error::{Error, Result};
use crate::image::elf::{Elf, Entry, multiboot_flags};
use crate::image::{Format, Image, Kernel};
use crate::os;
use crate::{disk, uefi};

/// The harness's line, which is the first serial port unless the user's arguments place it.
const CONSOLE: &str = "chardev:console";

/// Everything that decides how an image boots. Nothing has been copied or started yet.
pub struct Launch<'a> {
    /// The QEMU program.
    pub program: PathBuf,
    /// How the image boots.
    pub boot: Boot,
    /// The guest's architecture.
    pub arch: Arch,
    /// The accelerator.
    pub accel: String,
    /// How many CPUs the guest has.
    pub cpus: u32,
    /// Whether the user types on the serial line, and may end QEMU with Ctrl-C.
    pub is_interactive: bool,
    pub(super) image: &'a Image,
    /// The offsets of the request block in the image.
    pub(super) blocks: Vec<u64>,
    /// The keys to set in `boot.conf`.
    pub(super) keys: Vec<(&'static str, String)>,
    /// The `boot.conf` that goes with a kernel that is not on a disk, patched.
    pub(super) boot_conf: Option<Vec<u8>>,
    pub(super) slides: Mutex<BTreeSet<u64>>,
    machine: Vec<OsString>,
    extra: Vec<String>,
}

/// The files that QEMU boots from.
#[derive(Debug, Default)]
pub struct Files {
    /// The kernel or the disk.
    pub image: PathBuf,
    /// `boot.conf`, on the direct path.
    pub boot_conf: Option<PathBuf>,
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
        let known = settings.arch.or(image.made_for);
        let arch = match (known, kernel.map(|k| &k.elf).or(elf.as_ref())) {
            (Some(arch), _) => arch,
            (None, Some(elf)) => elf.arch().ok_or_else(|| {
                let cause = format!("{} is for an unknown architecture", image.path.display());
                Error::usage(cause, "name the emulator's command in kharness.toml")
            })?,
            (None, None) => Arch::X86_64,
        };
        // A 32-bit ELF file may well go on to long mode.
        let arch = match (arch, settings.arch) {
            (Arch::I386, None) => Arch::X86_64,
            _ => arch,
        };
        let entry = elf.as_ref().and_then(Elf::x86_entry);
        let is_pvh = arch.is_x86() && entry == Some(Entry::Pvh);
        let is_raw_kernel = image.is_raw_binary()
            && match arch.is_x86() {
                true => multiboot_flags(image.bytes()).is_some(),
                false => kernel.is_some() || known.is_some(),
            };
        let boot = match (image.format, settings.boot) {
            (Format::Disk, None | Some(Boot::Direct)) if is_raw_kernel => Boot::Direct,
            (Format::Disk, wanted) => disk::boot_method(&image.file, wanted)?,
            (Format::Elf, Some(Boot::Uefi)) if is_pvh => Boot::Uefi,
            (_, None | Some(Boot::Direct)) => Boot::Direct,
            (Format::Elf, Some(Boot::Bios)) => {
                return Err(Error::usage(
                    format!(
                        "{} is an ELF file, and a BIOS boots only a disk or an ISO",
                        image.path.display()
                    ),
                    "boot it with --boot direct or --boot uefi, or set `image_command` in kharness.toml",
                ));
            }
            (_, Some(_)) => return Err(not_bootable(&image.path, "under firmware")),
        };
        if arch.is_x86() && elf.is_some() && entry.is_none() {
            return Err(not_bootable(&image.path, "directly"));
        }
        let board = Board::choose(&Guest {
            arch,
            boot,
            elf: kernel.map(|k| &k.elf).or(elf.as_ref()),
            is_own_pvh: is_pvh && kernel.is_some(),
            has_own_loader: image.format == Format::Disk && boot != Boot::Direct,
            wants_smp: kernel.is_some_and(|k| {
                let searches_races = k.elf.file.section_by_name("kharness_races").is_some();
                searches_races || k.tests.iter().any(|test| test.requires("smp"))
            }),
            settings,
        });
        let mut launch = Self {
            program: (settings.qemu.clone())
                .unwrap_or_else(|| format!("qemu-system-{}", arch.name()).into()),
            boot,
            arch,
            accel: (settings.accel.clone()).unwrap_or_else(|| default_accel(arch).into()),
            cpus: board.cpus.unwrap_or(1),
            is_interactive: false,
            image,
            blocks: kernel
                .map(|kernel| kernel.blocks.clone())
                .unwrap_or_default(),
            keys,
            boot_conf: None,
            slides: Mutex::default(),
            machine: Vec::new(),
            extra: settings.qemu_args.clone(),
        };
        launch.machine = launch.machine_arguments(settings, &board)?;
        if is_pvh && kernel.is_some()
            || image.format != Format::Disk && settings.boot_conf.is_some()
        {
            launch.boot_conf = Some(launch.read_boot_conf(settings.boot_conf.as_deref())?);
        }
        Ok(launch)
    }

    /// Whether several machines can run at once and start quickly. The user's own arguments may
    /// name a disk or a port that only one can have.
    pub fn is_self_contained(&self) -> bool {
        let shareable = ["-cpu", "-machine", "-M", "-m", "-smp", "-append", "-global"];
        let mut options = self.extra.iter().filter(|word| word.starts_with('-'));
        self.boot == Boot::Direct && options.all(|option| shareable.contains(&option.as_str()))
    }

    /// Replaces the accelerator, and adds `arguments` that any number of machines can share.
    pub fn emulate_with(&mut self, accel: String, arguments: Vec<String>) {
        if let Some(flag) = self.machine.iter().position(|word| word == "-accel") {
            self.machine[flag + 1] = accel.clone().into();
        }
        self.machine
            .extend(arguments.into_iter().map(OsString::from));
        self.accel = accel;
    }

    /// How far above its link address each kernel that has booted was loaded.
    pub fn slides(&self) -> BTreeSet<u64> {
        self.slides
            .lock()
            .map(|slides| slides.clone())
            .unwrap_or_default()
    }

    pub(super) fn key_pairs(&self) -> Vec<(&str, &str)> {
        self.keys
            .iter()
            .map(|(key, value)| (*key, &**value))
            .collect()
    }

    fn read_boot_conf(&self, path: Option<&Path>) -> Result<Vec<u8>> {
        let original = path.map(disk::read_boot_conf).transpose()?;
        disk::patched_boot_conf(&original.unwrap_or_default(), &self.key_pairs())
    }

    fn machine_arguments(&self, settings: &Settings, board: &Board) -> Result<Vec<OsString>> {
        let bare = ["-nodefaults", "-no-user-config", "-display", "none"];
        let mut arguments = Vec::from(bare.map(OsString::from));
        arguments.extend(["-accel".into(), self.accel.clone().into()]);
        arguments.extend(board.arguments().into_iter().map(OsString::from));
        if self.boot == Boot::Uefi {
            let arch = Some(self.arch);
            arguments.extend(uefi::firmware(&Settings {
                arch,
                ..settings.clone()
            })?);
        }
        Ok(arguments)
    }

    /// QEMU's arguments for booting `files`. The user's own come last, so they win.
    pub fn arguments(&self, files: &Files) -> Vec<OsString> {
        let mut arguments = self.machine.clone();
        // In a run, a byte of ours must not reach QEMU as Ctrl-C.
        let signal = if self.is_interactive { "on" } else { "off" };
        let console = format!("stdio,id=console,signal={signal}");
        arguments.extend(["-chardev", &console].map(OsString::from));
        if !self.extra.iter().any(|word| word == CONSOLE) {
            arguments.extend(["-serial", CONSOLE].map(OsString::from));
        }
        let escaped = |path: &Path| path.to_string_lossy().replace(',', ",,");
        if self.boot == Boot::Direct {
            arguments.extend(["-kernel".into(), files.image.clone().into()]);
            let boot_conf = files.boot_conf.iter();
            arguments.extend(boot_conf.flat_map(|path| ["-initrd".into(), path.into()]));
        } else {
            let is_iso = self.image.is_iso();
            let kind = if is_iso { "media=cdrom" } else { "snapshot=on" };
            let drive = format!("format=raw,{kind},file={}", escaped(&files.image));
            arguments.extend(["-drive".into(), drive.into()]);
        }
        arguments.extend(self.extra.iter().map(OsString::from));
        arguments
    }

    /// The error for a QEMU that does not start.
    pub fn missing(&self, error: &io::Error) -> Error {
        let package = self.arch.qemu_package();
        Error::cannot_run(
            format!("cannot start {}: {error}", self.program.display()),
            format!(
                "install QEMU (`sudo apt-get install {package}` on Debian and Ubuntu), or name it with --qemu"
            ),
        )
    }

    /// The guest's memory in MiB, if it is the plain memory of an emulated PC that boots directly.
    pub(super) fn plain_memory(&self) -> Option<u64> {
        let words = self.arguments(&Files::default());
        let is_plain = self.arch == Arch::X86_64
            && self.accel.starts_with("tcg")
            && self.is_self_contained()
            && !words
                .iter()
                .any(|word| word.to_string_lossy().contains("memory"));
        let size = words.windows(2).rfind(|pair| pair[0] == "-m")?;
        size[1].to_str()?.parse().ok().filter(|_| is_plain)
    }

    pub(super) fn can_trace_exceptions(&self) -> bool {
        self.arch.is_x86() && self.accel.starts_with("tcg")
    }

    /// The address of the instruction that a function pointer names. Bit 0 marks Thumb code.
    pub(super) fn instruction_at(&self, pointer: u64) -> u64 {
        pointer & !u64::from(self.arch == Arch::Arm)
    }
}

/// KVM where hardware backs it. Without, kernel code runs hundreds of times slower than under TCG.
pub fn default_accel(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 | Arch::I386 if os::has_hardware_kvm() => "kvm",
        _ => "tcg",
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
