//! Records which lines of the kernel a run reaches.

use object::Object;

use super::RunPlan;
use crate::coverage::{Coverage, Recorder};
use crate::error::{Error, Result};
use crate::image::{Bootable, Format, Kernel};
use crate::machine::factory::MachineFactory;
use crate::os;

/// How much longer a test may take while each instruction is a block of its own.
pub(super) const SLOWDOWN: f64 = 10.0;

/// Calls `run`, which must leave no machine running, and gives what its machines ran.
pub(super) fn record(
    plan: &RunPlan,
    files: &Bootable,
    kernel: Option<&Kernel>,
    machines: &mut MachineFactory,
    run: impl FnOnce(&MachineFactory) -> Result<()>,
) -> Result<Coverage> {
    let launch = match machines {
        MachineFactory::Qemu(launch) if launch.allows_tcg() => launch,
        _ => {
            let cause = "coverage comes from QEMU's translator, which this run does not use";
            return Err(Error::usage(cause, "run in QEMU, and give --accel tcg"));
        }
    };
    let (file, path) = (files.symbols(), plan.elf_path().display());
    let is_foreign_elf = kernel.is_none() && file.format == Format::Elf;
    let foreign = is_foreign_elf.then(|| file.elf()).transpose()?;
    let elf = kernel.map(|kernel| &kernel.elf).or(foreign.as_ref());
    let Some(elf) = elf.filter(|elf| elf.file.has_debug_symbols()) else {
        return Err(Error::usage(
            format!("{path} has no debug information, which coverage needs"),
            "set debug = \"line-tables-only\" in the kernel's profile; for a disk, give --elf",
        ));
    };

    let unrecorded = |error| {
        let cause = format!("cannot read QEMU's log: {error}");
        Error::cannot_run(cause, "try without --coverage")
    };
    let recorder = Recorder::start().map_err(unrecorded)?;
    let version = os::version_of(launch.machine.program.as_ref(), "--version");
    let (option, arguments) = recorder.qemu_arguments(&version.unwrap_or_default());
    launch.tune_tcg(option, arguments);
    run(machines)?;
    let executed = recorder.finish().map_err(unrecorded)?;

    let slides = (machines.launch().map(|launch| launch.slides())).unwrap_or_default();
    let coverage = Coverage::of(elf, &executed, &slides);
    // A shard may have no test, and then boots nothing.
    let has_booted = kernel.is_none() || !slides.is_empty();
    if has_booted && coverage.reached() == 0 {
        return Err(Error::usage(
            format!("QEMU listed no instruction of {path}"),
            "leave -d and -D out of QEMU's arguments, and give --elf the kernel that boots",
        ));
    }
    Ok(coverage)
}
