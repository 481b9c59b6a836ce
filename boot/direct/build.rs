//! Puts `kharness-boot.ld` on the linker's search path of each kernel that uses this crate.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    let out = env::var("OUT_DIR").map_err(io::Error::other)?;
    let script = include_str!("kharness-boot.ld");
    fs::write(Path::new(&out).join("kharness-boot.ld"), script)?;
    println!("cargo::rustc-link-search={out}");
    println!("cargo::rerun-if-changed=kharness-boot.ld");
    Ok(())
}
