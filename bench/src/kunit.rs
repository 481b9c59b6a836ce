//! Linux's KUnit, tuned as far as it goes under TCG: the peer that speed is measured against.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};

use crate::side::{Side, succeed};
use crate::suite::{self, Counts, Suite};
use crate::{floor, paths};

pub const LABEL: &str = "KUnit";
const ARCHIVE: &str = "/usr/src/linux-source-6.12.tar.xz";
const TREE: &str = "kunit-peer/linux-source-6.12";
const OUTPUT: &str = "kunit-peer/out";
const HEADERS: &str = "#include <kunit/test.h>\n#include <linux/slab.h>\n";

/// One kernel holds these, and a run picks one by its name.
const SUITES: [Suite; 5] = [
    suite::ONE,
    suite::THOUSAND,
    suite::TEN_THOUSAND,
    suite::FAILURES,
    suite::CRASHES,
];

/// The kernel's source folder, unpacked on first use. `kunit.py` is in `tools/testing/kunit`.
pub fn tree() -> Result<PathBuf> {
    let tree = paths::cache(TREE);
    if !tree.exists() {
        eprintln!("    building KUnit, once: this takes some minutes");
        fs::create_dir_all(paths::cache(OUTPUT))?;
        // A tree that is there is whole.
        let unpacked = tempfile::tempdir_in(paths::cache("kunit-peer"))?;
        succeed(
            Command::new("tar")
                .arg("-C")
                .arg(unpacked.path())
                .args(["-xf", ARCHIVE]),
        )?;
        fs::rename(unpacked.path().join("linux-source-6.12"), &tree)?;
    }
    Ok(tree)
}

fn make(goal: &str) -> Result<Command> {
    let mut make = Command::new("make");
    make.env_remove("MAKEFLAGS")
        .args(["-s", "ARCH=x86_64", goal, "-C"])
        .arg(tree()?);
    make.arg(format!("O={}", paths::cache(OUTPUT).display()));
    make.arg(format!("-j{}", std::thread::available_parallelism()?));
    Ok(make)
}

/// Puts `suites` into the kernel as `NAME.c`.
fn add_source(name: &str, suites: &str) -> Result<()> {
    let folder = tree()?.join("lib/kunit");
    let (makefile, line) = (folder.join("Makefile"), format!("obj-y += {name}.o\n"));
    let rules = fs::read_to_string(&makefile)?;
    if !rules.contains(&line) {
        paths::update(&makefile, &(rules + &line))?;
    }
    paths::update(
        &folder.join(format!("{name}.c")),
        &format!("{HEADERS}{suites}"),
    )
}

fn build() -> Result<()> {
    add_source(
        "peer",
        &SUITES.map(|s| suite::in_c(s.name, &s.tests())).concat(),
    )?;
    let config = paths::project("bench/kunit/config");
    succeed(make("allnoconfig")?.env("KCONFIG_ALLCONFIG", config))?;
    succeed(&mut make("vmlinux")?)
}

/// Boots the kernel straight from QEMU, without `kunit.py`, and runs `suite`.
pub fn side(suite: Suite) -> Result<Side> {
    static BUILT: OnceLock<Result<()>> = OnceLock::new();
    BUILT
        .get_or_init(build)
        .as_ref()
        .map_err(|error| anyhow!("{error:#}"))?;

    // Telling Linux the clock rate spares it the calibration, the slowest part of its boot.
    let khz = clock_khz()?;
    let kernel = paths::cache(OUTPUT).join("vmlinux");
    let mut qemu = floor::qemu("microvm,acpi=off,rtc=on", &kernel);
    qemu.arg("-append").arg(format!(
        "kunit.filter_glob={} console=ttyS0 kunit_shutdown=reboot reboot=t nolapic \
         no_timer_check tsc=reliable tsc_early_khz={khz} lpj={}",
        suite.name,
        khz * 4
    ));
    let expected = suite.counts();
    Ok(Side::new(LABEL, qemu, move |ended| {
        let results = |start: &str| {
            let cases = ended
                .stdout
                .lines()
                .filter_map(|line| line.strip_prefix("    "));
            cases.filter(|line| line.starts_with(start)).count()
        };
        let counts = Counts {
            passed: results("ok "),
            failed: results("not ok "),
        };
        ensure!(counts == expected, "{counts:?}, not {expected:?}");
        Ok(())
    }))
}

/// Edits a test of `suite`, builds with plain `make`, and runs it.
pub fn edit_side(suite: Suite) -> Result<Side> {
    let edit = move || add_source(suite.name, &suite::in_c(suite.name, &suite.edited()));
    Ok(side(suite)?.after(make("vmlinux")?).prepared_by(edit))
}

fn clock_khz() -> Result<u64> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let line = cpus.lines().find(|line| line.starts_with("cpu MHz"));
    let mhz = line.and_then(|line| line.split(':').nth(1)?.trim().parse::<f64>().ok());
    Ok((mhz.context("/proc/cpuinfo gives no clock rate")? * 1000.0) as u64)
}
