//! An image that was built with the first release still runs under this agent.

use std::path::{Path, PathBuf};

use crate::support::{Run, checkout, clean_command, line_of, run};

const RELEASE: &str = "086e424";
const KERNEL: &str = "host-agent/tests/samples/protocol-1-kernel.rs";

const MANIFEST: &str = r#"
[package]
name = "old"
edition = "2024"

[[bin]]
name = "old"
path = "KERNEL"

[dependencies]
kharness = { path = "../harness", features = ["enabled", "races"] }
kharness-boot = { path = "../boot/direct" }
linked_list_allocator = "0.10"

[profile.dev]
opt-level = 1
debug = "limited"
incremental = false

[workspace]
"#;

/// Builds [`KERNEL`] in place of the release's example, whose lock file it keeps. The archive's
/// files have the commit's time, so cargo builds them only once.
fn old_image() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("protocol-1");
    std::fs::create_dir_all(&folder).unwrap();
    let archive = folder.join("release.tar");
    let mut git = clean_command("git");
    git.args(["archive", "-o"]).arg(&archive).arg(RELEASE);
    git.args([
        "Cargo.toml",
        "harness",
        "boot/direct",
        "kernel-example/Cargo.lock",
    ]);
    Run::of(&mut git).exits(0);
    Run::of(
        clean_command("tar")
            .current_dir(&folder)
            .arg("-xf")
            .arg(&archive),
    )
    .exits(0);

    let package = folder.join("kernel-example");
    let manifest = MANIFEST.replace("KERNEL", checkout(KERNEL).to_str().unwrap());
    std::fs::write(package.join("Cargo.toml"), manifest).unwrap();
    let flags =
        "-Crelocation-model=static -Cforce-frame-pointers=yes -Clink-arg=-Tkharness-boot.ld";
    let mut cargo = clean_command("cargo");
    cargo.current_dir(&package).env("RUSTFLAGS", flags);
    Run::of(cargo.args(["build", "--quiet", "--target", "x86_64-unknown-none"])).exits(0);
    package.join("target/x86_64-unknown-none/debug/old")
}

#[test]
fn each_kind_of_result_reads_as_it_did() {
    let image = old_image();
    let all = run(&image, &["--quiet"]);
    all.exits(1)
        .says("=== 3 tests passed, 4 failed, 0 skipped, 0 pending, 2 leaked");
    all.says("INCOMPLETE search");
    all.test("panics_as_expected").is("passed");
    assert_eq!(all.test("passes").is("passed").log(), "a log line\n");
    for (test, status, text, line) in [
        ("fails", "failed", "check failed", "at: the check"),
        ("panics", "panicked", "on purpose", "at: the panic"),
        ("leaks", "leaked", "24 bytes", "at: the allocation"),
        (
            "leaks_on_an_error_path",
            "leaked",
            "call 2",
            "at: the allocation",
        ),
        (
            "hangs_on_an_error_path",
            "timed-out",
            "in round 1",
            "at: the hang",
        ),
        (
            "hangs_on_an_error_path",
            "timed-out",
            "call 1 (heap)",
            "at: the allocation",
        ),
    ] {
        let test = all.test(test);
        let findings = test
            .is(status)
            .says(text)
            .points_at(KERNEL, line)
            .findings();
        for hidden in ["in kharness", "in <kharness", "in old::boot"] {
            assert!(!findings.contains(hidden), "{findings}");
        }
    }
    let step = format!("protocol-1-kernel.rs:{}: ", line_of(KERNEL, "at: the race"));
    all.test("loses_an_update")
        .is("failed")
        .says("side b")
        .says(&step);

    for name in ["leaks_on_an_error_path", "loses_an_update"] {
        let findings = all.test(name).findings();
        let replay = findings
            .split_whitespace()
            .find(|word| word.starts_with("kh1/"));
        let again = run(&image, &["--replay", replay.unwrap()]);
        again.exits(1).test(name).is(all.test(name).status());
    }
}
