//! `cargo run`: boots a kernel that has no tests, with its serial line on the terminal.

use crate::cli::run;
use crate::error::{Result, exit};
use crate::image::Bootable;
use crate::machine::qemu::BootFiles;
use crate::os;
use crate::run::Purpose;

/// What QEMU exits with after a kernel has written 0x10, for success, to `isa-debug-exit`.
const DEBUG_EXIT_SUCCESS: i32 = 33;

/// Runs QEMU until the kernel or the user ends it, and passes its exit code on.
pub fn boot(args: &run::Args) -> Result<u8> {
    let plan = args.plan()?;
    let files = Bootable::prepare(&plan.image, &plan.settings, &os::Cancel::default())?;
    let notices = &mut run::print_notice;
    let machines = crate::run::machines(&plan, &files, None, Purpose::Interactive, notices)?;
    let launch = (machines.launch()).expect("an interactive boot takes no device");
    let copies = BootFiles::prepare(launch, &[])?;
    let mut qemu = launch.standalone(&copies.paths(), true).command();
    // QEMU stays in the terminal's process group, takes Ctrl-C itself and restores the terminal.
    os::catch_interrupts();
    let status = os::die_with_this_thread(&mut qemu).status();
    Ok(match status.map_err(|e| launch.start_error(&e))?.code() {
        Some(DEBUG_EXIT_SUCCESS) => exit::PASSED,
        Some(code) => code as u8,
        None => exit::FAILED,
    })
}
