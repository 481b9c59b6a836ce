//! What sweeps and leak tracking cost. The tests are `kernel-example/bench/src/bin/heap.rs`.

use super::{RATIOS, Workload};
use crate::ours::Image;

const HEAP: Image = Image::Written("heap");
/// As in the image.
const ROUNDS: f64 = 50_000.0;
const PAIRS: f64 = 500_000.0;

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "heap/sweep",
        title: "Sweeps over ten allocations",
        goal: "20,000 rounds a second",
        sides: || Ok(vec![HEAP.one_test("sweeps")?, HEAP.one_test("only_boots")?]),
        conclude: |sides| {
            format!(
                "{:.0} rounds a second",
                ROUNDS / (sides[0].median - sides[1].median)
            )
        },
        ..RATIOS
    },
    Workload {
        name: "heap/infallible",
        title: "A sweep past 100 allocations that cannot fail",
        goal: "under a second",
        sides: || Ok(vec![HEAP.one_test("past_infallible_allocations")?]),
        conclude: |sides| format!("{:.2} s", sides[0].median),
        ..RATIOS
    },
    Workload {
        name: "heap/tracking",
        title: "An allocation and its free",
        goal: "tracked at most 4 times untracked",
        sides: || {
            ["with_tracking", "untracked", "only_boots"]
                .map(|test| HEAP.one_test(test))
                .into_iter()
                .collect()
        },
        conclude: |sides| {
            let [tracked, bare] = [0, 1].map(|i| (sides[i].median - sides[2].median) / PAIRS * 1e9);
            format!(
                "{tracked:.0} ns against {bare:.0} ns: {:.2} times",
                tracked / bare
            )
        },
        ..RATIOS
    },
];
