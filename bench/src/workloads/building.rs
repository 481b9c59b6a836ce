//! Workloads that include the compiler, or finding that it has nothing to do.

use std::process::Command;

use super::{RATIOS, Workload};
use crate::side::Side;
use crate::suite::{self, Suite};
use crate::{kunit, ours, paths};

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "build/edit",
        title: "One edited test to its verdict",
        goal: "5 times as fast as KUnit",
        sides: || {
            Ok(vec![
                ours::edit_side(suite::EDITED)?,
                kunit::edit_side(suite::EDITED)?,
            ])
        },
        most_runs: 5,
        ..RATIOS
    },
    Workload {
        name: "build/unchanged",
        title: "The example's tests with nothing changed",
        goal: "each under 300 ms",
        sides: || {
            let mut make = Command::new("make");
            make.arg("test-mm");
            let script = Command::new(paths::project("scripts/test.sh"));
            let mut cargo = Command::new("cargo");
            cargo.arg("test");
            ours::without_settings(cargo.current_dir(paths::project("kernel-example")));
            crate::side::succeed(&mut cargo)?;
            Ok(vec![
                Side::exiting("cargo test", cargo, 0),
                in_checkout("make test-mm", make),
                in_checkout("scripts/test.sh", script),
            ])
        },
        conclude: |_| String::new(),
        ..RATIOS
    },
    Workload {
        name: "scale/compile",
        title: "Compiling tests",
        goal: "10,000 in at most 10 times the time of 1,000",
        sides: || {
            Ok(vec![
                ours::compile_side("10,000 tests", Suite::passing("compile10k", 10_000))?,
                ours::compile_side("1,000 tests", Suite::passing("compile1k", 1_000))?,
            ])
        },
        most_runs: 1,
        ..RATIOS
    },
];

fn in_checkout(label: &'static str, mut command: Command) -> Side {
    ours::without_settings(command.current_dir(paths::project(".")));
    Side::exiting(label, command, 0)
}
