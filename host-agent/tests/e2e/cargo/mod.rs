//! `kharness new`, and `kharness runner` under cargo and nextest.

mod libtest;
mod lost_tests;

use std::fs;
use std::path::{Path, PathBuf};

use crate::other_kernels::cargo;
use crate::support::{Run, checkout, clean_command, kharness};

/// A kernel from `kharness new`. Its dependencies are built where the examples' are.
struct Project(PathBuf);

impl Project {
    fn new(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        _ = fs::remove_dir_all(&folder);
        Run::of(kharness().arg("new").arg(&folder)).exits(0);
        Self(folder)
    }

    fn append(&self, file: &str, text: &str) {
        let path = self.0.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, fs::read_to_string(&path).unwrap_or_default() + text).unwrap();
    }

    fn replace(&self, file: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.0.join(file)).unwrap();
        assert!(text.contains(old), "no {old:?} in {file}");
        fs::write(self.0.join(file), text.replacen(old, new, 1)).unwrap();
    }

    fn cargo(&self, words: &str) -> Run {
        // The runner is the one that `kharness new` wrote.
        let mut cargo = clean_command("cargo");
        cargo.env("CARGO_TARGET_DIR", checkout("examples/target"));
        Run::of(cargo.current_dir(&self.0).args(words.split(' ')))
    }
}

/// One test, since each project compiles its own copy of the harness.
#[test]
fn a_new_kernel_passes_and_grows_into_a_workspace() {
    let project = Project::new("new kernel");
    let run = project.cargo("test");
    run.exits(0).says("=== 3 tests passed, 0 failed");
    assert!(!run.stderr.contains("warning"), "{run}");
    project.cargo("run").exits(0).says("Hello, kernel!");
    project.cargo("fmt --check").exits(0);
    Run::of(kharness().arg("policy").arg(&project.0)).exits(0);
    let again = Run::of(kharness().arg("new").arg(&project.0));
    again.exits(2).says("is not empty");

    a_kernel_that_has_lost_its_test_module_does_not_pass(&project);
    races_are_searched_without_an_interrupt_table(&project);
    tests_of_a_dependency_are_run_or_missed_aloud(&project);
    lost_tests::each_is_named_with_its_line(&project);
    a_filter_works_beside_a_library_that_has_no_test_program(&project);
    a_program_under_tests_may_have_no_heap(&project);
    each_program_keeps_its_report(&project);
    nextest_partitions_add_up(&project);
    a_program_without_the_harness_does_not_pass(&project);
    a_linker_script_that_discards_the_tests_is_named(&project);
}

fn a_kernel_that_has_lost_its_test_module_does_not_pass(project: &Project) {
    project.replace("src/main.rs", "mod tests;", "// mod tests;\nmod tests {}");
    project
        .cargo("test")
        .exits(2)
        .says("has no #[kharness::test]");
    project.cargo("test greets").exits(0);
    project.replace("src/main.rs", "// mod tests;\nmod tests {}", "mod tests;");
}

