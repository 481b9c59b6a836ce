//! The least that any run can take: QEMU starts, boots a kernel that only exits, and ends.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::paths;
use crate::side::{Side, succeed};

/// What QEMU exits with when the kernel writes 0x10 to its exit port.
const EXIT_CODE: i32 = 33;

/// A bare microvm with a serial console, which KUnit gets too.
pub fn qemu(machine: &str, kernel: &Path) -> Command {
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args([
        "-accel",
        "tcg",
        "-m",
        "64",
        "-M",
        machine,
        "-nodefaults",
        "-no-user-config",
    ]);
    qemu.args([
        "-display",
        "none",
        "-serial",
        "stdio",
        "-no-reboot",
        "-kernel",
    ])
    .arg(kernel);
    qemu
}

pub fn side() -> Result<Side> {
    let kernel = paths::project("target/floor.elf");
    let link = "-Wl,-Ttext-segment=0x100000,--build-id=none,-z,noexecstack";
    let mut compile = Command::new("cc");
    compile
        .args(["-nostdlib", "-static", link, "-o"])
        .arg(&kernel);
    succeed(compile.arg(paths::project("bench/floor/exit.S")))?;
    let mut boot = qemu("microvm,acpi=off", &kernel);
    boot.args(["-device", "isa-debug-exit,iobase=0xf4"]);
    Ok(Side::exiting("the floor", boot, EXIT_CODE))
}
