//! The example kernel: the same results on every machine, with no agent, and without its tests.

use std::collections::BTreeMap;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::support::{Run, checkout, clean_command, example, run};

/// QEMU's exit code when the kernel says that all went well, and when it says otherwise.
const PASSED: i32 = 33;
const FAILED: i32 = 35;

fn statuses(run: &Run) -> BTreeMap<&str, &str> {
    run.exits(0)
        .tests()
        .map(|test| (test.name(), test.status()))
        .collect()
}

/// Boots with no agent.
pub fn bare_qemu(image: &Path, arguments: &[&str]) -> Run {
    let mut qemu = clean_command("timeout");
    qemu.args(["60", "qemu-system-x86_64", "-accel", "tcg", "-nodefaults"]);
    qemu.args(["-display", "none", "-serial", "stdio", "-no-reboot"]);
    qemu.args(["-device", "isa-debug-exit,iobase=0xf4", "-kernel"]);
    Run::of(qemu.arg(image).args(arguments))
}

fn with_boot_conf(text: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().to_str().unwrap();
    bare_qemu(&example(), &["-M", "microvm,acpi=off", "-initrd", path])
}

#[test]
fn both_boot_paths_give_the_same_results() {
    let image = example();
    let direct = run(&image, &["--boot", "direct", "--cpus", "4"]);
    let uefi = run(&image, &["--boot", "uefi", "--cpus", "4"]);
    assert_eq!(statuses(&direct), statuses(&uefi));
    for category in [
        "mm", "ob", "sched", "ipc", "fs", "boot", "x86", "abi", "quota",
    ] {
        let mut tests = direct
            .tests()
            .filter(|test| test.json["category"] == category);
        assert!(tests.any(|test| test.status() == "passed"), "{category}");
    }
}

#[test]
fn more_cpus_only_add_the_tests_that_need_them() {
    let image = example();
    let [one, two, four] = ["1", "2", "4"].map(|cpus| run(&image, &["--cpus", cpus]));
    assert_eq!(statuses(&two), statuses(&four));
    two.test("threads_spread_over_the_cpus").is("passed");
    one.test("threads_spread_over_the_cpus").is("skipped");
    let on_one = statuses(&one);
    for (name, status) in statuses(&two) {
        if on_one[name] != status {
            one.test(name).is("skipped").says("smp");
        }
    }
}

#[test]
fn the_order_of_the_tests_does_not_matter() {
    let image = example();
    let shuffled = run(&image, &["--shuffle=1"]);
    assert_eq!(statuses(&run(&image, &[])), statuses(&shuffled));
}

#[test]
fn it_passes_with_little_memory() {
    let small = run(&example(), &["--memory", "64"]);
    small.exits(0).test("a_test_can_skip_itself").is("skipped");
}

#[test]
fn bare_qemu_prints_the_run_that_boot_conf_asks_for() {
    let run = with_boot_conf("\u{feff}# Saved on Windows\r\nvideo=off\r\n Test_Suite = ob \r\n");
    run.exits(PASSED)
        .says("test tests::ob::rejects_empty_name ... ok");
    assert!(!run.stdout.contains("tests::mm::"), "{run}");
    let readable = |character: char| !character.is_control() || "\r\n".contains(character);
    assert!(run.stdout.chars().all(readable), "{run}");
    let last = run.stdout.lines().last().unwrap();
    assert!(
        last.starts_with("=== ") && last.contains(" 0 failed"),
        "{run}"
    );
}

#[test]
fn bare_qemu_can_be_quiet() {
    let run = with_boot_conf("test_suite=fs\ntest_quiet=1");
    run.exits(PASSED).says(" 0 failed");
    assert!(!run.stdout.contains("... ok"), "{run}");
}

#[test]
fn bare_qemu_fails_on_an_unknown_category() {
    with_boot_conf("test_suite=nothing")
        .exits(FAILED)
        .says("`nothing`");
}

/// This machine leaves the memory map in the null page, and its CPU claims to be a real one.
#[test]
fn a_pc_boots_with_the_command_line_as_boot_conf() {
    let machine = ["-M", "q35", "-cpu", "qemu64,-hypervisor"];
    let run = bare_qemu(
        &example(),
        &[&machine[..], &["-append", "test_suite=sched"]].concat(),
    );
    run.exits(PASSED)
        .says("sleep_lasts_at_least_as_long_as_asked ... ok");
    assert!(!run.stdout.contains("tests::mm::"), "{run}");
}

fn harness_names(image: &Path) -> Vec<String> {
    let bytes = std::fs::read(image).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let symbols = elf.symbols().map(|symbol| symbol.name().unwrap());
    let sections = elf.sections().map(|section| section.name().unwrap());
    let names = symbols.chain(sections);
    let ours = names.filter(|name| name.to_lowercase().contains("kharness"));
    ours.map(String::from).collect()
}

#[test]
fn without_the_feature_it_boots_and_holds_nothing_of_the_harness() {
    // A folder of its own, or this build would replace the image that other tests are running.
    let mut cargo = clean_command("cargo");
    cargo.current_dir(checkout("kernel-example"));
    cargo.args([
        "build",
        "--quiet",
        "--release",
        "--target-dir",
        "target/plain",
    ]);
    Run::of(&mut cargo).exits(0);
    let plain = checkout("kernel-example/target/plain/x86_64-unknown-none/release/kernel-example");

    assert_eq!(harness_names(&plain), [""; 0]);
    assert!(!harness_names(&example()).is_empty());
    let run = bare_qemu(&plain, &["-M", "microvm,acpi=off", "-smp", "4"]);
    run.exits(PASSED).says("[boot] hello from CPU 3");
}

#[test]
fn defmt_lines_are_decoded_under_the_test_that_wrote_them() {
    let (rename, fill) = ("renaming_replaces_no_file", "one_free_slot_is_too_few");
    let run = run(&example(), &[rename, fill]);
    let renamed = run.exits(0).test(rename).log();
    assert_eq!(renamed.trim(), "INFO renamed notes to diary");
    let filled = run.test(&format!("{fill}_for_a_pipe")).log();
    let lines = Vec::from_iter(filled.lines());
    assert_eq!(lines, ["WARN all 256 handles are in use"; 2]);
}
