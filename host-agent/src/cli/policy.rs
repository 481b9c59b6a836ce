//! `kharness policy`: checks test code against the test code policy.

use std::path::PathBuf;

use crate::config::Settings;
use crate::error::{Result, exit};
use crate::image::source::MARKER;
use crate::policy::{self, BreachKind};

/// The arguments of `kharness policy`.
#[derive(clap::Args)]
pub struct Args {
    /// The kernel's source: Rust files, or folders to search
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The settings file, in place of the nearest kharness.toml
    #[arg(long, value_name = "FILE", env = "KHARNESS_CONFIG")]
    config: Option<PathBuf>,
}

/// Prints each breach, and gives the exit code.
pub fn run(args: Args) -> Result<u8> {
    let near = args.paths.first().map(PathBuf::as_path);
    let settings = Settings::load(args.config.as_deref(), near)?;
    let sources = policy::read_sources(&args.paths)?;
    let breaches = policy::breaches(&sources, &settings.policy);

    let mut lines: Vec<_> = breaches.iter().map(ToString::to_string).collect();
    if breaches
        .iter()
        .any(|b| matches!(b.kind, BreachKind::Call { .. }))
    {
        lines.push(format!(
            "help: where a call is safe, say why beside it: // {MARKER} REASON"
        ));
    }
    let tests: usize = sources.iter().map(|source| source.scan.tests).sum();
    let (breaches, files) = (breaches.len(), sources.len());
    lines.push(format!(
        "policy: files {files}, tests {tests}, findings {breaches}"
    ));
    super::print_lines(lines)?;
    Ok(if breaches == 0 {
        exit::PASSED
    } else {
        exit::FAILED
    })
}
