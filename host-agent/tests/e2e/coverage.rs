//! `--coverage` against branches that are known, and the page that is made from it.

use std::fs;

use crate::support::{Run, checkout, image, kharness, run};

const SOURCE: &str = "kernel-example/trials/src/bin/branches.rs";

/// Checks each line of the source that says whether it runs.
fn assert_known_branches(arguments: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lcov.info");
    let flags = [&["--coverage", path.to_str().unwrap()], arguments].concat();
    let run = run(&image("trials", "branches"), &flags);
    run.exits(1).test("faults_within_a_block").is("crashed");

    let lcov = fs::read_to_string(path).unwrap();
    let heading = format!("SF:{}\n", checkout(SOURCE).display());
    let record = lcov
        .split("end_of_record")
        .find(|record| record.contains(&heading));
    let record = record.unwrap();
    let source = fs::read_to_string(checkout(SOURCE)).unwrap();
    let mut checked = 0;
    for (number, line) in (1..).zip(source.lines()) {
        for (mark, count) in [("// reached", 1), ("// missed", 0)] {
            if line.ends_with(mark) {
                let wanted = format!("\nDA:{number},{count}\n");
                assert!(record.contains(&wanted), "{number}: {line}\n{record}");
                checked += 1;
            }
        }
    }
    assert_eq!(checked, 13);
    assert!(!lcov.contains("/harness/") && !lcov.contains("/library/core/"));
}

#[test]
fn known_branches_are_right_across_a_restart() {
    assert_known_branches(&["--jobs", "1"]);
}

#[test]
fn known_branches_are_right_across_parallel_machines() {
    assert_known_branches(&["--jobs", "3"]);
}

#[test]
fn a_run_that_cannot_be_recorded_says_so_and_leaves_no_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lcov.info");
    for (arguments, advice) in [
        (&["--accel", "kvm"][..], "--accel tcg"),
        (&["--", "-enable-kvm"], "--accel tcg"),
        (&["first", "--", "-D", "/dev/null"], "leave -d and -D out"),
    ] {
        fs::write(&path, "stale").unwrap();
        let flags = [&["--coverage", path.to_str().unwrap()], arguments].concat();
        run(&image("trials", "branches"), &flags)
            .exits(2)
            .says(advice);
        assert!(!path.exists());
    }
}

#[test]
fn the_page_counts_tests_checks_and_what_sweeps_add() {
    let folder = tempfile::tempdir().unwrap();
    let mut agent = kharness();
    agent.arg("coverage").arg(image("trials", "branches"));
    let made = Run::of(
        agent
            .arg("kernel-example/trials")
            .arg("--out")
            .arg(folder.path()),
    );
    made.exits(1)
        .says("5 tests with 2 checks")
        .says("Without the 1 tests that sweep");
    assert!(!made.stdout.contains("the sweeps add 0 lines"), "{made}");

    let page = fs::read_to_string(folder.path().join("kernel-test-coverage.md")).unwrap();
    for row in [
        "| `branches` | 4 | 0 |",
        "| `trials/src/bin/branches.rs` | `error_paths` | 1 | 2 |",
        "| `src/bin/branches.rs` |",
    ] {
        assert!(page.contains(row), "{page}");
    }
}

#[test]
fn coverage_and_a_report_cannot_share_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("both").display().to_string();
    run(
        &image("trials", "branches"),
        &["--coverage", &file, "--tap", &file],
    )
    .exits(2)
    .says("two reports");
}
