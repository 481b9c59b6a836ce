//! Drives get throwaway overlays, and a test can reboot with its disks or cut their power.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::{Run, clean_command, image, kharness};

const DRIVE: &str = "-drive file=disk,,1.img,format=raw,if=none,id=d";
const DEVICE: &str = "-device virtio-blk-device,drive=d";

/// A folder with the disk that the kernel `journal` expects.
struct Folder {
    folder: TempDir,
    kernel: PathBuf,
}

fn disk_at_first() -> Vec<u8> {
    let mut bytes = vec![7; 64 * 512];
    bytes[512..1024].fill(0);
    bytes
}

impl Folder {
    fn new() -> Self {
        let (folder, kernel) = (tempfile::tempdir().unwrap(), image("trials", "journal"));
        std::fs::write(folder.path().join("disk,1.img"), disk_at_first()).unwrap();
        Self { folder, kernel }
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(name)).unwrap()
    }

    /// Runs the kernel with the words of `arguments`.
    fn run(&self, arguments: &str) -> Run {
        let mut command = kharness();
        command
            .current_dir(&self.folder)
            .arg("run")
            .arg(&self.kernel);
        Run::reported(command.args(arguments.split_whitespace()))
    }

    /// The same, on the raw disk, which must not change.
    fn run_on_disk(&self, arguments: &str) -> Run {
        let run = self.run(&format!("{arguments} -- {DRIVE} {DEVICE}"));
        assert!(self.read("disk,1.img") == disk_at_first(), "{run}");
        run
    }
}

#[test]
fn a_fresh_kernel_has_a_clean_disk_however_the_drive_is_named() {
    let folder = Folder::new();
    let mut convert = clean_command("qemu-img");
    convert.args([
        "convert",
        "-f",
        "raw",
        "-O",
        "qcow2",
        "disk,1.img",
        "disk.qcow2",
    ]);
    Run::of(convert.current_dir(&folder.folder)).exits(0);
    let qcow2 = folder.read("disk.qcow2");
    for drive in [
        DRIVE,
        "-snapshot -drive file=disk.qcow2,if=none,id=d,cache=unsafe,discard=unmap",
        "-blockdev file,node-name=f,filename=disk.qcow2 -blockdev qcow2,node-name=d,file=f",
        r#"-blockdev {"driver":"raw","node-name":"d","file":{"driver":"file","filename":"disk,1.img"}}"#,
    ] {
        let run = folder.run(&format!("--category clean --jobs 2 -- {drive} {DEVICE}"));
        assert_eq!(run.exits(0).tests().count(), 3, "{run}");
        assert!(folder.read("disk,1.img") == disk_at_first() && folder.read("disk.qcow2") == qcow2);
    }
    folder.run_on_disk("--category clean").exits(0);
}

#[test]
fn the_file_is_written_only_if_a_setting_asks_for_it() {
    let folder = Folder::new();
    let refused = folder.run(&format!("-- {DRIVE},snapshot=off {DEVICE}"));
    refused.exits(2).says("snapshot=off").says("--write-drives");
    let missing = folder.run("-- -drive file=missing.img,if=none");
    missing.exits(2).says("missing.img");

    let run = |test| folder.run(&format!("--write-drives {test} -- {DRIVE} {DEVICE}"));
    run("b_keeps_its_own_writes").exits(0);
    assert_eq!(folder.read("disk,1.img")[5 * 512], 10);
    run("--jobs 2").exits(2).says("the same files");
    std::fs::write(
        folder.folder.path().join("kharness.toml"),
        "write_drives = true",
    )
    .unwrap();
    let cut = folder.run(&format!(
        "--config kharness.toml at_commit -- {DRIVE} {DEVICE}"
    ));
    cut.exits(1).says("power_cut() cannot undo writes");
}

