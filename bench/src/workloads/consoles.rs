//! Judging a console that is not ours: from a log, and through Bazel's wrapper.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{RATIOS, Workload};
use crate::side::{Side, succeed};
use crate::suite::Counts;
use crate::{kunit, ours, paths};

/// This many suites of this many tests make a log of a little over 100 MB.
const SUITES: usize = 8_500;
const TESTS: usize = 100;

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "parse/ktap",
        title: "A KTAP log of 100 MB",
        goal: "10 times as fast as kunit.py parse, agent under 100 MiB",
        sides: || {
            let log = write_log("ktap.log", &ktap_log())?;
            let mut script = Command::new(kunit::tree()?.join("tools/testing/kunit/kunit.py"));
            script.arg("parse").arg(&log);
            let peer = Side::new("kunit.py parse", script, |ended| {
                let tally = format!("passed: {}", SUITES * TESTS);
                ensure!(ended.stdout.contains(&tally), "expected {tally}");
                Ok(())
            });
            Ok(vec![parse(&log, &[], SUITES * TESTS), peer])
        },
        most_runs: 3,
        ..RATIOS
    },
    Workload {
        name: "parse/others",
        title: "Other logs of 100 MB",
        goal: "agent under 100 MiB",
        sides: || {
            let ztest = write_log("ztest.log", &ztest_log())?;
            let line = "x".repeat(100_000_000) + "\nPROJECT EXECUTION SUCCESSFUL\n";
            let reports = ["--junit", "bench/ztest.xml", "--json", "bench/ztest.json"];
            Ok(vec![
                parse(&ztest, &[], SUITES * TESTS).labelled("ZTest"),
                parse(&ztest, &reports, SUITES * TESTS).labelled("with reports"),
                parse(&write_log("line.log", &line)?, &[], 1).labelled("a single line"),
            ])
        },
        conclude: |_| String::new(),
        most_runs: 3,
    },
    Workload {
        name: "bazel/wrapper",
        title: "A ztest target's script beside its bare program",
        goal: "under 50 ms more",
        sides: || {
            let mut bare = Command::new(paths::project("bazel/examples/simulator.sh"));
            bare.arg("-uart_stdinout");
            Ok(vec![wrapped_simulator()?, Side::exiting("bare", bare, 0)])
        },
        conclude: |sides| format!("{:.1} ms more", (sides[0].median - sides[1].median) * 1e3),
        ..RATIOS
    },
];

fn write_log(name: &str, text: &str) -> Result<PathBuf> {
    ensure!(
        text.len() >= 100_000_000,
        "{name} has only {} bytes",
        text.len()
    );
    let path = paths::project("target/bench").join(name);
    paths::update(&path, text).map(|()| path)
}

fn parse(log: &Path, arguments: &[&str], passed: usize) -> Side {
    let mut parse = ours::agent();
    parse.arg("parse").arg(log).args(arguments);
    ours::judged(parse, Counts { passed, failed: 0 })
}

/// As KUnit prints it, with timestamps and a line of diagnostics for each test.
fn ktap_log() -> String {
    let stamp = "[    1.234567]";
    let mut log = format!("{stamp} KTAP version 1\n{stamp} 1..{SUITES}\n");
    for suite in 1..=SUITES {
        log += &format!(
            "{stamp}     KTAP version 1\n{stamp}     # Subtest: suite_{suite}\n{stamp}     1..{TESTS}\n"
        );
        for test in 1..=TESTS {
            let name = format!("allocates_and_frees_{test}");
            log += &format!(
                "{stamp}     # {name}: initializing the fixture\n{stamp}     ok {test} {name}\n"
            );
        }
        log += &format!("{stamp} ok {suite} suite_{suite}\n");
    }
    log
}

fn ztest_log() -> String {
    let mut log = String::new();
    for suite in 1..=SUITES {
        log += &format!("Running TESTSUITE suite_{suite}\n");
        for test in 1..=TESTS {
            log += &format!(
                "{:=<67}\nSTART - test_queue_{test}\n PASS - test_queue_{test} in 0.001 seconds\n",
                ""
            );
        }
    }
    log + "PROJECT EXECUTION SUCCESSFUL\n"
}

/// The script that Bazel runs, with what Bazel asks of it: a JUnit report and the console.
fn wrapped_simulator() -> Result<Side> {
    let bazel = |arguments: &[&str]| {
        let mut bazel = Command::new(paths::project("scripts/offline-bazel"));
        succeed(
            bazel
                .current_dir(paths::project("."))
                .env("KHARNESS_CARGO_IN_TREE", "1")
                .args(arguments),
        )
    };
    let built = bazel(&[
        "build",
        "--symlink_prefix=target/bench/bazel-",
        "//bazel/examples:ztest_pass",
    ]);
    bazel(&["shutdown"]).and(built)?;
    let outputs = paths::project("target/bench");
    let mut script = Command::new(outputs.join("bazel-bin/bazel/examples/ztest_pass.sh"));
    script.env("XML_OUTPUT_FILE", outputs.join("test.xml"));
    script
        .env("TEST_UNDECLARED_OUTPUTS_DIR", outputs)
        .env("TEST_TIMEOUT", "60");
    ours::without_settings(&mut script);
    Ok(ours::judged(
        script,
        Counts {
            passed: 4,
            failed: 0,
        },
    ))
}
