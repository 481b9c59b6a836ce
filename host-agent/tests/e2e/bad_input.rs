//! Wrong use gets one clear message, the right exit code, and a red report.

use std::path::Path;

use crate::support::{Run, example, kharness, run};

#[track_caller]
fn refused(run: Run, code: i32, cause: &str) {
    run.exits(code).says(cause).says("help: ");
    assert_eq!(
        (run.stdout.as_str(), run.stderr.matches("error: ").count()),
        ("", 1),
        "{run}"
    );
    assert_eq!(run.report["verdict"], "failed");
}

#[test]
fn a_selection_of_nothing_lists_the_categories() {
    refused(
        run(&example(), &["--category", "shed"]),
        2,
        "did you mean `sched`? the categories are: abi, boot",
    );
    refused(
        run(&example(), &["no_such_test"]),
        2,
        "the categories are: abi, boot",
    );
    refused(
        run(&example(), &["no_such_test", "--shard", "1/2"]),
        2,
        "none of the",
    );
    refused(run(&example(), &["--gdb"]), 2, "stops in one test");
}

#[test]
fn an_image_that_cannot_boot_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("image");
    refused(run(&path, &[]), 2, "No such file");
    refused(run(folder.path(), &[]), 2, "not a file");
    let whole = std::fs::read(example()).unwrap();
    for (bytes, cause) in [
        (&[][..], "empty"),
        (&whole[..40], "not a whole ELF file"),
        (&whole[..whole.len() / 2], "not a whole ELF file"),
        (b"just some text\n", "image"),
    ] {
        std::fs::write(&path, bytes).unwrap();
        refused(run(&path, &[]), 2, cause);
    }
    refused(run(&example(), &["--boot", "bios"]), 2, "only a disk");
    refused(run(Path::new("/bin/sh"), &[]), 2, "cannot be booted");
}

#[test]
fn a_missing_or_refusing_qemu_exits_3() {
    refused(
        run(&example(), &["--qemu", "no-such-qemu"]),
        3,
        "install QEMU",
    );
    refused(
        run(&example(), &["--", "-no-such-option"]),
        3,
        "invalid option",
    );
    refused(run(&example(), &["--accel", "nonsense"]), 3, "nonsense");
}

#[test]
fn boot_conf_is_checked_never_changed_and_narrows_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = ["--boot-conf", file.path().to_str().unwrap(), "tests::ob"];
    std::fs::write(&file, "\ntest_quiet=maybe\n").unwrap();
    refused(run(&example(), &flags), 2, "line 2");

    let text = "\u{feff} Test_Suite = mm \r\ntest_suite=fs";
    std::fs::write(&file, text).unwrap();
    assert!(run(&example(), &flags).exits(0).tests().count() > 5);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
}

#[test]
fn print_qemu_gives_a_command_that_runs_by_itself() {
    let printed = Run::of(kharness().arg("run").arg(example()).arg("--print-qemu"));
    let mut shell = crate::support::clean_command("sh");
    Run::of(shell.args(["-c", &printed.exits(0).stdout]))
        .exits(33)
        .says(" 0 failed");
}
