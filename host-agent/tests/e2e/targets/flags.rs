//! A flag that the chosen kind of target cannot use is refused.

use crate::support::{Run, kharness};

/// Listing a target's capabilities starts nothing.
fn capabilities(flags: &str, variables: &[(&str, &str)]) -> Run {
    let mut agent = kharness();
    agent.envs(variables.iter().copied()).arg("target");
    Run::of(agent.args(flags.split(' ')).arg("capabilities"))
}

#[test]
fn a_flag_of_another_kind_of_target_is_refused() {
    for (target, flag, value) in [
        ("--docker-image", "--ssh-port", "22"),
        ("--docker-image", "--reset-command", "true"),
        ("--linux-kernel", "--ssh-config", "x"),
        ("--linux-kernel", "--qemu", "x"),
        ("--ssh-host", "--docker-arg", "x"),
        ("--kernel-image", "--linux-append", "x"),
    ] {
        capabilities(&format!("{target} x {flag} {value}"), &[])
            .exits(2)
            .says(&format!("{flag} cannot work"));
    }
}

#[test]
fn settings_that_serve_several_targets_are_accepted() {
    capabilities("--linux-kernel x --ssh-port 22", &[]).exits(0);
    capabilities("--docker-image x", &[("KHARNESS_SSH_PORT", "22")]).exits(0);
    let both = "--target docker --docker-image x --ssh-host y --ssh-port 22";
    capabilities(both, &[]).exits(0);
}
