//! From a built image to its verdict.

use anyhow::Result;

use super::{RATIOS, Workload};
use crate::side::Side;
use crate::suite::{self, Suite};
use crate::{floor, kunit, large, ours};

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "run/1",
        title: "1 test",
        goal: "5 times as fast as KUnit, within 1.3 times the floor, agent under 20 MiB",
        sides: || {
            Ok(vec![
                ours::side(suite::ONE, &[])?,
                kunit::side(suite::ONE)?,
                floor::side()?,
            ])
        },
        ..RATIOS
    },
    Workload {
        name: "run/1k",
        title: "1,000 tests",
        goal: "5 times as fast as KUnit",
        sides: || beside_kunit(suite::THOUSAND),
        ..RATIOS
    },
    Workload {
        name: "run/10k",
        title: "10,000 tests",
        goal: "5 times as fast as KUnit",
        sides: || beside_kunit(suite::TEN_THOUSAND),
        ..RATIOS
    },
    Workload {
        name: "run/failures",
        title: "100 failing tests",
        goal: "5 times as fast as KUnit",
        sides: || beside_kunit(suite::FAILURES),
        ..RATIOS
    },
    Workload {
        name: "scale/100k",
        title: "100,000 tests",
        goal: "at most 10 times the time of 10,000",
        sides: || {
            let large = large::side(Suite::passing("k100", 100_000))?;
            let small = ours::side(suite::TEN_THOUSAND, &[])?;
            Ok(vec![
                large.labelled("100,000 tests"),
                small.labelled("10,000 tests"),
            ])
        },
        most_runs: 3,
        ..RATIOS
    },
];

pub(super) fn beside_kunit(suite: Suite) -> Result<Vec<Side>> {
    Ok(vec![ours::side(suite, &[])?, kunit::side(suite)?])
}