#[test]
fn a_reboot_keeps_the_disks_for_its_own_test_only() {
    let run = Folder::new().run_on_disk("--category reboot");
    assert_eq!(run.exits(0).tests().count(), 3, "{run}");
}

#[test]
fn a_test_counts_its_boots_and_keeps_what_it_has_reported() {
    let run = Folder::new().run("--category no_disk");
    let counted = run.exits(1).test("counts_its_boots");
    counted.is("passed").says("nothing could be lost");
    assert_eq!(counted.log(), "boot 0\nboot 1\nboot 2\n");
    run.test("fails_before_it_reboots").is("failed");
}

#[test]
fn a_correct_journal_passes_and_the_pass_says_what_was_tried() {
    let run = Folder::new().run_on_disk("--category correct");
    run.exits(0);
    (run.test("in_log")).says("2 unflushed write(s): passed 4 tries, with every subset");
    (run.test("correct_journal_of_8_sectors")).says("each of the last 8 alone");
    (run.test("correct_recovery_that_is_cut_too"))
        .says("passed 8 tries, with every subset of them, in every combination");
}

#[test]
fn a_missing_flush_is_found_and_its_seed_replays_it() {
    let folder = Folder::new();
    let run = folder.run_on_disk("--category planted");
    assert_eq!(run.exits(1).tests().count(), 3, "{run}");
    for test in run.tests() {
        test.is("failed").says("half of the transaction");
    }
    let test = run.test("commits_before_its_log_is_flushed");
    let writes = "kept: sector 2 of d\n  lost: sector 3 of d\n  kept: sector 1 of d";
    let replay = format!("--replay kh1/{}/any/p1-", test.name());
    test.says(writes).says(&format!("{replay}5"));

    let again = folder.run_on_disk(&format!("{replay}5"));
    again.exits(1).test(test.name()).says(writes);
    folder.run_on_disk(&format!("{replay}7")).exits(0);
    let stale = folder.run_on_disk(&format!("{replay}8"));
    stale.exits(1).says("no power cut with the replay");
}

#[test]
fn an_ide_disk_and_the_boot_disk_behave_the_same() {
    let folder = Folder::new();
    for arguments in [
        &format!("-- {DRIVE} -device isa-ide -device ide-hd,drive=d"),
        "--machine pc -- -hda disk,1.img",
        "--machine pc --boot uefi --timeout-scale 10",
    ] {
        let run = folder.run(&format!("--category ide {arguments}"));
        assert_eq!(run.exits(0).tests().count(), 3, "{run}");
        (run.test("b_finds_a_clean_disk_and_keeps_it")).says("1 unflushed write(s): passed 2");
        assert!(folder.read("disk,1.img") == disk_at_first());
    }
}

#[test]
fn a_reboot_fails_on_a_machine_that_cannot_keep_its_disks() {
    let qemu = "qemu-system-x86_64 -M microvm,acpi=off -nodefaults -display none -serial stdio \
                -device isa-debug-exit,iobase=0xf4,iosize=4 -kernel \"$KHARNESS_IMAGE\"";
    let kernel = image("trials", "journal");
    let run = crate::support::run(&kernel, &["counts_its_boots", "--machine-command", qemu]);
    let test = run.exits(1).test("counts_its_boots");
    test.is("failed").says("run it in QEMU");
}

#[test]
fn a_printed_command_spares_the_file_and_a_reboot_fails_without_the_agent() {
    let folder = Folder::new();
    std::fs::write(folder.folder.path().join("conf"), "test_suite=reboot\n").unwrap();
    let printed = folder.run_on_disk("--print-qemu --boot-conf conf");
    let mut shell = clean_command("sh");
    shell
        .current_dir(&folder.folder)
        .args(["-c", &format!("exec {}", printed.exits(0).stdout)]);
    let run = Run::of(&mut shell);
    run.says("need the host agent")
        .says("b_keeps_its_own_writes ... FAILED");
    assert!(folder.read("disk,1.img") == disk_at_first());
}
