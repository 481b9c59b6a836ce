//! Settings as plain data. A flag beats its `KHARNESS_*` variable, which beats `kharness.toml`.

mod allowed_leak;
mod device;
mod find;
mod given;
mod selection;
mod syntax;
mod target;
pub mod value;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::FromArgMatches;
use clap::parser::ValueSource;
use serde::Deserialize;

use crate::error::{Error, Result};
pub use allowed_leak::AllowedLeak;
pub use device::DeviceOptions;
use find::Found;
pub use given::{Given, Source, heading};
pub use selection::{NameFilter, SelectionOptions, Shard};
pub use target::TargetOptions;

/// The name of the settings file.
pub const FILE_NAME: &str = "kharness.toml";

/// The keys through which a file can start a program of its choice.
const PROGRAM_KEYS: [&str; 5] = ["qemu", "qemu_args", "image_command", "target", "device"];

/// How an image is booted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Boot {
    /// QEMU loads the kernel itself.
    Direct,
    /// From a disk, under OVMF.
    Uefi,
    /// From a disk or an ISO, under SeaBIOS.
    Bios,
}

/// A guest's architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    /// 64-bit x86.
    #[value(name = "x86_64", alias = "amd64")]
    X86_64,
    /// 32-bit x86.
    #[value(name = "i386", alias = "x86")]
    I386,
    /// 64-bit Arm.
    #[value(alias = "arm64")]
    Aarch64,
    /// 32-bit Arm, Cortex-M included.
    Arm,
    /// 64-bit RISC-V.
    Riscv64,
    /// 32-bit RISC-V.
    Riscv32,
}

impl Arch {
    /// The name that follows `qemu-system-`.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::I386 => "i386",
            Self::Aarch64 => "aarch64",
            Self::Arm => "arm",
            Self::Riscv64 => "riscv64",
            Self::Riscv32 => "riscv32",
        }
    }

    /// Whether it is that of a PC.
    pub fn is_x86(self) -> bool {
        matches!(self, Self::X86_64 | Self::I386)
    }

    /// The Debian and Ubuntu package that has its QEMU.
    pub fn qemu_package(self) -> &'static str {
        match self {
            Self::X86_64 | Self::I386 => "qemu-system-x86",
            Self::Aarch64 | Self::Arm => "qemu-system-arm",
            Self::Riscv64 | Self::Riscv32 => "qemu-system-misc",
        }
    }
}

/// The `[policy]` table: what test code may not call.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Patterns of forbidden functions, in place of the built-in ones.
    pub forbid: Option<Vec<String>>,
    /// Patterns of functions that may be called although `forbid` matches them.
    pub allow: Vec<String>,
}

