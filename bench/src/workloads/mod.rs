//! What is measured. Each file is a group of workloads, and [`all`] lists the groups.

mod building;
mod consoles;
mod crashes;
mod error_paths;
mod races;
mod running;
mod targets;

use anyhow::Result;

use crate::measure::{self, Figures};
use crate::side::Side;

/// Sides that do the same job, ours first.
pub struct Workload {
    /// `group/case`, for filters.
    pub name: &'static str,
    pub title: &'static str,
    pub goal: &'static str,
    /// Builds what the sides need.
    pub sides: fn() -> Result<Vec<Side>>,
    /// Turns the sides' figures into the one that the goal is about.
    pub conclude: fn(&[Figures]) -> String,
    /// Limits `--runs`, for a slow workload.
    pub most_runs: u32,
}

/// The rest of a workload that concludes with the ratios between its sides.
const RATIOS: Workload = Workload {
    name: "",
    title: "",
    goal: "",
    sides: || Ok(Vec::new()),
    conclude: measure::ratios,
    most_runs: u32::MAX,
};

pub fn all() -> Vec<&'static Workload> {
    let groups = [
        running::WORKLOADS,
        crashes::WORKLOADS,
        error_paths::WORKLOADS,
        races::WORKLOADS,
        building::WORKLOADS,
        consoles::WORKLOADS,
        targets::WORKLOADS,
    ];
    groups.into_iter().flatten().collect()
}
