//! What a crash costs.

use anyhow::Result;

use super::{RATIOS, Workload, running};
use crate::measure::Figures;
use crate::ours;
use crate::side::Side;
use crate::suite::{self, Suite, Test};

const CRASHES: usize = 100;

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "crash/20",
        title: "20 crashes among 40 tests",
        goal: "2 times as fast as KUnit",
        sides: || running::beside_kunit(suite::CRASHES),
        ..RATIOS
    },
    Workload {
        name: "crash/direct",
        title: "A fresh kernel after a crash",
        goal: "at most 5 ms",
        sides: || with_and_without_crashes("direct"),
        conclude: cost_of_one,
        ..RATIOS
    },
    Workload {
        name: "crash/uefi",
        title: "A fresh kernel after a crash, under UEFI",
        goal: "far less than a firmware boot",
        sides: || with_and_without_crashes("uefi"),
        conclude: cost_of_one,
        most_runs: 3,
    },
];

/// In one VM, so that the crashes come one after another.
fn with_and_without_crashes(boot: &str) -> Result<Vec<Side>> {
    let arguments = ["--boot", boot, "--jobs", "1"];
    let crashing = Suite {
        name: "crash100",
        size: CRASHES,
        test: Test::Crashes,
    };
    Ok(vec![
        ours::side(crashing, &arguments)?.labelled("100 crashes"),
        ours::side(Suite::passing("pass100", CRASHES), &arguments)?.labelled("100 passes"),
    ])
}

fn cost_of_one(sides: &[Figures]) -> String {
    let each = (sides[0].median - sides[1].median) / CRASHES as f64;
    format!("{:.2} ms for each crash, its report included", each * 1e3)
}
