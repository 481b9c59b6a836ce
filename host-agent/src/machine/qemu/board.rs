//! The machine that QEMU emulates: what the settings say, and else what fits the kernel.

use crate::config::{Arch, Boot, Settings};
use crate::image::elf::Elf;

const DEFAULT_MEMORY_MIB: u32 = 256;

/// Where RAM starts on RISC-V's `virt`. A kernel that lies there is its own firmware.
const RISCV_RAM: u64 = 0x8000_0000;

/// What is known of the kernel that is to boot.
pub struct Guest<'a> {
    pub arch: Arch,
    pub boot: Boot,
    pub elf: Option<&'a Elf<'a>>,
    /// Whether it has the harness and a PVH entry, and so needs none of a PC's legacy.
    pub is_own_pvh: bool,
    /// Whether it comes on a disk with a boot loader, many of which insist on a framebuffer.
    pub has_own_loader: bool,
    pub wants_smp: bool,
    pub settings: &'a Settings,
}

/// A machine. What is `None` is left to QEMU.
pub struct Board<'a> {
    machine: &'a str,
    cpu: Option<&'a str>,
    pub cpus: Option<u32>,
    memory: Option<u32>,
    devices: Vec<&'static str>,
}

impl<'a> Board<'a> {
    pub fn choose(guest: &Guest<'a>) -> Self {
        let settings = guest.settings;
        let usual = match guest.arch {
            Arch::X86_64 | Arch::I386 => match guest.boot {
                Boot::Direct if guest.is_own_pvh => "microvm,acpi=off",
                Boot::Uefi => "q35",
                Boot::Direct | Boot::Bios => "pc",
            },
            Arch::Arm if guest.elf.is_none_or(Elf::is_thumb) => "lm3s6965evb",
            _ => "virt",
        };
        let machine = settings.machine.as_deref().unwrap_or(usual);
        // Any other board has the processors and the memory that it has.
        let is_flexible = guest.arch.is_x86() || machine.starts_with("virt");
        let cpu = (guest.arch == Arch::Aarch64 && is_flexible).then_some("cortex-a72");
        let cpus = is_flexible.then_some(1 + u32::from(guest.wants_smp));
        Self {
            machine,
            cpu: settings.cpu.as_deref().or(cpu),
            cpus: settings.cpus.or(cpus),
            memory: (settings.memory).or(is_flexible.then_some(DEFAULT_MEMORY_MIB)),
            devices: devices(guest),
        }
    }

    pub fn arguments(&self) -> Vec<String> {
        let options = [
            ("-machine", Some(self.machine.to_owned())),
            ("-cpu", self.cpu.map(String::from)),
            ("-smp", self.cpus.map(|cpus| cpus.to_string())),
            ("-m", self.memory.map(|mib| mib.to_string())),
        ];
        let given = options.into_iter();
        let given = given.filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        let devices = self.devices.iter().map(|&word| word.to_owned());
        given.flatten().chain(devices).collect()
    }
}

/// Semihosting is never among them: it would let an image run commands on the host.
fn devices(guest: &Guest) -> Vec<&'static str> {
    let user_gives = |flag: &str| guest.settings.qemu_args.iter().any(|w| w.starts_with(flag));
    let mut devices = Vec::new();
    if guest.arch.is_x86() && !user_gives("isa-debug-exit") {
        devices.extend(["-device", "isa-debug-exit,iobase=0xf4,iosize=4"]);
    }
    if guest.arch.is_x86() && guest.has_own_loader && !user_gives("-vga") {
        devices.extend(["-vga", "std"]);
    }
    let is_riscv = matches!(guest.arch, Arch::Riscv64 | Arch::Riscv32);
    if is_riscv && guest.elf.is_some_and(|elf| elf.is_loaded_at(RISCV_RAM)) {
        devices.extend(["-bios", "none"]);
    }
    devices
}
