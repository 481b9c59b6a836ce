//! One run of one image: a [`RunPlan`] goes in, and a stream of [`Update`]s comes out.
//!
//! A *native* image holds a kharness kernel, whose tests we list and steer. A *foreign* image holds
//! another framework, whose console we only read. Nothing here prints or writes a report.

mod coverage;
mod foreign;
mod history;
mod native;
mod plan;
mod qemu_command;
mod retries;
mod select;
mod unusable_settings;

use std::time::Duration;

use kharness_protocol::boot_conf;

use crate::config::Boot;
use crate::coverage::Coverage;
use crate::error::Result;
use crate::image::{Bootable, Kernel, cargo, linker_script};
use crate::machine::factory::MachineFactory;
use crate::os::Cancel;
use crate::outcome::Update;
pub use plan::{RunOptions, RunPlan};
pub use qemu_command::qemu_command;
pub use select::Selection;
pub use unusable_settings::Purpose;

const TEST_TIMEOUT: Duration = Duration::from_secs(10);
const DIRECT_BOOT_TIMEOUT: Duration = Duration::from_secs(20);
const FIRMWARE_BOOT_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a run sends its updates.
pub type Updates<'a> = &'a mut dyn FnMut(Update);

/// Boots the image and runs its tests. Gives the lines that ran, if the plan records them.
pub fn run(plan: &RunPlan, cancel: &Cancel, updates: Updates) -> Result<Option<Coverage>> {
    let files = Bootable::prepare(&plan.image, &plan.settings, cancel)?;
    let kernel = files.kernel()?;
    let kernel = kernel.as_ref();
    let mut machines = machines(plan, &files, kernel, Purpose::Test, updates)?;
    let mut run_on = |machines: &MachineFactory| match kernel {
        // Tests that the linker dropped are the likelier cause of a selection that finds none.
        Some(kernel) => native::run(plan, kernel, machines, cancel, updates)
            .or_else(|error| cargo::check_for_lost_tests(plan.elf_path(), kernel).and(Err(error)))
            .map_err(|error| linker_script::explain(error, &kernel.elf)),
        None => foreign::run(plan, machines, cancel, updates),
    };
    match plan.records_coverage {
        true => coverage::record(plan, &files, kernel, &mut machines, run_on).map(Some),
        false => run_on(&machines).map(|()| None),
    }
}

/// Decides where the image boots, and refuses the settings that cannot work there.
pub fn machines<'a>(
    plan: &RunPlan,
    files: &'a Bootable,
    kernel: Option<&'a Kernel<'a>>,
    purpose: Purpose,
    updates: Updates,
) -> Result<MachineFactory<'a>> {
    // A native kernel takes its tests from the request, and reads this key only without the agent.
    let suite = match &plan.selection.categories()[..] {
        [only] => only.clone(),
        _ => String::new(),
    };
    let mut keys = vec![(boot_conf::SUITE, suite)];
    keys.extend(plan.quiet.then(|| (boot_conf::QUIET, "1".into())));
    let mut device = Some(plan.device.or(&plan.settings)?);
    if purpose == Purpose::Interactive {
        (device, keys) = (None, Vec::new());
    }
    let machines =
        MachineFactory::new(&files.image, kernel, &plan.settings, device.as_ref(), keys)?;
    unusable_settings::refuse(plan, files, kernel.is_some(), &machines, purpose, updates)?;
    Ok(machines)
}

/// The time for each test and the time to boot, before they are scaled.
fn timeouts(plan: &RunPlan, machines: &MachineFactory) -> (Duration, Duration) {
    let usual_boot = match machines.launch() {
        Some(launch) if launch.boot == Boot::Direct => DIRECT_BOOT_TIMEOUT,
        _ => FIRMWARE_BOOT_TIMEOUT,
    };
    (
        plan.settings.timeout.unwrap_or(TEST_TIMEOUT),
        plan.settings.boot_timeout.unwrap_or(usual_boot),
    )
}
