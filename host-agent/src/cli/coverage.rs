//! `kharness coverage`: makes the runs that the Kernel Test Coverage page compares, and writes it.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::coverage::Coverage;
use crate::coverage::page::{self, Census, Runs};
use crate::error::{Error, Result, exit};
use crate::image::Image;
use crate::os;
use crate::policy;

const PAGE: &str = "kernel-test-coverage.md";
const LCOV: &str = "lcov.info";

/// Writes the Kernel Test Coverage page: tests, checks and lines reached, by category and file
#[derive(clap::Args)]
pub struct Args {
    /// The kernel's test image
    image: PathBuf,
    /// The folder of the kernel's source
    source: PathBuf,
    /// The folder for the page and for lcov.info
    #[arg(long, value_name = "DIR", default_value = "target/coverage")]
    out: PathBuf,
    /// Further flags for each `kharness run`
    #[arg(last = true, value_name = "RUN_FLAG")]
    run_flags: Vec<OsString>,
}

/// Writes both files. The exit code is that of the run of all tests.
pub fn run(args: Args) -> Result<u8> {
    let unwritable = |error| {
        let cause = format!("cannot write into {}: {error}", args.out.display());
        Error::usage(cause, "give --out a folder that you may write to")
    };
    for stale in [PAGE, LCOV] {
        _ = fs::remove_file(args.out.join(stale));
    }
    let image = Image::open(&args.image)?;
    let kernel = image
        .kernel(None)?
        .ok_or_else(|| image.not_ours("its tests cannot be counted"))?;
    let root = args.source.canonicalize().unwrap_or(args.source.clone());
    let census = Census::take(
        &kernel.tests,
        &policy::read_sources(std::slice::from_ref(&root))?,
    );
    fs::create_dir_all(&args.out).map_err(unwritable)?;

    let (code, everything) = record(&args, &root, &[], true)?;
    if everything.lines() == 0 {
        return Err(Error::usage(
            format!("no code in the image comes from {}", root.display()),
            "name the folder that the image was built from",
        ));
    }
    let kernel_lines = |coverage: Coverage| coverage.only(|file| census.is_kernel(file));
    let part = |flags: &[String]| Ok(kernel_lines(record(&args, &root, flags, false)?.1));
    let skips = census.sweepers.iter().map(|name| format!("--skip={name}"));
    let categories = census.categories().into_iter();
    let runs = Runs {
        whole: kernel_lines(everything.clone()),
        without_sweeps: part(&Vec::from_iter(skips.chain(["--exact".into()])))?,
        categories: categories
            .map(|name| Ok((name.into(), part(&[format!("--category={name}")])?)))
            .collect::<Result<_>>()?,
    };
    let page = args.out.join(PAGE);
    fs::write(args.out.join(LCOV), everything.to_string()).map_err(unwritable)?;
    fs::write(&page, page::markdown(&census, &runs, &root)).map_err(unwritable)?;
    super::print_lines([
        page::headline(&census, &runs),
        format!("wrote {}", page.display()),
    ])?;
    Ok(code)
}

/// One run's exit code, and its coverage under `root`. Only the run of all tests is shown. Another
/// may have no test that runs, which is no error here.
fn record(args: &Args, root: &Path, flags: &[String], is_whole: bool) -> Result<(u8, Coverage)> {
    let failed = |why: &dyn std::fmt::Display| {
        Error::cannot_run(
            format!("cannot record coverage: {why}"),
            "make `kharness run --coverage FILE` work on this image first",
        )
    };
    let lcov = args.out.join(LCOV);
    let mut agent = Command::new(std::env::current_exe().map_err(|e| failed(&e))?);
    agent
        .arg("run")
        .arg(&args.image)
        .arg("--quiet")
        .arg("--coverage")
        .arg(&lcov);
    agent
        .args(flags)
        .args(&args.run_flags)
        .env_remove("KHARNESS_CATEGORY");
    let output = os::tie_to_this_thread(&mut agent)
        .output()
        .map_err(|e| failed(&e))?;
    if is_whole {
        _ = std::io::stdout().write_all(&output.stdout);
    }
    let code = output
        .status
        .code()
        .map_or(exit::CANNOT_RUN, |code| code as u8);
    let text = match fs::read_to_string(&lcov) {
        Ok(text) => text,
        Err(_) if code == exit::USAGE && !is_whole => String::new(),
        Err(_) => {
            return Err(failed(&format!(
                "\n{}",
                String::from_utf8_lossy(&output.stderr)
            )));
        }
    };
    _ = fs::remove_file(&lcov);
    Ok((
        code,
        Coverage::from_lcov(&text).only(|file| file.starts_with(root)),
    ))
}
