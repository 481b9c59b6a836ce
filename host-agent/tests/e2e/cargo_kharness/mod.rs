//! `cargo kharness init` and `cargo kharness test`, on kernels that know nothing of kharness.

mod linker_scripts;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::support::{Run, checkout, clean_command, example, kharness, run};

/// A user's folder. Its build folder stays, so that a second check compiles little.
struct Project(PathBuf);

impl Project {
    fn new(name: &str, files: &[(&str, &str)]) -> Self {
        let project = Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
        _ = fs::remove_dir_all(&project.0);
        files
            .iter()
            .for_each(|(file, text)| project.write(file, text));
        project
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.0.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap()
    }

    fn command(&self, words: &str) -> Command {
        let agent = Path::new(env!("CARGO_BIN_EXE_cargo-kharness")).with_file_name("");
        let path = env::var_os("PATH").unwrap();
        let path = env::join_paths([agent].into_iter().chain(env::split_paths(&path)));
        let mut cargo = clean_command("cargo");
        cargo.env("PATH", path.unwrap()).env_remove("RUSTC_WRAPPER");
        cargo.env("CARGO_TARGET_DIR", self.0.with_extension("target"));
        cargo
            .current_dir(&self.0)
            .arg("kharness")
            .args(words.split(' '));
        cargo
    }

    fn cargo_kharness(&self, words: &str) -> Run {
        Run::reported(&mut self.command(words))
    }
}

/// No frame pointers, no debug information, no optimisation and no runner.
const CONFIG: &str = r#"[build]
target = "x86_64-unknown-none"
rustflags = ["-Crelocation-model=static", "-Clink-arg=-Tkharness-boot.ld", "--cfg=mine", "-Aunexpected_cfgs"]
rustc-wrapper = "./wrapper"
[profile.dev]
debug = false
"#;

const TESTS: &str = r#"use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
#[kharness::test]
fn keeps_flags() {
    kharness::check!(cfg!(mine) && cfg!(debug_assertions));
}
#[kharness::test]
fn searches() {
    let add = |n: &AtomicU32| _ = n.fetch_add(1, SeqCst);
    kharness::race::explore(AtomicU32::default, add, add, |n| assert_eq!(n.load(SeqCst), 2));
}
#[kharness::test]
#[ignore]
fn leaks() {
    core::mem::forget(core::hint::black_box(crate::greeting("line 14")));
}
"#;

const SECOND_TESTS: &str = r#"#[kharness::test]
fn keeps_flags() {}
#[kharness::test(category = "lone")]
fn only_here() {}
"#;

/// One test, since the project compiles its own copy of the harness.
#[test]
fn a_workspace_is_joined_and_tested_with_its_own_flags() {
    let boot = checkout("boot/direct");
    let manifest = format!(
        "# Mine\r\n[package]\r\nname = 'os'\r\nedition = '2021'\r\n\r\n[dependencies]\r\n\
         kharness-boot = {{ path = {boot:?} }} # It boots\r\nlinked_list_allocator = '0.10'\r\n"
    );
    let main = fs::read_to_string(checkout("host-agent/src/template/src/main.rs")).unwrap();
    let main = main.replace("arena!(1024", "arena!(2048");
    let project = Project::new(
        "joined kernel",
        &[
            ("Cargo.toml", "[workspace]\nmembers = ['os']\n"),
            (".cargo/config.toml", CONFIG),
            (
                "wrapper",
                "#!/bin/sh\necho \"$@\" >>\"$0.log\"\nexec \"$@\"\n",
            ),
            ("os/Cargo.toml", &manifest),
            ("os/src/lib.rs", "#![no_std]\n"),
            ("os/src/main.rs", &main),
            ("os/src/tests.rs", TESTS),
        ],
    );
    Run::of(
        clean_command("chmod")
            .arg("+x")
            .arg(project.0.join("wrapper")),
    )
    .exits(0);
    let early = project.cargo_kharness("test");
    early.exits(2).says("cargo kharness init");

    let init = project.cargo_kharness("init");
    init.exits(0)
        .says("+harness = false")
        .says("kharness::on_panic");
    let edited = ["Cargo.toml", "os/Cargo.toml"].map(|file| project.read(file));
    assert!(edited[0].contains("resolver = \"2\""), "{init}");
    assert!(edited[1].starts_with(&manifest), "{}", edited[1]);
    assert!(!edited[1].replace("\r\n", "").contains('\n'));
    project
        .cargo_kharness("init")
        .exits(0)
        .says("needs no change");
    assert_eq!(
        ["Cargo.toml", "os/Cargo.toml"].map(|file| project.read(file)),
        edited
    );

    let green = project.cargo_kharness("test");
    green.exits(0).test("keeps_flags").is("passed");
    green.test("searches").is("passed").says("schedules");
    assert!(project.read("Cargo.lock").contains("yaxpeax-x86"));
    let compiled = project.read("wrapper.log");
    let own = compiled
        .lines()
        .find(|line| line.contains(" os/src/lib.rs"));
    assert!(own.unwrap().contains("-Copt-level=1"), "{compiled}");

    an_image_keeps_its_detectors(&project);
    a_copy_is_checked_for_lost_tests(&project);
    linker_scripts::each_wrong_one_is_refused_with_lines_that_mend_it(&project);
    project.write("os/src/bin/second/main.rs", &main);
    project.write("os/src/bin/second/tests.rs", SECOND_TESTS);
    project.cargo_kharness("init").exits(2).says("--bin second");
    project.cargo_kharness("init --bin second").exits(0);
    two_programs_give_one_report(&project);
    cargos_settings_for_a_runner_hold(&project);
    a_failed_build_leaves_a_red_report(&project);
}

