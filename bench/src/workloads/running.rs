//! From a built image to its verdict.

use std::env;
use std::process::Command;

use anyhow::Result;

use super::{RATIOS, Workload};
use crate::side::Side;
use crate::suite::{self, Suite};
use crate::{floor, kunit, large, ours, paths, side};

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
        name: "run/cargo-kharness",
        title: "The example's tests through cargo, with nothing changed",
        goal: "under 30 ms more than cargo test",
        sides: || {
            Ok(vec![
                through_cargo("cargo kharness test")?,
                through_cargo("cargo test")?,
            ])
        },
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

/// Times `line` in the example's folder, after one run that builds.
fn through_cargo(line: &'static str) -> Result<Side> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [paths::project("target/release")].into_iter();
    let mut cargo = Command::new("cargo");
    cargo.env(
        "PATH",
        env::join_paths(folders.chain(env::split_paths(&path)))?,
    );
    cargo.args(line.split(' ').skip(1));
    ours::without_settings(cargo.current_dir(paths::project("kernel-example")));
    side::succeed(&mut cargo)?;
    Ok(Side::exiting(line, cargo, 0))
}

pub(super) fn beside_kunit(suite: Suite) -> Result<Vec<Side>> {
    Ok(vec![ours::side(suite, &[])?, kunit::side(suite)?])
}
