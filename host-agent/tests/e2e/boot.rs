//! The UEFI path, disks that we make, and disks that someone else made.

mod boot_conf;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Run, checkout, clean_command, example, kharness, run};

const GREEN: &str =
    "=== 7 tests passed, 0 failed, 1 skipped, 0 pending, 0 leaked, 0 quota-leaked (1.1s) ===";

/// Makes `disk.img` with the distribution's tools. `table` is `gpt`, `dos`, or empty for none.
fn foreign_disk(folder: &Path, table: &str, boot_conf: &str) -> PathBuf {
    let ours = folder.join("ours.img");
    Run::of(kharness().arg("disk").arg(example()).arg(ours)).exits(0);
    fs::write(folder.join("BOOT.CONF"), boot_conf).unwrap();
    let script = r#"
        PATH=$PATH:/usr/sbin:/sbin
        cc -nostdlib -static -Wl,-Ttext-segment=0x100000,--build-id=none,-z,noexecstack -o kernel.elf "$1"
        mcopy -o -i ours.img@@1M ::EFI/BOOT/BOOTX64.EFI loader
        rm ours.img
        truncate -s 80M disk.img
        volume=disk.img
        if [ -n "$2" ]; then
            printf 'label: %s\n2048,2048,L\n4096,140000,U\n' "$2" | sfdisk -q disk.img
            volume=disk.img@@2M
        fi
        mformat -i $volume -T 140000 $([ "$2" != gpt ] || echo -F) ::
        mmd -i $volume EFI EFI/BOOT EFI/kharness
        mcopy -i $volume loader ::EFI/BOOT/BOOTX64.EFI
        mcopy -i $volume kernel.elf BOOT.CONF ::EFI/kharness/
    "#;
    let mut shell = clean_command("sh");
    shell.current_dir(folder).args(["-ec", script, "sh"]);
    shell
        .arg(checkout("host-agent/tests/samples/echo-kernel.S"))
        .arg(table);
    Run::of(&mut shell).exits(0);
    folder.join("disk.img")
}

#[test]
fn two_runs_of_one_foreign_disk_each_see_their_own_suite_and_leave_it_unchanged() {
    let folder = tempfile::tempdir().unwrap();
    let prefixed = format!("[  4.512] [cpu:0] [\x1b[32m OK \x1b[0m] TEST: {GREEN}\r\n");
    let disk = foreign_disk(
        folder.path(),
        "gpt",
        &format!("own = 1\r\n Test_Suite = fs\r\n{prefixed}"),
    );
    let before = fs::read(&disk).unwrap();
    std::thread::scope(|scope| {
        for suite in ["mm", "ob"] {
            let disk = &disk;
            scope.spawn(move || {
                let run = run(disk, &["--nocapture", "--category", suite]);
                run.exits(0)
                    .says("own = 1")
                    .says(&format!("test_suite={suite}"));
                assert_eq!(run.report["summary"]["passed"], 7, "{run}");
                assert_eq!(run.stdout.matches("test_suite=").count(), 1, "{run}");
            });
        }
    });
    assert!(fs::read(&disk).unwrap() == before);
}

#[test]
fn a_failing_summary_on_an_mbr_disk_is_red_and_a_stale_suite_narrows_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let text = "test_suite=fs\n=== 5 tests passed, 3 FAILED, 0 skipped (of 8) (0.2s) ===\n";
    let run = run(&foreign_disk(folder.path(), "dos", text), &["--nocapture"]);
    run.exits(1).says("test_suite=\n");
    assert_eq!(run.report["summary"]["failed"], 3, "{run}");
}

#[test]
fn a_leak_on_a_bare_volume_is_red_though_nothing_failed() {
    let folder = tempfile::tempdir().unwrap();
    let text = GREEN.replace(" 0 leaked", " 2 leaked");
    let run = run(&foreign_disk(folder.path(), "", &text), &[]);
    assert_eq!(run.exits(1).report["summary"]["leaked"], 2, "{run}");
}

#[test]
fn disks_that_cannot_boot_are_refused_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let disk = foreign_disk(folder.path(), "gpt", "\ntest_quiet=maybe\n");
    run(&disk, &[]).exits(2).says("line 2: test_quiet");
    let file = fs::File::options().write(true).open(&disk).unwrap();
    file.set_len(40 << 20).unwrap();
    run(&disk, &[]).exits(2).says("truncated");
    fs::write(&disk, b"QFI\xfb\0\0\0\x03").unwrap();
    run(&disk, &[]).exits(2).says("qemu-img convert");
    fs::write(&disk, "some text").unwrap();
    run(&disk, &[]).exits(2).says("not bootable");
}