fn races_are_searched_without_an_interrupt_table(project: &Project) {
    let tests = fs::read(project.0.join("src/tests.rs")).unwrap();
    project.append(
        "src/tests.rs",
        "#[kharness::test(cases(sound = 0, torn = 7))]
        fn searched(between: u32) {
            use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
            let write = |n: &AtomicU32| [between, 0].map(|value| n.store(value, SeqCst));
            let read = |n: &AtomicU32| {
                drop(kharness::scratch(4096));
                kharness::check_eq!([n.load(SeqCst); 20], [0; 20]);
            };
            kharness::race::explore(AtomicU32::default, |n| _ = write(n), read, |_| ());
        }",
    );
    let run = project.cargo("test searched");
    run.exits(1)
        .says("sound ... ok")
        .says("explored 3 schedules");
    run.says("7, 7]").says("has 1 preemption(s)");
    assert!(!run.stdout.contains("too long"), "{run}");

    let (with, without) = (r#"["enabled", "races"]"#, r#"["enabled"]"#);
    project.replace("Cargo.toml", with, without);
    project.cargo("test sound").exits(1).says(with);
    project.replace("Cargo.toml", without, with);
    fs::write(project.0.join("src/tests.rs"), tests).unwrap();
}

fn tests_of_a_dependency_are_run_or_missed_aloud(project: &Project) {
    project.append(
        "driver/Cargo.toml",
        "[package]\nname = 'disk-driver'\nedition = '2024'\n[lib]\ntest = false\ndoctest = false\n\
         [dependencies]\nkharness = { path = '../vendor/kharness/harness' }\n",
    );
    project.append(
        "driver/src/lib.rs",
        "#![no_std]\n#[kharness::test]\nfn reads() {}\n",
    );
    let dependency = "[dependencies]\ndisk-driver = { path = 'driver' }";
    project.replace("Cargo.toml", "[dependencies]", dependency);
    for words in ["test", "test -- --list", "run --features kharness/enabled"] {
        project.cargo(words).exits(2).says("use disk_driver as _;");
    }
    project.append("src/main.rs", "use disk_driver as _;\n");
    let run = project.cargo("test --workspace");
    run.exits(0).says("test disk_driver::reads ... ok");
}

fn a_filter_works_beside_a_library_that_has_no_test_program(project: &Project) {
    project.replace("driver/Cargo.toml", "[lib]", "[lib]\nharness = false");
    project.replace(
        "driver/src/lib.rs",
        "#![no_std]",
        "#![no_std]\n#![crate_type = \"lib\"]",
    );
    project.replace("driver/src/lib.rs", "fn reads", "fn r#match");
    let run = project.cargo("test --workspace disk_driver::r#match -- --exact");
    run.exits(0)
        .says("running 0 tests")
        .says("test disk_driver::match ... ok");
    let run = project.cargo("test --workspace match -- -Z unstable-options --format=json");
    run.exits(0)
        .says(r#""name": "disk_driver::r#match", "event": "ok""#);
}

fn a_program_under_tests_may_have_no_heap(project: &Project) {
    project.append("Cargo.toml", "[[test]]\nname = 'bare'\nharness = false\n");
    project.append(
        "tests/bare.rs",
        "#![no_std]
        #![no_main]
        use disk_driver as _;
        kharness_boot::entry!(main);
        fn main(_: kharness_boot::BootInfo) -> ! {
            let platform = kharness::Platform { heap: false, ..kharness::qemu::pc() };
            kharness::run(platform, kharness::arena!(4096))
        }
        #[panic_handler]
        fn panic(info: &core::panic::PanicInfo) -> ! {
            kharness::on_panic(info);
            kharness::qemu::debug_exit(false)
        }
        #[kharness::test(requires = \"smp\")]
        fn needs_two_cpus() {}
        #[kharness::test]
        #[ignore]
        fn is_red() { kharness::check!(false); }",
    );
    let run = project.cargo("test");
    run.exits(0).says("runs without: heap");
    run.says("=== 4 tests passed")
        .says("=== 1 tests passed, 0 failed, 2 skipped");
    // The filter matches in one program of the two.
    let run = project.cargo("test greets");
    run.exits(0)
        .says("running 1 test\n")
        .says("running 0 tests");
    project
        .cargo("test -- --ignored")
        .exits(1)
        .says("test is_red ... FAILED");
}

fn each_program_keeps_its_report(project: &Project) {
    let reports = || {
        let files = fs::read_dir(&project.0).unwrap().flatten();
        files
            .filter(|file| file.path().extension() == Some("xml".as_ref()))
            .count()
    };
    project.cargo("test -- --junit report.xml").exits(0);
    assert_eq!(reports(), 2);
    project
        .cargo("test --test bare -- --junit report.xml")
        .exits(0);
    assert_eq!(reports(), 1);
}

fn nextest_partitions_add_up(project: &Project) {
    project.append("kharness.toml", "cpus = 1\n");
    let passes = |run: &Run| run.exits(0).stderr.matches(" PASS ").count();
    let parts = ["1/2", "2/2"].map(|part| {
        passes(&project.cargo(&format!(
            "nextest run --color never --partition count:{part}"
        )))
    });
    // The test that would skip is not among them.
    assert!(parts[0] + parts[1] == 5 && !parts.contains(&0), "{parts:?}");
    project
        .cargo("nextest run --run-ignored only")
        .exits(100)
        .says("is_red");
    project.append("kharness.toml", "qemu = 'no-such-qemu'\n");
    project
        .cargo("nextest list")
        .exits(0)
        .says("tests::greets_by_name");
    fs::remove_file(project.0.join("kharness.toml")).unwrap();
}

fn a_program_without_the_harness_does_not_pass(project: &Project) {
    project.replace("src/main.rs", "if kharness::ENABLED", "if false");
    project
        .cargo("test")
        .exits(2)
        .says("holds no kharness kernel");
    project.replace("src/main.rs", "if false", "if kharness::ENABLED");
}

fn a_linker_script_that_discards_the_tests_is_named(project: &Project) {
    project.append("drop.ld", "SECTIONS { /DISCARD/ : { *(kharness_tests) } }");
    project.append(
        "build.rs",
        "fn main() { println!(\"cargo::rustc-link-arg=-Tdrop.ld\"); }",
    );
    let run = project.cargo("test");
    run.exits(2).says("KEEP(*(kharness_tests))");
}

#[test]
fn the_example_kernel_passes_under_cargo_test() {
    let run = Run::of(cargo(&checkout("kernel-example")).args(["test", "--release"]));
    run.exits(0)
        .says("test tests::tour::a_leak_can_be_expected ... ok");
}

#[test]
fn bash_completes_a_flag() {
    let script = Run::of(kharness().args(["completions", "bash"])).stdout;
    let ask = "COMP_WORDS=(kharness run --jun); COMP_CWORD=2; _kharness kharness --jun run; echo $COMPREPLY";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("script"), script + ask).unwrap();
    let bash = Run::of(clean_command("bash").arg(folder.path().join("script")));
    assert_eq!(bash.stdout, "--junit\n", "{bash}");
}
