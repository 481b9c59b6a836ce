//! Commands and files on a kharness kernel in QEMU.

use super::{Workdir, cargo, expect, program};
use crate::support::{example, image};

pub fn workdir_with_kernel() -> Workdir {
    let workdir = Workdir::new();
    workdir.write(
        "kharness.toml",
        format!("[target]\nkernel_image = {:?}", example()),
    );
    workdir
}

#[test]
fn conforms() {
    let workdir = workdir_with_kernel();
    expect(
        &mut workdir.tests("conformance", &[]),
        0,
        &["8 tests passed, 0 failed, 7 skipped"],
    );
    workdir.assert_tidy();
}

#[test]
fn the_example_kernels_system_tests_pass_under_cargo_and_nextest() {
    program("example_kernel");
    let mut test = cargo(&["test", "--test=example_kernel"]);
    expect(
        test.env("KHARNESS_KERNEL_IMAGE", example()),
        0,
        &["4 tests passed, 0 failed"],
    );
    let mut nextest = cargo(&["nextest", "run", "--color=never", "--test=conformance"]);
    expect(
        nextest.env("KHARNESS_KERNEL_IMAGE", example()),
        0,
        &["8 passed, 7 skipped"],
    );
}

#[test]
fn what_the_kernel_cannot_take_is_refused() {
    let workdir = workdir_with_kernel();
    let mut long = workdir.kharness(&["target", "exec", "echo", &"x".repeat(1020)]);
    expect(&mut long, 2, &["1024 bytes"]);
    expect(
        &mut workdir.kharness(&["target", "exec", "ls"]),
        127,
        &["ls: not found", "echo"],
    );
    let mut upload = workdir.kharness(&["target", "upload", "kharness.toml", "a/b"]);
    expect(
        &mut upload,
        3,
        &["cannot write a/b on the target: no file can have this name"],
    );
    let mut missing = workdir.kharness(&["target", "--kernel-image=missing", "restart"]);
    expect(&mut missing, 2, &["missing"]);
    let mut bare = workdir.kharness(&["target", "restart"]);
    bare.env("KHARNESS_KERNEL_IMAGE", image("trials", "bare"));
    expect(
        &mut bare,
        2,
        &["the kernel offers no commands", "kharness/remote"],
    );
}

#[test]
fn a_script_as_people_save_it_runs_and_a_slip_is_found_before_the_start() {
    let workdir = workdir_with_kernel();
    let script = "\u{feff}# a comment\r\n\r\n  EXEC logger 'two  words' \rlog\r\n";
    expect(
        &mut workdir.script(&[], script),
        0,
        &["[user] two  words\n"],
    );
    let text = expect(
        &mut workdir.script(&[], "exec echo ran\nuplaod a b"),
        2,
        &["line 2"],
    );
    assert!(!text.contains("ran"));
}

#[test]
fn a_kernel_with_an_image_command_is_a_target() {
    let workdir = Workdir::new();
    let agent = env!("CARGO_BIN_EXE_kharness");
    let command = format!(r#""{agent}" disk "$KHARNESS_ELF" "$KHARNESS_IMAGE" && echo disk >made"#);
    let settings = format!(
        "image_command = {command:?}\n[target]\nkernel_image = {:?}",
        example()
    );
    workdir.write("kharness.toml", settings);
    let mut echo = workdir.kharness(&["target", "exec", "echo", "from", "a", "disk"]);
    expect(&mut echo, 0, &["from a disk\n"]);
    assert_eq!(workdir.read("made"), "disk\n");
}