fn an_image_keeps_its_detectors(project: &Project) {
    let built = project.cargo_kharness("test --no-run");
    let image = Path::new(built.exits(0).stdout.trim_end());
    assert!(image.starts_with(project.0.with_extension("target").join("kharness")));
    let leak = run(image, &["--ignored"]);
    leak.exits(1).test("leaks").is("leaked").says("tests.rs:14");
}

fn a_copy_is_checked_for_lost_tests(project: &Project) {
    project.write(
        "os/src/tests.rs",
        &format!("{TESTS}#[test]\nfn lost() {{}}"),
    );
    let built = project.cargo_kharness("test --no-run");
    let copy = project.0.join("copy.elf");
    fs::copy(built.exits(0).stdout.trim_end(), &copy).unwrap();
    let mut agent = kharness();
    agent.arg("run").arg(&copy);
    Run::of(&mut agent).exits(0).says("warning: cannot check");
    Run::of(agent.env("CARGO_TARGET_DIR", project.0.with_extension("target")))
        .exits(2)
        .says("os/src/tests.rs:16: a plain #[test]");
    project.write("os/src/tests.rs", TESTS);
}

/// This is what `make test` runs.
#[test]
fn a_copy_of_the_example_is_checked_from_any_folder() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(example(), folder.path().join("copy.elf")).unwrap();
    let listed = Run::of(kharness().current_dir(&folder).args(["list", "copy.elf"]));
    assert!(!listed.exits(0).stderr.contains("cannot check"), "{listed}");
}

fn two_programs_give_one_report(project: &Project) {
    let both = project.cargo_kharness("test -- --include-ignored");
    both.exits(1).test("leaks").is("leaked");
    for name in ["only_here", "keeps_flags (os)", "keeps_flags (second)"] {
        both.test(name).is("passed");
    }
    assert_eq!(both.stdout.matches("=== ").count(), 1, "{both}");

    for words in ["test only_here", "test -- --category lone"] {
        let one = project.cargo_kharness(words);
        assert_eq!(one.exits(0).tests().count(), 1, "{one}");
    }
    project
        .cargo_kharness("test nothing")
        .exits(2)
        .says("none of the 5");
    project
        .cargo_kharness("test -- --category lone,typo")
        .exits(2)
        .says("`typo`");
    project
        .cargo_kharness("test -- --list")
        .exits(0)
        .says("5 tests");

    project
        .cargo_kharness("test -- --coverage both.info")
        .exits(0);
    let lcov = project.read("both.info");
    assert!(
        lcov.contains("os/src/tests.rs") && lcov.contains("second/main.rs"),
        "{lcov}"
    );
}

fn cargos_settings_for_a_runner_hold(project: &Project) {
    let runner = "[target.x86_64-unknown-none]\nrunner = 'kharness runner --ignored'\n";
    project.write(".cargo/config.toml", &format!("{CONFIG}{runner}"));
    project
        .cargo_kharness("test")
        .exits(1)
        .test("leaks")
        .is("leaked");

    let variable = "[env]\nKHARNESS_CATEGORY = 'lone'\n";
    project.write(".cargo/config.toml", &format!("{CONFIG}{variable}"));
    assert_eq!(project.cargo_kharness("test").exits(0).tests().count(), 1);

    project.write("os/kharness.toml", "no_such_key = 1");
    project.cargo_kharness("test").exits(2).says("no_such_key");
}

fn a_failed_build_leaves_a_red_report(project: &Project) {
    project.write("os/src/tests.rs", "broken");
    let broken = project.cargo_kharness("test");
    broken.exits(3).says("os/src/tests.rs:1");
    broken.test("(run)").is("failed").says("did not build");
    project.cargo_kharness("test --no-such-flag").exits(2);
}

#[test]
fn init_keeps_a_dependency_that_is_there_and_a_library_with_host_tests() {
    let harness = checkout("harness");
    let manifest = format!(
        "[package]\nname = 'old'\nedition = '2018'\n[workspace]\n\
         [dependencies.kh]\npackage = 'kharness'\npath = {harness:?}\ndefault-features = false\n"
    );
    let project = Project::new(
        "old kernel",
        &[
            ("Cargo.toml", &manifest),
            (
                ".cargo/config.toml",
                "[target.'cfg(target_os = \"none\")']\nrunner = 'boot.sh'",
            ),
            ("src/lib.rs", "#![no_std]\n#[test]\nfn on_the_host() {}"),
            ("src/main.rs", "#![no_std]\n#![no_main]"),
        ],
    );
    let init = project.cargo_kharness("init");
    init.exits(0)
        .says("`boot.sh`")
        .says("cargo kharness test --bin old");
    let edited: toml::Table = project.read("Cargo.toml").parse().unwrap();
    assert_eq!(edited["workspace"]["resolver"].as_str(), Some("2"));
    let for_tests = &edited["dev-dependencies"]["kh"];
    assert_eq!(for_tests["features"][0].as_str(), Some("enabled"));
    assert_eq!(for_tests["default-features"].as_bool(), Some(false));
    assert!(!edited.contains_key("lib") && !project.0.join("vendor").exists());
    project
        .cargo_kharness("init --path src")
        .exits(2)
        .says("is not the crate");
}
