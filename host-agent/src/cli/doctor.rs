//! `kharness doctor`: says what this machine has, what it lacks, and how to get that.

use std::ffi::OsStr;
use std::path::PathBuf;

use crate::config::{Arch, Boot, FILE_NAME, Settings};
use crate::error::{Error, Result, exit};
use crate::machine::qemu::command_line::CommandLine;
use crate::machine::qemu::{default_accel, uefi_firmware};
use crate::{os, uefi};

/// The arguments of `kharness doctor`.
#[derive(clap::Args)]
pub struct Args {
    /// The settings file, in place of the nearest kharness.toml
    #[arg(long, value_name = "FILE", env = "KHARNESS_CONFIG")]
    config: Option<PathBuf>,
}

/// Programs that only some uses need: the name, its version flag, the use, and how to get it.
const OPTIONAL: [[&str; 4]; 5] = [
    [
        "grub-mkrescue",
        "--version",
        "Multiboot kernels",
        "install the packages grub-common, grub-pc-bin, xorriso and mtools",
    ],
    ["gdb", "--version", "--gdb", "install the package gdb"],
    [
        "cargo-nextest",
        "--version",
        "cargo nextest",
        "run: cargo install --locked cargo-nextest",
    ],
    [
        "docker",
        "--version",
        "Docker targets",
        "install the package docker.io",
    ],
    [
        "ssh",
        "-V",
        "SSH targets",
        "install the package openssh-client",
    ],
];

#[derive(Default)]
struct Diagnosis {
    lines: Vec<String>,
    exit_code: u8,
}

impl Diagnosis {
    /// `only_for` names the use that needs the thing, unless this kernel's runs do.
    fn note(&mut self, thing: &str, only_for: Option<&str>, found: Result<String>) {
        let error = match found {
            Ok(detail) => return self.lines.push(format!("ok       {thing}: {detail}")),
            Err(error) => error,
        };
        let (Error::Usage { cause, help } | Error::CannotRun { cause, help }) = &error;
        let cause = cause.replace('\n', " ");
        self.lines.push(match only_for {
            Some(purpose) => format!("absent   {thing}, needed only for {purpose}: {cause}"),
            None => format!("PROBLEM  {thing}: {cause}"),
        });
        self.lines.push(format!("           help: {help}"));
        if only_for.is_none() {
            self.exit_code = self.exit_code.max(error.exit_code());
        }
    }
}

/// Prints the diagnosis. The exit code is 0 if the kernel of the current folder can be run.
pub fn run(args: Args) -> Result<u8> {
    let mut diagnosis = Diagnosis {
        exit_code: exit::PASSED,
        ..Diagnosis::default()
    };
    let mut settings = Settings::default();
    let loaded = Settings::load(args.config.as_deref(), None).map(|loaded| {
        settings = loaded;
        match &settings.file {
            Some(file) => file.display().to_string(),
            None => format!("no {FILE_NAME}, so the defaults"),
        }
    });
    diagnosis.note("settings", None, loaded);

    let chosen = settings.arch.unwrap_or(Arch::X86_64);
    diagnosis.note("QEMU", None, qemu(chosen, settings.qemu.clone()));
    let mut accelerators = CommandLine::new(PathBuf::new(), &settings.qemu_args).accelerators;
    accelerators.extend(settings.accel.clone());
    let accel = accelerators.first().map_or(default_accel(chosen), |it| it);
    diagnosis.note("accelerator", None, Ok(accel.into()));
    let for_uefi = (settings.boot != Some(Boot::Uefi)).then_some("--boot uefi");
    let firmware = uefi_firmware(chosen, settings.firmware.as_deref());
    let firmware = firmware.map(|args| args.join(" ".as_ref()).display().to_string());
    diagnosis.note("UEFI firmware", for_uefi, firmware);

    for (target, only_for) in [
        (usual_target(chosen), Some("building a kernel for it")),
        (uefi::LOADER_TARGET, Some("building the UEFI loader")),
    ] {
        let found = uefi::toolchain_with(target).map(|_| target.into());
        diagnosis.note("Rust target", only_for, found);
    }
    for arch in [Arch::X86_64, Arch::Aarch64, Arch::Arm, Arch::Riscv64] {
        if arch != chosen {
            let name = format!("QEMU for {}", arch.name());
            diagnosis.note(&name, Some("its kernels"), qemu(arch, None));
        }
    }
    for [program, flag, purpose, help] in OPTIONAL {
        diagnosis.note(
            program,
            Some(purpose),
            version(program.as_ref(), flag, help),
        );
    }
    super::print_lines(diagnosis.lines)?;
    Ok(diagnosis.exit_code)
}

fn usual_target(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 | Arch::I386 => "x86_64-unknown-none",
        Arch::Aarch64 => "aarch64-unknown-none-softfloat",
        Arch::Arm => "thumbv7m-none-eabi",
        Arch::Riscv64 => "riscv64gc-unknown-none-elf",
        Arch::Riscv32 => "riscv32imac-unknown-none-elf",
    }
}

fn qemu(arch: Arch, program: Option<PathBuf>) -> Result<String> {
    let program = program.unwrap_or_else(|| format!("qemu-system-{}", arch.name()).into());
    let help = format!("run: sudo apt-get install {}", arch.qemu_package());
    version(program.as_ref(), "--version", &help)
}

fn version(program: &OsStr, flag: &str, help: &str) -> Result<String> {
    os::version_of(program, flag).map_err(|error| Error::cannot_run(error.cause(), help))
}
