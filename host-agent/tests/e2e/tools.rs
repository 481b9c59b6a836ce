//! `kharness doctor`, `kharness policy`, the settings file, and the scripts.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Run, checkout, clean_command, example, kharness};

#[test]
fn the_doctor_passes_this_machine_and_says_how_to_get_a_missing_qemu() {
    Run::of(kharness().arg("doctor"))
        .exits(0)
        .says("QEMU emulator version");
    let bare = Run::of(kharness().arg("doctor").env("PATH", "/nonexistent"));
    bare.exits(3).says("apt-get install qemu-system-x86");
}

#[test]
fn the_policy_names_file_and_line_and_obeys_the_settings() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
    let policy = || Run::of(kharness().current_dir(&folder).args(["policy", "."]));
    policy().exits(2).says("no Rust file");
    let missing = Run::of(kharness().args(["policy", "nowhere"]));
    missing.exits(2).says("nowhere: No such file");
    write(
        "mm.rs",
        "#[kharness::test]\nfn a() {\n    check!(heap_init());\n}\n",
    );
    policy().exits(1).says("mm.rs:3: ").says("heap_init");
    write("kharness.toml", "[policy]\nallow = ['heap_init']\n");
    policy().exits(0).says("tests 1, findings 0");
    write("broken.rs", "\nfn fn() {}");
    policy().exits(2).says("broken.rs:2: ");
}

#[test]
fn flags_beat_variables_which_beat_the_file_beside_the_image() {
    let folder = tempfile::tempdir().unwrap();
    let [image, settings] = ["kernel", "kharness.toml"].map(|name| folder.path().join(name));
    fs::copy(example(), &image).unwrap();
    let print = || {
        let mut agent = kharness();
        agent.arg("run").arg(&image).arg("--print-qemu");
        agent
    };
    fs::write(&settings, "memory = 101").unwrap();
    Run::of(&mut print()).exits(0).says("-m 101");
    Run::of(print().env("KHARNESS_MEMORY", "102")).says("-m 102");
    Run::of(print().env("KHARNESS_MEMORY", "102").arg("--memory=103")).says("-m 103");

    fs::write(&settings, "qemu = 'their-program'").unwrap();
    Run::of(print().current_dir(checkout("docs")))
        .exits(2)
        .says("--config");
    Run::of(print().current_dir(&folder))
        .exits(0)
        .says("their-program");
}

#[test]
fn the_test_script_works_from_any_folder_and_refuses_what_it_does_not_know() {
    let folder = tempfile::tempdir().unwrap();
    let script = |arguments: &[&str], variables: &[(&str, &str)]| {
        let mut bash = clean_command("bash");
        bash.current_dir(&folder)
            .arg(checkout("scripts/test.sh"))
            .args(arguments);
        Run::of(bash.envs(variables.iter().copied()))
    };
    let quiet = script(
        &["SUITE=ob", "QUIET=1", "JSON=a report.json"],
        &[("SUITE", "fs")],
    );
    let quiet = quiet.with_report(&folder.path().join("a report.json"));
    assert!(
        quiet
            .exits(0)
            .tests()
            .all(|test| test.json["category"] == "ob")
    );
    assert!(
        quiet.stdout.starts_with("=== ") && quiet.tests().count() > 0,
        "{quiet}"
    );

    let parity = script(&[], &[("CI_PARITY", "1"), ("SUITE", "mm")]);
    parity
        .exits(0)
        .says("/usr/bin/qemu-system-x86_64")
        .says("TCG");
    script(&["SUITE=none"], &[]).exits(2).says("sched");
    script(&["SUIT=mm"], &[])
        .exits(2)
        .says("unknown key 'SUIT'");
    script(&["QUIET=maybe"], &[]).exits(2).says("QUIET must be");
}

#[test]
fn setup_names_what_is_missing_where_it_cannot_install() {
    let folder = tempfile::tempdir().unwrap();
    for program in ["bash", "dirname"] {
        symlink(format!("/bin/{program}"), folder.path().join(program)).unwrap();
    }
    let setup = Run::of(clean_command(checkout("scripts/setup")).env("PATH", folder.path()));
    setup
        .exits(3)
        .says("qemu-system-x86")
        .says("Rust is missing");
}