/// The settings of a kernel: what `kharness.toml` says, under the flags and variables.
///
/// One field declares a setting's key, flag, variable and help. `#[serde(skip)]` leaves out the
/// key, and `#[arg(skip)]` the flag. The file's paths have been resolved against its folder.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = heading::QEMU, about = None, long_about = None)]
pub struct Settings {
    /// The absolute path of the file that was read, if there was one.
    #[serde(skip)]
    #[arg(skip)]
    pub file: Option<PathBuf>,
    /// The keys that the file sets, those of `[device]` included.
    #[serde(skip)]
    #[arg(skip)]
    pub keys: Vec<String>,
    /// The kernel's ELF file, for a disk image's tests and symbols
    #[serde(skip)]
    #[arg(long, value_name = "FILE", help_heading = heading::IMAGE)]
    pub elf: Option<PathBuf>,
    /// The shell command that makes the image $KHARNESS_IMAGE from the kernel $KHARNESS_ELF, in the folder of kharness.toml
    #[arg(long, value_name = "LINE", help_heading = heading::IMAGE)]
    pub image_command: Option<String>,
    /// The time for each test that has no timeout_ms [default: 10]
    #[serde(deserialize_with = "value::seconds_key")]
    #[arg(long, value_name = "SECONDS", env = "KHARNESS_TIMEOUT", value_parser = value::seconds, help_heading = heading::TIME)]
    pub timeout: Option<Duration>,
    /// The time for the kernel to reach its tests [default: 20, or 60 under firmware]
    #[serde(deserialize_with = "value::seconds_key")]
    #[arg(long, value_name = "SECONDS", env = "KHARNESS_BOOT_TIMEOUT", value_parser = value::seconds, help_heading = heading::TIME)]
    pub boot_timeout: Option<Duration>,
    /// How to boot [default: read from the image]
    #[serde(deserialize_with = "value::word")]
    #[arg(long, env = "KHARNESS_BOOT", ignore_case = true)]
    pub boot: Option<Boot>,
    /// The guest's architecture [default: read from the image]
    #[serde(deserialize_with = "value::word")]
    #[arg(long, ignore_case = true)]
    pub arch: Option<Arch>,
    /// The QEMU program
    #[arg(long, value_name = "PROGRAM", env = "KHARNESS_QEMU")]
    pub qemu: Option<PathBuf>,
    /// QEMU's machine
    #[arg(long, value_name = "NAME", env = "KHARNESS_MACHINE")]
    pub machine: Option<String>,
    /// QEMU's CPU model
    #[arg(long, value_name = "NAME", env = "KHARNESS_CPU")]
    pub cpu: Option<String>,
    /// The number of CPUs [default: 2 if any test requires smp or searches a race, else 1]
    #[serde(deserialize_with = "value::cpus")]
    #[arg(long, value_name = "N", env = "KHARNESS_CPUS", value_parser = value::count_u32)]
    pub cpus: Option<u32>,
    /// The guest's memory [default: 256]
    #[serde(deserialize_with = "value::mebibytes")]
    #[arg(long, value_name = "MIB", env = "KHARNESS_MEMORY", value_parser = value::count_u32)]
    pub memory: Option<u32>,
    /// QEMU's accelerator [default: kvm where hardware backs it, else tcg]
    #[arg(long, value_name = "NAME", env = "KHARNESS_ACCEL")]
    pub accel: Option<String>,
    /// The kernel's boot.conf, of which a copy is patched
    #[arg(long, value_name = "FILE", env = "KHARNESS_BOOT_CONF")]
    pub boot_conf: Option<PathBuf>,
    /// Set a key in the copy of boot.conf, in a disk too
    #[serde(skip)]
    #[arg(long, value_name = "KEY=VALUE", value_parser = value::key_and_value)]
    pub set: Vec<(String, String)>,
    /// The UEFI firmware [default: the distribution's OVMF]
    #[arg(long, value_name = "FILE")]
    pub firmware: Option<PathBuf>,
    /// Let the tests write to the files of QEMU's drives, which else get a throwaway overlay
    #[arg(long, env = "KHARNESS_WRITE_DRIVES", value_parser = clap::builder::BoolishValueParser::new())]
    pub write_drives: bool,
    /// Further arguments for QEMU
    #[arg(last = true, value_name = "QEMU_ARG")]
    pub qemu_args: Vec<String>,
    /// The console text that means success. `exec` and `parse` share its flag.
    #[serde(deserialize_with = "value::signature_key")]
    #[arg(skip)]
    pub success_signature: Option<String>,
    /// The leaks that fail no test.
    #[arg(skip)]
    pub allow_leaks: Vec<AllowedLeak>,
    /// What `kharness policy` forbids.
    #[arg(skip)]
    pub policy: Policy,
    /// The target of system tests. Its paths are resolved where it is used.
    #[arg(skip)]
    pub target: TargetOptions,
    /// The board or emulator in QEMU's place. Its paths are resolved where it is used.
    #[arg(skip)]
    pub device: DeviceOptions,
}

impl Settings {
    /// Reads `explicit`, or else the nearest `kharness.toml` at or above `CARGO_MANIFEST_DIR`,
    /// `image` or the current folder, in that order. With no file, nothing is set.
    pub fn load(explicit: Option<&Path>, image: Option<&Path>) -> Result<Self> {
        let found = match explicit {
            Some(path) => Some(Found::chosen(path)),
            None => {
                let package = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
                let current = std::env::current_dir().ok();
                find::nearest(package.as_deref(), image, current.as_deref())?
            }
        };
        found.map_or_else(|| Ok(Self::default()), |found| Self::read(&found))
    }

    /// Replaces each setting that `matches` has. QEMU's arguments follow those of the file.
    pub fn overlaid(mut self, matches: &clap::ArgMatches) -> Self {
        let from_file = std::mem::take(&mut self.qemu_args);
        let write_drives = self.write_drives;
        let updated = self.update_from_arg_matches(matches);
        updated.expect("no setting is required, and clap has parsed each");
        if matches.value_source("write_drives") == Some(ValueSource::DefaultValue) {
            self.write_drives = write_drives;
        }
        self.qemu_args.splice(..0, from_file);
        self
    }

    /// The folder that the file's relative paths start from.
    pub fn folder(&self) -> &Path {
        let folder = self.file.as_deref().and_then(Path::parent);
        folder.unwrap_or(Path::new("."))
    }

