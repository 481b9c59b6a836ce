//! `kharness new`: writes a minimal kernel whose `cargo test` passes.
//!
//! The kernel gets its own copy of our crates, so it builds wherever the agent came from.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use include_dir::{Dir, DirEntry};

use crate::error::{Error, Result, exit};
use crate::os;
use crate::{shell, uefi};

const TARGET: &str = "x86_64-unknown-none";

/// Names that cargo refuses for a program, or that the kernel's dependencies have.
const TAKEN: [&str; 12] = [
    "alloc",
    "build",
    "core",
    "deps",
    "examples",
    "incremental",
    "kharness",
    "kharness_boot",
    "kharness_macros",
    "kharness_protocol",
    "linked_list_allocator",
    "test",
];

/// Writes a minimal kernel whose `cargo test` passes
#[derive(clap::Args)]
pub struct Args {
    /// The folder, which must be new or empty
    dir: PathBuf,
}

pub fn run(Args { dir }: Args, template: &Dir) -> Result<u8> {
    let unwritable = |error: io::Error| {
        let cause = format!("cannot write to {}: {error}", dir.display());
        Error::usage(cause, "name a folder that you may write to")
    };
    fs::create_dir_all(&dir).map_err(unwritable)?;
    let mut entries = fs::read_dir(&dir).map_err(unwritable)?.flatten();
    if entries.any(|entry| entry.file_name() != ".git") {
        return Err(Error::usage(
            format!("{} is not empty", dir.display()),
            "name a new folder; `cargo kharness init` adds kharness to a kernel that exists",
        ));
    }
    let name = package_name(&dir.canonicalize().map_err(unwritable)?);
    let agent = toml::Value::from(agent()).to_string();
    let fill_in = |text: &str| text.replace("@NAME@", &name).replace("@AGENT@", &agent);
    write(template, &dir, &fill_in).map_err(unwritable)?;

    let mut lines = vec![format!("Created the kernel `{name}`. To run its tests:")];
    let target_is_missing = uefi::toolchain_with(TARGET).is_err();
    lines.extend(target_is_missing.then(|| format!("    rustup target add {TARGET}")));
    let enter = shell::join(["cd", &dir.to_string_lossy()]);
    lines.push(format!("    {enter} && cargo test"));
    super::print_lines(lines)?;
    Ok(exit::PASSED)
}

/// The folder's name, as near as cargo allows.
fn package_name(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    let is_taken = TAKEN.contains(&&*name.replace('-', "_"));
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_taken {
        name
    } else {
        format!("kernel-{name}").trim_end_matches('-').into()
    }
}

/// How cargo finds this agent: by name if `PATH` has one, which suits a project that is shared.
fn agent() -> String {
    let path = env::var_os("PATH").unwrap_or_default();
    let own = env::current_exe().ok().filter(|own| {
        let mut candidates = env::split_paths(&path).map(|folder| folder.join("kharness"));
        let found = candidates.find(|program| program.is_absolute() && program.is_file());
        !found.is_some_and(|program| os::same_file(&program, own))
    });
    own.map_or_else(|| "kharness".into(), |own| own.to_string_lossy().into())
}

/// Copies a folder of the template. Files that would mean something to cargo or git
/// where the template lies end in `.in`.
pub(super) fn write(folder: &Dir, to: &Path, fill_in: &dyn Fn(&str) -> String) -> io::Result<()> {
    fs::create_dir_all(to)?;
    folder.entries().iter().try_for_each(|entry| {
        let path = to.join(entry.path().file_name().unwrap_or_default());
        match entry {
            DirEntry::Dir(inner) => write(inner, &path, fill_in),
            DirEntry::File(file) if path.extension().is_some_and(|end| end == "in") => {
                let text = String::from_utf8_lossy(file.contents());
                fs::write(path.with_extension(""), fill_in(&text))
            }
            DirEntry::File(file) => fs::write(path, file.contents()),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_name_that_cargo_takes() {
        for (folder, name) in [
            ("/a/my_os", "my_os"),
            ("/a/My \"OS\".2", "My-OS-2"),
            ("/a/9p", "kernel-9p"),
            ("/a/kharness-boot", "kernel-kharness-boot"),
            ("/a/核", "kernel"),
        ] {
            assert_eq!(package_name(Path::new(folder)), name);
        }
    }
}
