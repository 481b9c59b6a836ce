//! `--set` and `--boot-conf` reach the kernel, in a private copy of its `boot.conf`.

use std::fs;

use super::{GREEN, foreign_disk};
use crate::support::{Run, clean_command, example, kharness, run};

#[test]
fn keys_and_a_whole_file_reach_the_disk_of_a_kernel_that_is_not_ours() {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("Log_Level = info # usual\r\nkept=1\r\n{GREEN}\r\n");
    let disk = foreign_disk(folder.path(), "gpt", &text);
    let before = fs::read(&disk).unwrap();
    let keys = [
        "log_level=warn",
        "log_level = debug",
        "cmdline=a=1 b",
        "test_suite=ob",
    ];
    let keys = keys.map(|key| format!("--set={key}"));
    let arguments = Vec::from_iter(keys.iter().map(|key| &**key).chain(["--nocapture"]));
    let set = run(&disk, &arguments);
    for line in [
        "log_level=debug",
        "kept=1",
        "cmdline=a=1 b",
        "test_suite=ob",
    ] {
        set.exits(0).says(line);
    }
    assert!(
        !set.stdout.contains("usual") && !set.stdout.contains("=warn"),
        "{set}"
    );

    // This kernel prints its file, so the verdict shows which one it got.
    let file = folder.path().join("mine.conf");
    fs::write(&file, GREEN.replace("0 failed", "2 failed") + "\n").unwrap();
    let arguments = [
        "--boot-conf",
        file.to_str().unwrap(),
        "--set",
        "a=b",
        "--nocapture",
    ];
    let replaced = run(&disk, &arguments);
    assert_eq!(replaced.exits(1).says("a=b").report["summary"]["failed"], 2);
    assert!(!replaced.stdout.contains("kept=1"), "{replaced}");
    assert!(fs::read(&disk).unwrap() == before);

    for (key, why) in [
        ("novalue", "KEY=VALUE"),
        ("=1", "KEY=VALUE"),
        ("a=1\nb=2", "one line"),
    ] {
        run(&disk, &["--set", key]).exits(2).says(why);
    }
    run(&disk, &["--set", "test_quiet=maybe"])
        .exits(2)
        .says("1 or 0");
    let mut delete = clean_command("mdel");
    delete.current_dir(folder.path());
    Run::of(delete.args(["-i", "disk.img@@2M", "::EFI/kharness/BOOT.CONF"])).exits(0);
    for flags in [["--set", "a=b"], ["--boot-conf", file.to_str().unwrap()]] {
        run(&disk, &flags).exits(2).says("has no boot.conf");
    }
}

#[test]
fn keys_reach_our_kernel_directly_and_on_its_disk() {
    let folder = tempfile::tempdir().unwrap();
    let disk = folder.path().join("disk.img");
    let kernel = crate::support::image("trials", "bare");
    Run::of(kharness().arg("disk").arg(&kernel).arg(&disk)).exits(0);
    for image in [&kernel, &disk] {
        let run = run(image, &["--set", "panic_at_exit=1", "and_passes"]);
        run.exits(1).says("while shutting down");
    }
    let narrowed = run(&example(), &["--set", "test_suite=ipc"]);
    assert!(
        narrowed
            .exits(0)
            .tests()
            .all(|test| test.json["category"] == "ipc")
    );
}
