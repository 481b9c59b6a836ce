//! Builds the UEFI loader from the source that the agent carries, once for each version of it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Error, Result};
use crate::os::{self, Deadline};

/// The Rust target that the loader is built for.
pub const LOADER_TARGET: &str = "x86_64-unknown-uefi";

/// `loader-source` links to `boot/uefi`. The manifest goes by another name there, because
/// `cargo package` leaves out any folder that has a `Cargo.toml`.
const SOURCE: [(&str, &str); 7] = [
    ("Cargo.toml", include_str!("loader-source/manifest.toml")),
    ("Cargo.lock", include_str!("loader-source/lock.toml")),
    ("src/main.rs", include_str!("loader-source/src/main.rs")),
    ("src/enter.rs", include_str!("loader-source/src/enter.rs")),
    ("src/kernel.rs", include_str!("loader-source/src/kernel.rs")),
    ("src/memory.rs", include_str!("loader-source/src/memory.rs")),
    (
        "src/start_info.rs",
        include_str!("loader-source/src/start_info.rs"),
    ),
];

/// Variables with which the user's own build would reach into the loader's.
const BUILD_VARIABLES: [&str; 8] = [
    "RUSTFLAGS",
    "RUSTC_WORKSPACE_WRAPPER",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_MAKEFLAGS",
    "CARGO_BUILD_",
    "CARGO_PROFILE_",
    "CARGO_TARGET_",
    "CARGO_UNSTABLE_",
];

/// The loader, as an EFI program. The first call on a machine builds it, which takes seconds.
/// `KHARNESS_LOADER` names one that is built already, for a sandbox that has no Rust.
pub fn loader() -> Result<Vec<u8>> {
    if let Some(path) = std::env::var_os("KHARNESS_LOADER").filter(|path| !path.is_empty()) {
        return fs::read(&path).map_err(|error| {
            let cause = format!("cannot read the UEFI loader {}: {error}", path.display());
            Error::usage(cause, "correct KHARNESS_LOADER, or unset it")
        });
    }
    let mut version = DefaultHasher::new();
    SOURCE.hash(&mut version);
    let cache = os::cache_folder();
    let built = cache.join(format!("loader-{:016x}.efi", version.finish()));
    if let Ok(loader) = fs::read(&built) {
        return Ok(loader);
    }
    let cache_error = |error| {
        Error::cannot_run(
            format!(
                "cannot keep the UEFI loader in {}: {error}",
                cache.display()
            ),
            "set XDG_CACHE_HOME to a folder that you may write to",
        )
    };
    fs::create_dir_all(&cache).map_err(cache_error)?;
    // A second run waits here, and then finds the first one's work.
    let lock = File::create(cache.join("loader.lock")).map_err(cache_error)?;
    lock.lock().map_err(cache_error)?;
    if !built.exists() {
        let project = cache.join("loader-build");
        unpack(&project).map_err(cache_error)?;
        fs::rename(compile(&project)?, &built).map_err(cache_error)?;
        fs::remove_dir_all(&project).map_err(cache_error)?;
    }
    fs::read(&built).map_err(cache_error)
}

fn unpack(project: &Path) -> io::Result<()> {
    fs::create_dir_all(project.join("src"))?;
    let mut files = SOURCE.iter();
    files.try_for_each(|(name, text)| fs::write(project.join(name), text))
}

/// The toolchain of the current folder, which is where the user would add `target`, if it has it.
pub fn toolchain_with(target: &str) -> Result<PathBuf> {
    let mut rustc = Command::new("rustc");
    let found = os::output_of(rustc.args(["--print", "sysroot"]), Deadline::never());
    let found = found.map_err(|error| {
        let cause = format!("cannot build for {target}: {}", error.cause());
        Error::cannot_run(
            cause,
            "install Rust with rustup, and put ~/.cargo/bin in PATH",
        )
    })?;
    let sysroot = PathBuf::from(found.text().trim());
    if !sysroot.join("lib/rustlib").join(target).exists() {
        return Err(Error::cannot_run(
            format!("the Rust target {target} is not installed"),
            format!("run: rustup target add {target}"),
        ));
    }
    Ok(sysroot)
}

fn compile(project: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--locked", "--quiet"]);
    cargo.args(["--target", LOADER_TARGET, "--target-dir", "target"]);
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if BUILD_VARIABLES.iter().any(|start| text.starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    // Set and empty, it also overrules the flags in the user's cargo configuration.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
    cargo.env("RUSTUP_TOOLCHAIN", toolchain_with(LOADER_TARGET)?);
    let output = os::output_of(cargo.current_dir(project), Deadline::never())?;
    if output.code != 0 {
        return Err(Error::cannot_run(
            format!("cannot build the UEFI loader:\n{}", output.stderr_text()),
            "its first build must be able to download crates; --boot direct needs no loader",
        ));
    }
    Ok(project.join(format!(
        "target/{LOADER_TARGET}/release/kharness-loader.efi"
    )))
}
