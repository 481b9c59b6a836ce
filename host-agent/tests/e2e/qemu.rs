//! QEMU's machines and accelerators, and the user's own arguments for it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Run, checkout, clean_command, image, kharness, run, trial};

const SOURCE: &str = "kernel-example/trials/src/bin/hypervisor.rs";

fn small_kernel() -> PathBuf {
    image("trials", "hypervisor")
}

/// Runs the small kernel, whose `boot.conf` says how it exits.
fn run_to_exit(exit: &str, arguments: &[&str]) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let boot_conf = folder.path().join("boot.conf");
    fs::write(&boot_conf, exit).unwrap();
    let flags = ["--boot-conf", boot_conf.to_str().unwrap()];
    run(&small_kernel(), &[&flags, arguments].concat())
}

/// Each KVM that this host has: its QEMU, and the test and the exit that cause an internal error.
/// The first is a stand-in that works everywhere.
fn kvms() -> Vec<(String, &'static str, &'static str)> {
    let stand_in = checkout("host-agent/tests/samples/pretend-kvm.py");
    let mut kvms = vec![(stand_in.display().to_string(), "reports_a_panic", "panic")];
    let device = fs::File::options().read(true).write(true).open("/dev/kvm");
    if cfg!(target_arch = "x86_64") && device.is_ok() {
        kvms.push(("qemu-system-x86_64".into(), "jumps_to_no_memory", "jump"));
    }
    kvms
}

/// The command line for `image`, with the user's arguments for QEMU after `--`.
/// The settings file `arm.toml` makes it an AArch64 image.
fn printed(image: &Path, arguments: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("arm.toml"), "arch = 'aarch64'").unwrap();
    let mut agent = kharness();
    agent.current_dir(&folder);
    agent.arg("run").arg(image).arg("--print-qemu");
    Run::of(agent.args(arguments.split(' ')))
        .exits(0)
        .stdout
        .clone()
}

/// Writes a shell script that ends in `start`, followed by QEMU and its arguments.
fn wrapper(folder: &Path, start: &str) -> String {
    let path = folder.join("qemu").display().to_string();
    let script = format!("#!/bin/sh\n{start} qemu-system-x86_64 \"$@\"");
    // A file that this process has had open for writing may be too busy to run.
    let write = r#"echo "$1" >"$0"; chmod +x "$0""#;
    Run::of(clean_command("sh").args(["-c", write, &path, &script])).exits(0);
    path
}

/// Builds a kernel that is not ours, and that has both a PVH entry and a Multiboot header.
fn foreign_kernel(folder: &Path) -> PathBuf {
    let kernel = folder.join("kernel");
    let mut cc = clean_command("cc");
    cc.args(["-nostdlib", "-static", "-o"]).arg(&kernel);
    cc.arg("-Wl,-Ttext-segment=0x100000,--build-id=none,-z,noexecstack");
    Run::of(cc.arg(checkout("host-agent/tests/samples/pvh-and-multiboot.S"))).exits(0);
    kernel
}

#[test]
fn a_fresh_kernel_boots_on_pc_and_q35() {
    for machine in ["pc", "q35"] {
        let flags = ["passes", "--repeat=3", "--isolate", "--machine", machine];
        run(&small_kernel(), &flags).exits(0);
        let run = trial("chipset", &["--machine", machine]);
        run.test("powers_off").is("crashed").says("powered off");
        run.test("resets").is("crashed").says("the machine reset");
        run.test("comes_after_them").is("passed");
        assert_eq!(run.exits(1).tests().count(), 3, "{run}");
    }
}

#[test]
fn under_kvm_an_internal_error_is_a_crash() {
    for (qemu, test, exit) in kvms() {
        let kvm = ["--qemu", &qemu, "--accel", "kvm", "passes"];
        let run = run_to_exit("", &[&kvm[..], &[test]].concat());
        let crashed = run.exits(1).tests().find(|it| it.name().contains(test));
        crashed.unwrap().is("crashed").says("an internal error");
        run.test("passes").is("passed");

        let late = run_to_exit(exit, &kvm);
        late.exits(1).test("passes").is("passed");
        late.test("(run)").says("an internal error");
        run_to_exit("", &kvm).exits(0);
    }
}

#[test]
fn under_kvm_a_triple_fault_is_diagnosed_under_tcg() {
    for (qemu, ..) in kvms() {
        let flags = ["--qemu", &qemu, "triple_faults", "passes"];
        let kvm = ["--", "-enable-kvm", "-cpu", "host"];
        let run = run(&small_kernel(), &[&flags[..], &kvm].concat());
        let test = run.exits(1).test("triple_faults");
        test.is("crashed").says("invalid opcode (vector 6)");
        test.points_at(SOURCE, "at: the first exception");
        run.test("passes").is("passed");
    }
}

