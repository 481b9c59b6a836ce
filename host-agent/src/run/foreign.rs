//! Runs another framework's image, and judges its console.

use super::{RunPlan, Updates};
use crate::error::Result;
use crate::machine::factory::MachineFactory;
use crate::native::scaled;
use crate::os::Cancel;
use crate::outcome::Update;
use crate::{bazel, console};

pub(super) fn run(
    plan: &RunPlan,
    machines: &MachineFactory,
    cancel: &Cancel,
    updates: Updates,
) -> Result<()> {
    if bazel::Selection::from_environment()?.narrows() {
        updates(Update::Unfiltered);
    }
    let boot = |cancel: &Cancel, updates: Updates| {
        let options = console_options(plan, machines, cancel);
        console::run(&mut *machines.machine()?, &options, updates)
    };
    let (retries, fail_fast) = (plan.options.retries, plan.options.fail_fast);
    super::retries::run(retries, fail_fast, cancel, boot, updates)
}

fn console_options(plan: &RunPlan, machines: &MachineFactory, cancel: &Cancel) -> console::Options {
    let (settings, mut options) = (&plan.settings, plan.console.clone());
    let (timeout, mut boot_timeout) = super::timeouts(plan, machines);
    // A console with only a summary line is silent until its end, so a given timeout covers it all.
    if settings.timeout.is_some() && settings.boot_timeout.is_none() {
        boot_timeout = timeout.saturating_add(boot_timeout / 4);
    }
    options.timeout = scaled(timeout, plan.timeout_scale());
    options.boot_timeout = scaled(boot_timeout, plan.timeout_scale());
    options.success_signature = (options.success_signature).or(settings.success_signature.clone());
    // Only a PC resets on a fault.
    let is_no_pc = machines.launch().is_some_and(|qemu| !qemu.arch.is_x86());
    options.allow_reset = plan.options.allow_reset || is_no_pc;
    options.cancel = cancel.clone();
    options
}
