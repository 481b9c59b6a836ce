//! Times a workload's sides in turn, and lays out the figures.

use anyhow::Result;

use crate::memory::Peaks;
use crate::workloads::Workload;

/// What one side took. Times are in seconds.
pub struct Figures {
    pub label: &'static str,
    pub median: f64,
    least: f64,
    most: f64,
    peaks: Peaks,
}

/// The first round warms caches and measures memory. The others are timed.
pub fn measure(workload: &Workload, runs: u32) -> Result<Vec<Figures>> {
    let mut sides = (workload.sides)()?;
    let mut samples = vec![(Peaks::default(), Vec::new()); sides.len()];
    for (side, (peaks, _)) in sides.iter_mut().zip(&mut samples) {
        side.run(Some(peaks))?;
    }
    for _ in 0..runs.min(workload.most_runs) {
        for (side, (_, times)) in sides.iter_mut().zip(&mut samples) {
            times.push(side.run(None)?.as_secs_f64());
        }
    }
    let figures = sides.iter().zip(samples).map(|(side, (peaks, mut times))| {
        times.sort_by(f64::total_cmp);
        let last = times.len() - 1;
        Figures {
            label: side.label,
            median: f64::midpoint(times[last / 2], times[last.div_ceil(2)]),
            least: times[0],
            most: times[last],
            peaks,
        }
    });
    Ok(figures.collect())
}

/// A line for each side, then the workload's conclusion.
pub fn table(workload: &Workload, figures: &[Figures]) -> String {
    let mut table = String::new();
    for side in figures {
        let [median, least, most] = [side.median, side.least, side.most].map(|time| time * 1e3);
        let spread = format!("({least:.1} to {most:.1})");
        let mut line = format!("    {:<16}{median:>9.1} ms {spread:<22}", side.label);
        for (name, peak) in [("agent", side.peaks.agent), ("QEMU", side.peaks.qemu)] {
            if peak > 0 {
                line += &format!(" {name} {:.1} MiB", peak as f64 / 1024.0);
            }
        }
        table.extend([line.trim_end(), "\n"]);
    }
    let conclusion = (workload.conclude)(figures);
    if !conclusion.is_empty() {
        table += &format!("    => {conclusion}\n");
    }
    table
}

/// How the first side compares with each other one.
pub fn ratios(figures: &[Figures]) -> String {
    let ratio = |other: &Figures| match other.median / figures[0].median {
        ratio if ratio >= 1.0 => format!("{ratio:.2} times as fast as {}", other.label),
        ratio => format!("{:.2} times the time of {}", ratio.recip(), other.label),
    };
    Vec::from_iter(figures[1..].iter().map(ratio)).join("; ")
}