#[test]
fn a_panic_that_only_qemu_hears_of_fails_the_run() {
    let flags = ["passes", "--", "-device", "pvpanic"];
    let late = run_to_exit("panic", &flags);
    late.exits(1).test("(run)").says("a panic");
    run_to_exit("", &flags).exits(0);
}

#[test]
fn a_kernel_boots_with_each_of_the_users_arguments() {
    let kernel = small_kernel();
    for arguments in [
        "-accel tcg,thread=single",
        "-machine accel=tcg",
        "--M q35,accel=kvm:tcg",
        "-icount 1",
        "-M pc",
        "-smp cores=2",
        "--cpu max --m 64M",
        "-append -quiet",
        "-serial stdio -display none -device isa-debug-exit,iobase=0xf4,iosize=4",
        "-object memory-backend-ram,id=m,size=64M -machine memory-backend=m",
    ] {
        let arguments = ["passes", "--"].into_iter().chain(arguments.split(' '));
        run(&kernel, &Vec::from_iter(arguments)).exits(0);
    }
}

#[test]
fn the_users_choice_takes_the_place_of_ours() {
    let kernel = small_kernel();
    for (arguments, present, absent) in [
        ("--accel kvm -- -accel tcg", "-accel tcg", "kvm"),
        ("--accel tcg -- --enable-kvm", "-accel kvm", "tcg"),
        ("--machine pc,accel=kvm", "-accel kvm", "accel="),
        ("-- -icount 1", "-accel tcg", "kvm"),
        ("-- -M q35", "-machine q35", "acpi=off"),
        ("-- -machine smm=off,type=pc", "type=pc", "microvm"),
        ("-- -M rtc=on", "microvm,acpi=off", "q35"),
        ("--cpus 3 -- --smp 4", "-smp 4", "-smp 3"),
        ("--boot uefi -- -bios my.fd", "-bios my.fd", "pflash"),
        ("--config arm.toml --accel kvm", "-cpu host", "cortex"),
        ("--config arm.toml -- -enable-kvm", "-cpu host", "cortex"),
        (
            "--config arm.toml -- -M accel=kvm:tcg",
            "-cpu max",
            "cortex",
        ),
        (
            "--config arm.toml --accel tcg",
            "-cpu cortex-a72",
            "-cpu host",
        ),
        ("--config arm.toml -- -M raspi3b", "raspi3b", "-smp"),
    ] {
        let line = printed(&kernel, arguments).replace(kernel.to_str().unwrap(), "");
        let is_right = line.contains(present) && !line.contains(absent);
        assert!(is_right, "{arguments}: {line}");
    }
    let both = run_to_exit("", &["--", "-initrd", "other"]);
    both.exits(2).says("-initrd names another");
}

/// QEMU's warnings would be shown with each crash. Version 11 deprecates `-mon`.
#[test]
fn no_deprecated_option_is_used() {
    let folder = tempfile::tempdir().unwrap();
    let warns = r#"case " $* " in *" -mon "*) echo "-mon is deprecated" >&2; esac"#;
    let qemu = wrapper(folder.path(), &format!("{warns}\nexec"));
    let flags = ["triple_faults", "--qemu", &qemu];
    let run = run(&small_kernel(), &flags);
    let findings = run.test("triple_faults").is("crashed").findings();
    assert!(!findings.contains("deprecated"), "{findings}");
}

#[test]
fn a_pvh_kernel_that_has_a_multiboot_header_too_boots() {
    let folder = tempfile::tempdir().unwrap();
    let kernel = foreign_kernel(folder.path());
    let before = fs::read(&kernel).unwrap();
    run(&kernel, &[]).exits(0).test("entered").is("passed");
    let by_hand = printed(&kernel, "--accel tcg");
    Run::of(clean_command("sh").args(["-c", &by_hand])).says("ok 1 - entered");
    assert!(fs::read(&kernel).unwrap() == before);
}

/// For 5 s QEMU has the lowest priority, on one CPU that it shares with a busy loop.
#[test]
fn a_boot_that_waits_for_a_cpu_does_not_time_out_but_a_hung_one_does() {
    let folder = tempfile::tempdir().unwrap();
    let starve = "cpu=$(awk '{print $39}' /proc/self/stat)
        taskset -c $cpu timeout --foreground 5 sh -c 'while :; do :; done' >/dev/null &
        exec taskset -c $cpu nice -n 19";
    let qemu = wrapper(folder.path(), starve);
    let flags = ["--qemu", &qemu, "--boot-timeout=2", "--timeout=600"];
    run(&small_kernel(), &[&flags[..], &["passes"]].concat()).exits(0);
    run(&foreign_kernel(folder.path()), &flags).exits(0);

    let hung = run_to_exit("spin at boot", &["--boot-timeout", "0.3"]);
    hung.exits(3).says("timed out");
}
