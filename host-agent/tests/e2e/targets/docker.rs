//! The Docker target. `scripts/check` leaves this module out where no engine runs.

use std::fs::File;
use std::process::Command;

use rustix::process::Signal;

use super::{Workdir, check, eventually, expect, signal, start_until, succeed};
use crate::support::checkout;

fn docker(args: &[&str]) -> String {
    succeed(Command::new("docker").args(args))
}

/// An image of busybox that only this test uses, and a workdir whose settings choose it.
struct Image(String);

impl Image {
    fn import() -> (Self, Workdir) {
        let workdir = Workdir::new();
        let name = format!("kharness-test-{:016x}", fastrand::u64(..));
        let archive = File::create(workdir.path("root.tar")).unwrap();
        succeed(Command::new(checkout("scripts/busybox-root")).stdout(archive));
        succeed(&mut workdir.command("docker", &["import", "root.tar", &name]));
        let args = format!("['--network=none', '--label={name}']");
        workdir.write(
            "kharness.toml",
            format!("[target]\ndocker_image = '{name}'\ndocker_args = {args}"),
        );
        (Self(name), workdir)
    }

    fn containers(&self) -> Vec<String> {
        let listed = docker(&[
            "ps",
            "--all",
            "--quiet",
            &format!("--filter=label={}", self.0),
        ]);
        listed.lines().map(String::from).collect()
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let left = self.containers();
        left.iter()
            .for_each(|container| drop(docker(&["rm", "--force", container])));
        let _ = Command::new("docker").args(["rmi", &self.0]).output();
        assert!(
            left.is_empty() || std::thread::panicking(),
            "containers stayed: {left:?}"
        );
    }
}

#[test]
fn conforms() {
    let (_image, workdir) = Image::import();
    let mut tests = workdir.tests("conformance", &["--include-ignored", "--keep-target"]);
    expect(
        &mut tests,
        0,
        &["12 tests passed, 0 failed, 3 skipped", "lacks ssh, sftp"],
    );
    workdir.assert_tidy();
}

#[test]
fn each_test_gets_a_container_that_goes_however_the_test_ends() {
    let (_image, workdir) = Image::import();
    workdir.write("tmp/litter", "");
    let args = [
        "state::",
        "returns_an_error",
        "logs",
        "--plugin=log",
        "--junit=junit.xml",
    ];
    expect(
        &mut workdir.tests("trials", &args),
        1,
        &["3 tests passed, 1 failed"],
    );
    assert!(workdir.read("junit.xml").contains("from the target42"));
}

#[test]
fn no_container_stays_after_a_signal() {
    let (image, workdir) = Image::import();
    let tests = start_until(
        &mut workdir.tests("trials", &["waits", "--nocapture"]),
        "sleep 600",
    );
    assert_eq!(image.containers().len(), 1);
    signal(&tests, Signal::INT);
    check(tests.wait_with_output().unwrap(), 1, &["interrupted"]);
    assert_eq!(image.containers().len(), 0);
    workdir.assert_tidy();

    let script = "restart\nexec sh -c 'echo running; sleep 600'";
    let mut shell = start_until(&mut workdir.script(&[], script), "running");
    shell.kill().and_then(|()| shell.wait()).unwrap();
    eventually("the container is gone", || image.containers().is_empty());
}

#[test]
fn a_container_that_dies_is_an_error_and_no_exit_code() {
    let (image, workdir) = Image::import();
    let mut exec = workdir.kharness(&["target", "exec", "sh", "-c", "echo running; sleep 600"]);
    let exec = start_until(&mut exec, "running");
    docker(&["kill", &image.containers()[0]]);
    check(
        exec.wait_with_output().unwrap(),
        3,
        &["the target went away during `sh`"],
    );
}

#[test]
fn an_archive_serves_as_the_image_and_a_restart_keeps_the_files() {
    let (image, workdir) = Image::import();
    succeed(&mut workdir.command("docker", &["save", "--output=an image.tar", &image.0]));
    docker(&["rmi", &image.0]);
    let script = "upload kharness.toml /copy\nrestart\ndownload /copy -name\nexec sh -c 'exit 7'";
    expect(
        &mut workdir.script(&["--docker-image=an image.tar"], script),
        7,
        &[],
    );
    assert_eq!(workdir.read("-name"), workdir.read("kharness.toml"));
}

#[test]
fn a_missing_image_or_engine_is_named() {
    let workdir = Workdir::new();
    let exec = |image| workdir.kharness(&["target", "--docker-image", image, "exec", "true"]);
    expect(
        &mut exec("kharness-no-such-image"),
        2,
        &["No such image", "docker pull"],
    );
    expect(
        &mut exec("missing.tar"),
        2,
        &["there is no image archive missing.tar"],
    );
    expect(&mut exec("kharness.toml"), 3, &["docker save"]);
    // A socket's path has to be short.
    let empty = tempfile::tempdir_in("/tmp").unwrap();
    let stopped = format!("unix://{}/socket", empty.path().display());
    expect(
        exec("any").env("DOCKER_HOST", stopped),
        3,
        &["start the Docker engine"],
    );
    expect(
        exec("any").env("PATH", empty.path()),
        3,
        &["cannot start docker"],
    );
}
