//! The runner of system tests: verdicts, reports, plugins and the choice of a target.

use rustix::process::Signal;

use super::remote_kernel::workdir_with_kernel;
use super::{Workdir, check, expect, signal, start_until, succeed};

const SECRET: &str = "hunter2's secret";

#[test]
fn each_test_gets_its_verdict_and_no_report_shows_a_secret() {
    let workdir = workdir_with_kernel();
    let args = [
        "verdicts::",
        "--nocapture",
        "--json=json",
        "--junit=junit",
        "--tap=tap",
    ];
    let mut tests = workdir.tests("trials", &args);
    let parts = [
        "1 tests passed, 5 failed, 2 skipped",
        "lacks sftp, gpio",
        "trials.rs:",
        "***",
    ];
    let text = expect(tests.env("LAB_TOKEN", SECRET), 1, &parts);
    let report = workdir.report("json");
    for (test, status) in [
        ("passes", "passed"),
        ("panics", "failed"),
        ("returns_an_error", "failed"),
        ("panics_on_another_thread", "failed"),
        ("shows_a_secret", "failed"),
        ("hangs", "timed-out"),
        ("lacks", "skipped"),
        ("ignored", "skipped"),
    ] {
        assert_eq!(
            report[&format!("verdicts::{test}")]["status"],
            status,
            "{test}"
        );
    }
    succeed(&mut workdir.command("xmllint", &["--noout", "junit"]));
    for shown in ["json", "junit", "tap"]
        .map(|file| workdir.read(file))
        .iter()
        .chain([&text])
    {
        assert!(!shown.contains("hunter2"), "{shown}");
    }
    workdir.assert_tidy();

    let rerun = report["verdicts::panics"]["rerun"].as_str().unwrap();
    expect(
        &mut workdir.command("sh", &["-c", rerun]),
        1,
        &["0 tests passed, 1 failed", "$ echo left"],
    );
}

#[test]
fn only_a_kept_target_carries_state_from_test_to_test() {
    let workdir = workdir_with_kernel();
    workdir.write("tmp/litter", "");
    expect(
        &mut workdir.tests("trials", &["state::"]),
        0,
        &["2 tests passed"],
    );
    let mut kept = workdir.tests("trials", &["state::", "--keep-target"]);
    expect(&mut kept, 1, &["1 tests passed, 1 failed"]);
}

#[test]
fn a_run_that_is_cut_short_is_red_and_leaves_nothing() {
    let workdir = workdir_with_kernel();
    for (test, why) in [("exits", "it called `exit`"), ("aborts", "it aborted")] {
        let arguments = ["--exact", "verdicts::passes", test, "logs", "--json=json"];
        expect(
            &mut workdir.tests("trials", &arguments),
            1,
            &[why, "1 tests passed, 2 failed"],
        );
        let report = workdir.report("json");
        assert_eq!(report[test]["status"], "crashed");
        assert_eq!(report["logs"]["status"], "not-run");
    }
    super::eventually("QEMU is gone", || workdir.processes().is_empty());
    let mut parks = workdir.tests("trials", &["parks", "logs", "--nocapture", "--json=json"]);
    let parks = start_until(&mut parks, "hanging");
    signal(&parks, Signal::INT);
    check(
        parks.wait_with_output().unwrap(),
        1,
        &["interrupted", "0 tests passed"],
    );
    assert_eq!(workdir.report("json")["logs"]["status"], "not-run");
    workdir.assert_tidy();
}

#[test]
fn plugins_start_in_the_order_listed_and_one_that_fails_fails_the_test() {
    let workdir = workdir_with_kernel();
    let run = |plugins, code| {
        let mut tests = workdir.tests("trials", &["verdicts::passes", "--nocapture"]);
        let text = expect(tests.env("KHARNESS_PLUGINS", plugins), code, &[]);
        let is_event = |word: &&str| ["A", "B", "starts", "ends", "<b>"].contains(word);
        text.split_whitespace()
            .filter(is_event)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(run("a,b", 0), "A starts B starts <b> B ends A ends");
    assert_eq!(run("b, A", 0), "B starts A starts <b> A ends B ends");
    assert!(run("a,broken,b", 1).starts_with("A starts A ends"));
    expect(
        &mut workdir.tests("trials", &["--plugin=lgo"]),
        2,
        &["no plugin called `lgo`", "log"],
    );
}

#[test]
fn a_custom_target_and_plugin_need_only_the_test_program() {
    let workdir = workdir_with_kernel();
    let seed = ["--plugin=seed", "--seed-file=kharness.toml"];
    expect(
        workdir.tests("custom_target", &seed).arg("--target=folder"),
        0,
        &["3 tests passed"],
    );
    expect(
        &mut workdir.tests("custom_target", &seed),
        0,
        &["2 tests passed", "lacks counts_boots"],
    );
    expect(
        &mut workdir.tests("custom_target", &["--target=fodler"]),
        2,
        &["kernel, folder"],
    );
    workdir.assert_tidy();
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let workdir = Workdir::new();
    // This starts no target.
    let capabilities =
        |flags: &[&str]| workdir.kharness(&[&["target"], flags, &["capabilities"]].concat());
    expect(
        &mut workdir.tests("trials", &["--json=json"]),
        2,
        &["no target is chosen"],
    );
    assert_eq!(workdir.report("json")["(run)"]["status"], "failed");
    expect(
        &mut workdir.tests("trials", &["no-such-test"]),
        0,
        &["0 tests passed"],
    );

    workdir.write(
        "kharness.toml",
        "[target]\ndocker_image = 'a'\nkernel_image = 'b'",
    );
    expect(
        &mut capabilities(&[]),
        2,
        &["several targets are set up: docker, kernel"],
    );
    let kernel = "exec\nfile_transfer\nrestart\nconsole\n";
    assert_eq!(
        succeed(capabilities(&[]).env("KHARNESS_TARGET", "Kernel")),
        kernel
    );
    assert!(succeed(capabilities(&[]).env("KHARNESS_LINUX_DISK", "c")).contains("sftp"));
    let mut both = capabilities(&["--kernel-image=b"]);
    assert_eq!(succeed(both.env("KHARNESS_DOCKER_IMAGE", "a")), kernel);
    expect(&mut capabilities(&["--target=ssh"]), 2, &["--ssh-host"]);
}
