//! Refuses the settings that cannot work in a run.

use super::{RunPlan, Updates};
use crate::config::heading;
use crate::error::{Error, Result};
use crate::image::Bootable;
use crate::machine::factory::MachineFactory;

/// Why an image is prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To run its tests.
    Test,
    /// To print a QEMU command.
    PrintQemu,
    /// To boot it on the user's terminal, for `cargo run`.
    Interactive,
}

pub(super) fn refuse(
    plan: &RunPlan,
    files: &Bootable,
    is_native: bool,
    machines: &MachineFactory,
    purpose: Purpose,
    _: Updates,
) -> Result<()> {
    let categories = plan.selection.categories().len();
    for given in &plan.given {
        let (needs_qemu, needs_harness) = match (&*given.id, &*given.heading) {
            _ if given.source == crate::config::Source::Key => continue,
            ("category", _) => (!is_native && categories > 0, categories > 1),
            ("gdb", _) => (true, true),
            ("jobs" | "exact", _) => continue,
            ("print_qemu" | "coverage" | "boot" | "boot_conf" | "qemu_args", _) => (true, false),
            (_, heading) => (
                false,
                [heading::SELECTION, heading::NATIVE].contains(&heading),
            ),
        };
        let flag = &given.flag;
        if needs_qemu && machines.launch().is_none() {
            return Err(Error::usage(
                format!("{flag} cannot work on a serial port or a machine command"),
                "leave it out, or run in QEMU",
            ));
        } else if needs_harness && !is_native && purpose == Purpose::Test {
            return Err(files.image.not_ours(&format!("{flag} cannot work")));
        }
    }
    Ok(())
}
