//! What race searches cost. The tests are `kernel-example/bench/src/bin/schedules.rs`, and the
//! gallery's.

use anyhow::Result;

use super::{RATIOS, Workload};
use crate::ours::Image;
use crate::side::Side;
use crate::suite::Counts;

const SEARCHES: Image = Image::Written("schedules");
/// As in the image.
const SCHEDULES: f64 = 100_000.0;

const PLANTED: [&str; 10] = [
    "check_then_act",
    "early_publish",
    "interrupts_off",
    "lock_order",
    "lost_update",
    "lost_wakeup",
    "reference_count",
    "torn_read",
    "unlocked_increment",
    "use_after_free",
];

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "race/schedules",
        title: "Schedules of a small race",
        goal: "50,000 a second, in no more memory than a few take",
        sides: || {
            let tests = ["many_schedules", "few_schedules"];
            tests
                .map(|test| SEARCHES.one_test(test))
                .into_iter()
                .collect()
        },
        conclude: |sides| {
            let rate = SCHEDULES / (sides[0].median - sides[1].median);
            format!("{rate:.0} schedules a second")
        },
        ..RATIOS
    },
    Workload {
        name: "race/gallery",
        title: "Finding each race of the gallery, boot and report included",
        goal: "each in under a second",
        sides: || PLANTED.into_iter().map(finds).collect(),
        conclude: |sides| {
            let slowest = sides.iter().map(|side| side.median).fold(0.0, f64::max);
            format!("the slowest in {:.0} ms", slowest * 1e3)
        },
        ..RATIOS
    },
];

fn finds(race: &'static str) -> Result<Side> {
    let (passed, failed) = (0, 1);
    let side = Image::Gallery.side(&[race, "--category", "planted"], Counts { passed, failed });
    Ok(side?.labelled(race))
}
