//! `make bench`: times kharness beside tuned KUnit and the floor, interleaved, under TCG.
//!
//! A workload is a few [`side::Side`]s that do the same job. To add one, see [`workloads`].

mod chart;
mod floor;
mod kunit;
mod large;
mod measure;
mod memory;
mod ours;
mod paths;
mod side;
mod suite;
mod workloads;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Times kharness beside tuned KUnit and a kernel that only exits
#[derive(Parser)]
struct Args {
    /// Runs only the workloads whose name holds one of these, or equals it
    filters: Vec<String>,
    /// Leaves out the workloads whose name holds this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// How often each side is timed
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Draws the workloads that have a KUnit side into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Names the workloads, and runs none
    #[arg(long)]
    list: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut chosen = workloads::all();
    let names: Vec<_> = chosen.iter().map(|workload| workload.name).collect();
    // A whole name picks that workload alone, though it may start another's.
    let picks = |filter: &String, name: &str| match names.contains(&filter.as_str()) {
        true => name == filter,
        false => name.contains(filter),
    };
    chosen.retain(|workload| {
        let any = |filters: &[String]| filters.iter().any(|f| picks(f, workload.name));
        (args.filters.is_empty() || any(&args.filters)) && !any(&args.skip)
    });
    ensure!(
        !chosen.is_empty(),
        "no workload matches; there are {}",
        names.join(", ")
    );

    let (mut results, mut broken) = (Vec::new(), Vec::new());
    for workload in &chosen {
        println!(
            "{}: {} (goal: {})",
            workload.name, workload.title, workload.goal
        );
        if args.list {
            continue;
        }
        match measure::measure(workload, args.runs) {
            Ok(figures) => {
                println!("{}", measure::table(workload, &figures));
                results.push((workload.title, figures));
            }
            Err(error) => {
                println!("    BROKEN: {error:#}\n");
                broken.push(workload.name);
            }
        }
    }
    ensure!(broken.is_empty(), "no figures for {}", broken.join(", "));
    if let Some(path) = args.chart {
        let written = std::fs::write(&path, chart::draw(&results)?);
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
