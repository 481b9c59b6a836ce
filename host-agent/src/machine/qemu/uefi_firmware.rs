//! Finds the distribution's UEFI firmware, by the descriptions that it installs for QEMU.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use serde_json::Value;

use super::command_line::escaped;
use crate::config::Arch;
use crate::error::{Error, Result};

const DESCRIPTIONS: [&str; 3] = [
    "/etc/qemu/firmware",
    "/usr/share/qemu/firmware",
    "/usr/local/share/qemu/firmware",
];

/// QEMU's arguments for the `chosen` firmware, or else the distribution's. No file is written to,
/// and a snapshot holds all the state.
pub fn uefi_firmware(arch: Arch, chosen: Option<&Path>) -> Result<Vec<OsString>> {
    if let Some(path) = chosen {
        fs::File::open(path).map_err(|error| {
            Error::usage(
                format!("cannot read the firmware {}: {error}", path.display()),
                "correct `firmware` in kharness.toml, or remove it to use the distribution's",
            )
        })?;
        // `-bios` refuses an OVMF_CODE file, and the flash of other machines wants a padded one.
        return Ok(match arch {
            Arch::X86_64 | Arch::I386 => read_only_flash(&path.to_string_lossy(), "raw").into(),
            _ => vec!["-bios".into(), path.into()],
        });
    }
    let arch = arch.name();
    let folders = DESCRIPTIONS.iter().flat_map(fs::read_dir);
    let mut descriptions: Vec<_> = folders.flatten().flatten().map(|f| f.path()).collect();
    descriptions.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    let mut fitting = descriptions.iter().filter_map(|path| flash(path, arch));
    fitting.next().ok_or_else(|| {
        Error::cannot_run(
            format!("no UEFI firmware for {arch} is installed"),
            "install OVMF (`ovmf` on Debian and Ubuntu, `edk2-ovmf` on Fedora and Arch), \
             or set `firmware` in kharness.toml",
        )
    })
}

/// The arguments for the firmware that `description` tells of, if it boots any loader on `arch`.
fn flash(description: &Path, arch: &str) -> Option<Vec<OsString>> {
    let json: Value = serde_json::from_slice(&fs::read(description).ok()?).ok()?;
    let lists = |list: &str, word: &str| {
        json[list]
            .as_array()
            .is_some_and(|l| l.contains(&word.into()))
    };
    let targets = json["targets"].as_array()?;
    let fits = lists("interface-types", "uefi")
        && targets.iter().any(|target| target["architecture"] == arch)
        && !lists("features", "requires-smm")
        && !lists("features", "enrolled-keys");
    let drive = |part: &str| {
        let part = &json["mapping"][part];
        let (file, format) = (part["filename"].as_str()?, part["format"].as_str()?);
        Path::new(file)
            .exists()
            .then(|| read_only_flash(file, format))
    };
    fits.then_some([drive("executable")?, drive("nvram-template")?].concat())
}

/// Firmware that cannot write its variables keeps them in RAM.
fn read_only_flash(file: &str, format: &str) -> [OsString; 2] {
    let file = escaped(file);
    let options = format!("if=pflash,readonly=on,format={format},file={file}");
    ["-drive".into(), options.into()]
}
