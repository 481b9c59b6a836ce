//! `cargo run`: boots a kernel that has no tests, with its serial line on the terminal.

use std::process::Command;

use crate::cli::run;
use crate::error::{Result, exit};
use crate::image::Bootable;
use crate::machine::factory::MachineFactory;
use crate::machine::qemu::Medium;
use crate::os;
use crate::run::Purpose;

/// What QEMU exits with after a kernel has written 0x10, for success, to `isa-debug-exit`.
const DEBUG_EXIT_SUCCESS: i32 = 33;

/// Runs QEMU until the kernel or the user ends it, and passes its exit code on.
pub fn boot(args: &run::Args) -> Result<u8> {
    let plan = args.plan()?;
    let files = Bootable::prepare(&plan.image, &plan.settings)?;
    let notices = &mut run::print_notice;
    let machines = crate::run::machines(&plan, &files, None, Purpose::Interactive, notices)?;
    let MachineFactory::Qemu(mut launch) = machines else {
        unreachable!("an interactive boot takes no device");
    };
    launch.is_interactive = true;
    let medium = Medium::prepare(&launch, &[])?;
    let mut qemu = Command::new(&launch.program);
    qemu.arg("-no-reboot");
    qemu.args(launch.arguments(&medium.paths()));
    // QEMU stays in the terminal's process group, takes Ctrl-C itself and restores the terminal.
    os::catch_interrupts();
    let status = os::die_with_this_thread(&mut qemu).status();
    Ok(match status.map_err(|e| launch.missing(&e))?.code() {
        Some(DEBUG_EXIT_SUCCESS) => exit::PASSED,
        Some(code) => code as u8,
        None => exit::FAILED,
    })
}