    fn read(found: &Found) -> Result<Self> {
        let path = &found.path;
        let unreadable = |error| {
            Error::usage(
                format!("cannot read the settings in {}: {error}", path.display()),
                "name a TOML file, saved as UTF-8, with --config or KHARNESS_CONFIG",
            )
        };
        let text = std::fs::read_to_string(path).map_err(unreadable)?;
        let refused: &[_] = if found.trusted { &[] } else { &PROGRAM_KEYS };
        let (mut settings, keys): (Self, _) = syntax::parse(path, &text, refused)?;
        settings.keys = keys;
        settings.file = Some(std::path::absolute(path).map_err(unreadable)?);
        settings.resolve_paths();
        Ok(settings)
    }

    fn resolve_paths(&mut self) {
        let folder = self.folder().to_owned();
        let qemu = self.qemu.as_mut();
        let paths = [
            qemu.filter(|program| program.components().count() > 1),
            self.boot_conf.as_mut(),
            self.firmware.as_mut(),
        ];
        for path in paths.into_iter().flatten() {
            *path = folder.join(&*path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, trusted: bool) -> Result<Settings> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        std::fs::write(&path, text).unwrap();
        Settings::read(&Found { path, trusted })
    }

    #[test]
    fn a_file_as_people_save_it_reads_as_a_clean_one() {
        for text in [
            "boot = 'uefi'\narch = 'x86_64'\ntimeout = 1.5\nmemory = 64\n[policy]\nallow = ['A']\n",
            "\u{feff} Boot='UEFI'\r\n\r\nARCH = 'X86_64'\r\ntimeout=1.5\r\nmemory=64\r\n[Policy]\r\nAllow=['A']",
        ] {
            let settings = read(text, true).unwrap();
            assert_eq!(settings.boot, Some(Boot::Uefi));
            assert_eq!(settings.arch, Some(Arch::X86_64));
            assert_eq!(settings.timeout, Some(Duration::from_millis(1500)));
            assert_eq!(settings.memory, Some(64));
            assert_eq!(settings.policy.allow, ["A"]);
        }
    }

    #[test]
    fn paths_start_at_the_file_but_a_program_name_is_no_path() {
        let settings = read("boot_conf = 'a/b'\nfirmware = '/c'\nqemu = './d'", true).unwrap();
        assert_eq!(settings.boot_conf, Some(settings.folder().join("a/b")));
        assert_eq!(settings.firmware, Some("/c".into()));
        assert_eq!(settings.qemu, Some(settings.folder().join("d")));
        assert_eq!(read("qemu = 'd'", true).unwrap().qemu, Some("d".into()));
    }

    #[test]
    fn mistakes_get_the_line_and_a_suggestion() {
        for (line, advice) in [
            ("memroy = 64", "did you mean `memory`?"),
            ("qemu-args = []", "did you mean `qemu_args`?"),
            ("zzz = 1", "`boot_timeout`"),
            ("policy.forbit = []", "did you mean `forbid`?"),
            ("boot = 'ufei'", "did you mean `uefi`?"),
            ("boot = uefi", "quoted"),
            ("memory = '64M'", "a whole number of MiB"),
            ("cpus = 0", "a number of CPUs"),
            ("timeout = -1", "a number of seconds"),
            ("timeout = inf", "a number of seconds"),
            ("qemu_args = '-s'", "[\""),
            ("CPU = 'max'", "twice"),
            ("allow_leaks = [{ origin = 'a' }]", "`reason`"),
            (
                "allow_leaks = [{ origin = 'a', reason = ' ' }]",
                "why it is no bug",
            ),
            (
                "allow_leaks = [{ origin = '*::*', reason = 'b' }]",
                "any leak",
            ),
            (
                "allow_leaks = [{ Orign = 'a', reason = 'b' }]",
                "did you mean `origin`?",
            ),
            ("allow_leaks = ['a']", "{ origin = "),
            ("success_signature = ' '", "would pass any output"),
        ] {
            let error = read(&format!("cpu = 'max'\n\n{line}\n"), true).unwrap_err();
            let error = error.to_string();
            assert!(error.contains("kharness.toml:3: "), "{error}");
            assert!(error.contains(line) && error.contains(advice), "{error}");
        }
    }

    #[test]
    fn a_file_that_only_came_with_the_image_starts_no_program() {
        assert_eq!(read("cpus = 2", false).unwrap().cpus, Some(2));
        for text in ["QEMU = 'x'", "qemu_args = ['x']", "image_command = 'x'"] {
            let error = read(text, false).unwrap_err().to_string();
            assert!(error.contains("--config"), "{error}");
        }
    }
}
