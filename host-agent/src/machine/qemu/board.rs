//! Chooses the machine that QEMU emulates: what the user says, and else what fits the kernel.

use super::command_line::CommandLine;
use crate::config::{Arch, Boot, Settings};
use crate::image::elf::Elf;
use crate::os;

const DEFAULT_MEMORY_MIB: u32 = 256;

/// Where RAM starts on RISC-V's `virt`. A kernel that lies there is its own firmware.
const RISCV_RAM: u64 = 0x8000_0000;

/// The options that QEMU refuses, or ignores, under any accelerator but TCG.
const NEED_TCG: [&str; 3] = ["-icount", "-plugin", "-singlestep"];

/// What is known of the kernel that is to boot.
pub struct Guest<'a> {
    pub arch: Arch,
    pub boot: Boot,
    pub elf: Option<&'a Elf<'a>>,
    /// Whether it has the harness and a PVH entry, and so needs none of a PC's legacy devices.
    pub is_own_pvh: bool,
    /// Whether it comes on a disk with a boot loader, many of which insist on a framebuffer.
    pub has_own_loader: bool,
    pub wants_smp: bool,
}

impl Guest<'_> {
    /// Adds the machine, its accelerator, processors, memory and devices to `line`.
    pub fn add_board(&self, settings: &Settings, line: &mut CommandLine) {
        let usual = match self.arch {
            Arch::X86_64 | Arch::I386 => match self.boot {
                Boot::Direct if self.is_own_pvh => "microvm,acpi=off",
                Boot::Uefi => "q35",
                Boot::Direct | Boot::Bios => "pc",
            },
            Arch::Arm if self.elf.is_none_or(Elf::is_thumb) => "lm3s6965evb",
            _ => "virt",
        };
        let machine = settings.machine.as_deref().unwrap_or(usual);
        if line.accelerators.is_empty() {
            line.accelerators.extend(settings.accel.clone());
        }
        line.default_machine(machine);
        line.default_accelerator = Some(match line.user_gives(&NEED_TCG) {
            true => "tcg".into(),
            false => default_accel(self.arch).into(),
        });

        // Any other board has the processors and the memory that it has.
        let is_flexible =
            self.arch.is_x86() || line.user_machine().unwrap_or(machine).starts_with("virt");
        let cpu = (self.arch == Arch::Aarch64 && is_flexible).then(|| aarch64_cpu(line));
        if let Some(cpu) = settings.cpu.as_deref().or(cpu) {
            line.add_default("-cpu", cpu);
        }
        let cpus = is_flexible.then_some(1 + u32::from(self.wants_smp));
        if let Some(cpus) = settings.cpus.or(cpus)
            && !line.user_sets("-machine", "smp.")
        {
            line.add_default("-smp", &cpus.to_string());
        }
        if let Some(mebibytes) = (settings.memory).or(is_flexible.then_some(DEFAULT_MEMORY_MIB)) {
            line.default_memory(mebibytes);
        }
        self.add_devices(line);
    }

    /// Semihosting is never among them: it would let an image run commands on the host.
    fn add_devices(&self, line: &mut CommandLine) {
        if self.arch.is_x86() && !line.user_sets("-device", "isa-debug-exit") {
            line.add(["-device", "isa-debug-exit,iobase=0xf4,iosize=4"]);
        }
        if self.arch.is_x86() && self.has_own_loader {
            line.add_default("-vga", "std");
        }
        let is_riscv = matches!(self.arch, Arch::Riscv64 | Arch::Riscv32);
        if is_riscv && self.elf.is_some_and(|elf| elf.is_loaded_at(RISCV_RAM)) {
            line.add_default("-bios", "none");
        }
    }
}

/// A hypervisor on Arm runs only the host's own CPU model. `max` is that model under a hypervisor,
/// and works under TCG too.
fn aarch64_cpu(line: &CommandLine) -> &'static str {
    match line.accelerators.len() {
        _ if line.is_tcg() => "cortex-a72",
        1 => "host",
        _ => "max",
    }
}

/// KVM where hardware backs it. Without, kernel code runs hundreds of times slower than under TCG.
pub fn default_accel(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 | Arch::I386 if os::has_hardware_kvm() => "kvm",
        _ => "tcg",
    }
}