#[test]
fn the_loader_says_when_the_kernel_does_not_fit() {
    let folder = tempfile::tempdir().unwrap();
    let disk = foreign_disk(folder.path(), "", GREEN);
    run(&disk, &["--memory", "56"])
        .exits(3)
        .says("kharness loader: ");
}

#[test]
fn a_written_disk_boots_without_the_agent_and_obeys_its_boot_conf() {
    let folder = tempfile::tempdir().unwrap();
    let [disk, boot_conf] = ["disk.img", "boot.conf"].map(|name| folder.path().join(name));
    fs::write(&boot_conf, "\u{feff}TEST_SUITE = ipc\r\n").unwrap();
    let mut write = kharness();
    write
        .arg("disk")
        .arg(example())
        .arg(&disk)
        .arg("--boot-conf")
        .arg(&boot_conf);
    Run::of(&mut write).exits(0);

    let printed = Run::of(kharness().arg("run").arg(&disk).arg("--print-qemu"));
    let boot = format!("exec timeout 120 {}", printed.exits(0).stdout);
    let bare = Run::of(clean_command("sh").args(["-c", &boot]));
    bare.says("tests::ipc::").says(" 0 failed");
    assert!(!bare.stdout.contains("tests::mm::"), "{bare}");
}

#[test]
fn writing_a_disk_never_costs_the_kernel() {
    let folder = tempfile::tempdir().unwrap();
    let [kernel, other] = ["kernel", "other"].map(|name| folder.path().join(name));
    fs::copy(example(), &kernel).unwrap();
    fs::write(&other, "no kernel").unwrap();
    let before = fs::read(&kernel).unwrap();
    for first in [&kernel, &other] {
        Run::of(kharness().arg("disk").arg(first).arg(&kernel)).exits(2);
    }
    assert!(fs::read(&kernel).unwrap() == before);
}

#[test]
fn two_first_runs_share_one_build_of_the_loader_and_change_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let [kernel, boot_conf, cache] =
        ["kernel", "boot.conf", "cache"].map(|name| folder.path().join(name));
    fs::copy(example(), &kernel).unwrap();
    fs::write(&boot_conf, "test_suite=fs").unwrap();
    let before = fs::read(&kernel).unwrap();
    std::thread::scope(|scope| {
        for category in ["mm", "ipc"] {
            let mut agent = kharness();
            agent
                .arg("run")
                .arg(&kernel)
                .args(["--boot", "uefi", "--category", category]);
            agent
                .arg("--boot-conf")
                .arg(&boot_conf)
                .env("XDG_CACHE_HOME", &cache);
            // Under `cargo test` the kernel's own flags may be in the environment.
            agent.env("RUSTFLAGS", "-Clink-arg=-Tno-such-script.ld");
            scope.spawn(move || {
                let run = Run::reported(&mut agent);
                assert!(
                    run.exits(0)
                        .tests()
                        .all(|test| test.json["category"] == category)
                );
            });
        }
    });
    assert!(fs::read(&kernel).unwrap() == before);
    assert_eq!(fs::read(&boot_conf).unwrap(), b"test_suite=fs");
}

#[test]
fn the_settings_can_name_the_firmware() {
    let folder = tempfile::tempdir().unwrap();
    let settings = folder.path().join("kharness.toml");
    fs::write(&settings, "boot = 'uefi'\nfirmware = 'my, code.fd'").unwrap();
    let arguments = ["--category", "boot", "--config", settings.to_str().unwrap()];
    run(&example(), &arguments)
        .exits(2)
        .says("cannot read the firmware");

    let print = ["--print-qemu", "--boot=uefi"];
    let usual = Run::of(kharness().arg("run").arg(example()).args(print));
    let usual = shlex::split(&usual.exits(0).stdout).unwrap();
    let flash = usual.iter().find(|word| word.contains("if=pflash"));
    let (_, code) = flash.unwrap().split_once("file=").unwrap();
    fs::copy(code, folder.path().join("my, code.fd")).unwrap();
    run(&example(), &arguments).exits(0);
}
