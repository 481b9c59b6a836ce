//! Linux in QEMU, and the same guest as an existing host over SSH.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::{Emulator, Workdir, check, eventually, expect, signal, start_until, succeed};
use crate::support::{Run, checkout};

/// A work folder with the guest's `vmlinuz` and `initrd`, and settings that choose them.
fn workdir_with_guest() -> Workdir {
    let guest = succeed(&mut Command::new(checkout("scripts/linux-guest")));
    let workdir = Workdir::new();
    for file in ["vmlinuz", "initrd"] {
        std::os::unix::fs::symlink(format!("{}/{file}", guest.trim()), workdir.path(file)).unwrap();
    }
    workdir.write(
        "kharness.toml",
        "[target]\nlinux_kernel = 'vmlinuz'\nlinux_initrd = 'initrd'",
    );
    workdir
}

#[test]
fn a_vm_conforms() {
    let workdir = workdir_with_guest();
    let mut tests = workdir.tests("conformance", &["--boot-timeout=300"]);
    expect(&mut tests, 0, &["14 tests passed, 0 failed, 1 skipped"]);
    workdir.assert_tidy();
}

#[test]
fn each_test_gets_a_fresh_vm_that_listens_on_loopback_and_goes_after_ctrl_c() {
    let workdir = workdir_with_guest();
    workdir.write("tmp/litter", "");
    let mut tests = workdir.tests(
        "trials",
        &[
            "state::",
            "revives",
            "waits",
            "--include-ignored",
            "--nocapture",
        ],
    );
    let tests = start_until(tests.arg("--json=report.json"), "sleep 600");
    assert!(
        workdir
            .processes()
            .concat()
            .contains("hostfwd=tcp:127.0.0.1:0-")
    );
    signal(&tests, Signal::INT);
    check(
        tests.wait_with_output().unwrap(),
        1,
        &["interrupted", "3 tests passed"],
    );
    assert_eq!(
        workdir.report("report.json")["state::finds_no_file"]["status"],
        "passed"
    );
    std::fs::remove_file(workdir.path("tmp/litter")).unwrap();
    workdir.assert_tidy();
}

#[test]
fn the_disk_is_not_changed_and_a_vm_that_dies_is_an_error() {
    let workdir = workdir_with_guest();
    let disk = "old".repeat(1 << 16);
    workdir.write("a,disk", &disk);
    let script =
        "exec sh -c 'echo -n new >/dev/vda; sync'\nexec head -c6 /dev/vda\nexec poweroff -f";
    let mut script = workdir.script(&["--linux-disk=a,disk"], script);
    expect(
        &mut script,
        3,
        &["newold", "the target went away during `poweroff`"],
    );
    assert!(workdir.read("a,disk") == disk);
    workdir.assert_tidy();
}

#[test]
fn a_qcow2_disk_keeps_writes_over_a_restart_but_not_for_a_fresh_vm() {
    let workdir = workdir_with_guest();
    workdir.write("raw", "old".repeat(1 << 16));
    succeed(&mut workdir.command("qemu-img", &["convert", "-Oqcow2", "raw", "disk"]));
    let disk = || std::fs::read(workdir.path("disk")).unwrap();
    let before = disk();
    let script = "exec sh -c 'echo -n new >/dev/vda'\nrestart\nexec head -c6 /dev/vda\n\
                  fresh\nexec head -c6 /dev/vda";
    let shown = succeed(&mut workdir.script(&["--linux-disk=disk"], script));
    assert_eq!(shown, "newoldoldold");
    assert!(disk() == before);
}

#[test]
fn a_second_append_adds_to_the_kernels_command_line() {
    let workdir = workdir_with_guest();
    let flags = [
        "--boot-timeout=300",
        "--linux-append=first=1",
        "--linux-qemu-arg=-append",
        "--linux-qemu-arg=second=2",
    ];
    let shown = succeed(&mut workdir.script(&flags, "exec cat /proc/cmdline"));
    assert_eq!(shown.trim(), "console=ttyS0 first=1 second=2");
}

#[test]
fn a_bad_image_is_named() {
    let workdir = Workdir::new();
    let exec = |kernel| workdir.kharness(&["target", "--linux-kernel", kernel, "exec", "true"]);
    expect(&mut exec("missing"), 2, &["cannot read missing"]);
    expect(&mut exec("kharness.toml"), 3, &["kernel"]);
    workdir.assert_tidy();
}

#[test]
fn a_host_is_checked_and_conforms() {
    let workdir = workdir_with_guest();
    for key in ["right key", "wrong key"] {
        succeed(&mut workdir.command("ssh-keygen", &["-q", "-ted25519", "-N", "", "-f", key]));
    }
    let host_key = succeed(&mut workdir.command("dropbearkey", &["-t", "ed25519", "-f", "host"]));
    let host_key = host_key
        .lines()
        .find(|line| line.starts_with("ssh-"))
        .unwrap();
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    workdir.write("known hosts", format!("[127.0.0.1]:{port} {host_key}\n"));
    workdir.write(
        "changed",
        format!("[127.0.0.1]:{port} {}", workdir.read("wrong key.pub")),
    );
    workdir.write("empty", "");
    let settings = format!(
        "[target]\nssh_host = 'root@127.0.0.1'\nssh_port = {port}\nssh_config = 'empty'\n\
         ssh_key = 'right key'\nssh_known_hosts = 'known hosts'"
    );
    workdir.write("kharness.toml", settings);

    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.current_dir(workdir.path("")).stdin(Stdio::null());
    qemu.args("-nodefaults -display none -m 256 -kernel vmlinuz -initrd initrd".split(' '));
    qemu.args(["-append", "quiet console=ttyS0", "-serial", "null", "-nic"]);
    qemu.arg(format!(
        "user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"
    ));
    qemu.args(["-fw_cfg", "opt/guest/host-key,file=host", "-fw_cfg"]);
    qemu.arg("opt/io.systemd.credentials/ssh.authorized_keys.root,file=right key.pub");
    let _host = Emulator(qemu.stdout(Stdio::null()).spawn().unwrap());

    let exec = |flag| workdir.kharness(&["target", flag, "exec", "echo", "in"]);
    let is_up = || Run::of(&mut exec("--no-sftp")).code == Some(0);
    eventually("the host is up", is_up);
    for known_hosts in ["--ssh-known-hosts=empty", "--ssh-known-hosts=changed"] {
        expect(
            &mut exec(known_hosts),
            3,
            &["Host key verification failed", "check the host's key"],
        );
    }
    assert_eq!(workdir.read("empty"), "");
    expect(
        &mut exec("--ssh-key=wrong key"),
        3,
        &["Permission denied", "--ssh-key"],
    );

    let set =
        r#"exec sh -c 'echo "root:$(mkpasswd -m sha256 "open sesame"):1::::::" >/etc/shadow'"#;
    succeed(&mut workdir.script(&[], set));
    let with = |password| {
        let mut exec = exec("--ssh-key=wrong key");
        Run::of(exec.env("KHARNESS_SSH_PASSWORD", password))
    };
    assert_eq!(with("open sesame").exits(0).stdout, "in\n");
    assert!(!with("open barley").exits(3).stderr.contains("barley"));

    let args = ["--boot-timeout=300", "--keep-target", "--plugin=log"];
    expect(
        &mut workdir.tests("conformance", &args),
        0,
        &["13 tests passed, 0 failed, 2 skipped"],
    );

    let litter = "exec rm /usr/lib/sftp-server\nupload empty litter";
    succeed(&mut workdir.script(&[], litter));
    expect(
        &mut workdir.tests("conformance", &["sftp"]),
        0,
        &["1 skipped", "the target lacks sftp"],
    );
    // A reset command gives even the first test a fresh host, and leaves a shell's host alone.
    let reset = format!(
        "--reset-command={:?} target exec reboot || :",
        env!("CARGO_BIN_EXE_kharness")
    );
    succeed(&mut workdir.script(&[&reset], "exec cat litter"));
    let args = ["finds_no_file", "--boot-timeout=300", &reset];
    expect(&mut workdir.tests("trials", &args), 0, &["1 tests passed"]);
    workdir.assert_tidy();
}
