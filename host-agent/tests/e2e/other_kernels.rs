//! The kernels under `examples/`: other boot loaders and other architectures, by `cargo test`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use object::{Object, ObjectSection, SectionKind};

use crate::support::{Run, checkout, clean_command, kharness, line_of};

const TESTS: &str = "examples/tests.rs";

/// Cargo in `folder`, with the agent under test as its runner.
pub fn cargo(folder: &Path) -> Command {
    let mut cargo = clean_command("cargo");
    let runner = format!("{} runner", env!("CARGO_BIN_EXE_kharness"));
    for target in [
        "X86_64_UNKNOWN_NONE",
        "AARCH64_UNKNOWN_NONE_SOFTFLOAT",
        "RISCV64GC_UNKNOWN_NONE_ELF",
        "THUMBV7M_NONE_EABI",
    ] {
        cargo.env(format!("CARGO_TARGET_{target}_RUNNER"), &runner);
    }
    cargo.current_dir(folder);
    cargo
}

fn example(name: &str) -> PathBuf {
    checkout("examples").join(name)
}

/// Builds by a cargo command, and gives the program.
fn program(name: &str, command: &[&str]) -> PathBuf {
    let built = Run::of(
        cargo(&example(name))
            .args(command)
            .arg("--message-format=json"),
    );
    let messages = built.exits(0).stdout.lines();
    let mut messages = messages.flat_map(serde_json::from_str::<serde_json::Value>);
    let program = messages.find_map(|message| message["executable"].as_str().map(PathBuf::from));
    program.unwrap()
}

fn test_program(name: &str) -> PathBuf {
    program(name, &["test", "--no-run"])
}

#[track_caller]
fn names_line(run: &Run, test: &str, marker: &str) {
    let place = format!("tests.rs:{}", line_of(TESTS, marker));
    run.test(test).says(&place);
}

/// Runs the planted bugs and their neighbours, and checks each verdict.
fn judges_each_test(name: &str) -> Run {
    let run = Run::reported(cargo(&example(name)).args(["test", "--", "--include-ignored"]));
    run.exits(1);
    for (test, status) in [
        ("a_copy_has_the_same_length", "passed"),
        ("a_copy_ends_where_the_original_does", "passed"),
        ("a_failed_allocation_is_an_error", "passed"),
        ("no_error_path_leaks", "passed"),
        ("fails", "failed"),
        ("panics", "panicked"),
        ("leaks", "leaked"),
        ("leaks_on_an_error_path", "leaked"),
        ("hangs", "timed-out"),
        ("changes_the_interrupt_mask", "failed"),
        ("restores_the_interrupt_mask", "passed"),
        ("the_run_goes_on", "passed"),
    ] {
        run.test(test).is(status);
    }
    let search = run.test("no_count_is_lost");
    match name {
        "bootloader" => search.is("passed").says("page tables are not mapped"),
        "multiboot2" => search.is("passed").says("explored 2 schedules"),
        _ => search.is("skipped").says("runs on x86_64 only"),
    };
    run.says("this kernel runs without: threads");
    run.test("leaks").says("24 bytes");
    run.test("leaks_on_an_error_path").says("call 2");
    names_line(&run, "fails", "// fails");
    names_line(&run, "panics", "// panics here");
    names_line(&run, "hangs", "// calls what hangs");
    run
}

fn has_backtraces(run: &Run) {
    names_line(run, "panics", "// calls what panics");
    names_line(run, "leaks", "// allocates");
    names_line(run, "leaks", "// leaks");
    run.test("blocks")
        .says("the test's own thread is on no CPU");
    names_line(run, "blocks", "// blocks here");
    names_line(run, "blocks", "// calls what blocks");
    assert!(!run.test("hangs").findings().contains("on no CPU"), "{run}");
}

/// Runs the command that `--gdb` prints, and asks gdb where the kernel stands.
fn stops_in_gdb(name: &str) {
    let mut agent = kharness();
    agent
        .current_dir(example(name))
        .env("CARGO_MANIFEST_DIR", example(name));
    agent.arg("run").arg(test_program(name));
    agent.args(["--gdb", "the_run_goes_on"]);
    let mut agent = agent
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(agent.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let attach = lines.find_map(|line| Some(line.split_once("attach with: ")?.1.to_owned()));
    let script = format!(
        "{} -batch -ex 'info symbol $pc' -ex detach",
        attach.unwrap()
    );
    let gdb = Run::of(clean_command("sh").args(["-c", &script]));
    if !gdb.stdout.contains("the_run_goes_on") {
        agent.kill().unwrap();
    }
    let ended = agent.wait().unwrap();
    gdb.says("the_run_goes_on");
    assert!(ended.success());
}

#[test]
fn aarch64() {
    has_backtraces(&judges_each_test("aarch64"));
}

#[test]
fn riscv64() {
    has_backtraces(&judges_each_test("riscv64"));
}

#[test]
fn higher_half_by_grub_with_no_serial_input_and_no_clock() {
    let run = judges_each_test("multiboot2");
    has_backtraces(&run);
    run.says("runs without: threads clock serial-input");
    let test = run.test("runs_only_with_a_clock");
    test.is("skipped").says("requires clock");
}

#[test]
fn position_independent_by_the_bootloader_crate() {
    let run = judges_each_test("bootloader");
    has_backtraces(&run);
    run.test("runs_only_with_a_clock").is("passed");
    stops_in_gdb("bootloader");
}

#[test]
fn cortex_m3() {
    judges_each_test("cortex-m3");
    // Its way to exit is a reset, which must not count as a crash.
    Run::of(cargo(&example("cortex-m3")).arg("test")).exits(0);
}

/// The bytes of flash and of static RAM that the Cortex-M firmware takes with these features.
fn footprint(features: &str) -> [u64; 2] {
    const RAM: u64 = 0x2000_0000;
    // Panics name their files, and the figure should not depend on where those lie.
    let registry = Path::new(env!("CARGO_HOME")).join("registry/src");
    let registries = std::fs::read_dir(registry).into_iter().flatten().flatten();
    let folders = registries.map(|folder| folder.path()).chain([checkout("")]);
    let flags = folders.map(|folder| format!("--remap-path-prefix={}=", folder.display()));
    let config = format!(
        "target.thumbv7m-none-eabi.rustflags={:?}",
        Vec::from_iter(flags)
    );
    let command = [
        "build",
        "--release",
        "--features",
        features,
        "--config",
        &config,
    ];
    let bytes = std::fs::read(program("cortex-m3", &command)).unwrap();
    let (mut flash, mut ram) = (0, 0);
    for section in object::File::parse(&*bytes).unwrap().sections() {
        let is_in_ram = section.address() >= RAM;
        if section.address() != 0 && section.kind() != SectionKind::UninitializedData {
            flash += section.size();
        }
        ram += if is_in_ram { section.size() } else { 0 };
    }
    [flash, ram]
}

#[test]
fn the_harness_fits_its_budget_on_a_cortex_m3() {
    let (without, with) = (footprint(""), footprint("kharness/enabled"));
    let [flash, ram] = [0, 1].map(|kind| with[kind] - without[kind]);
    println!("the harness takes {flash} bytes of flash and {ram} of RAM");
    assert!(
        (8 * 1024..=20 * 1024).contains(&flash),
        "{flash} bytes of flash"
    );
    assert!((1024..=2 * 1024).contains(&ram), "{ram} bytes of RAM");
}

#[test]
fn a_kernel_with_no_tests_boots_by_cargo_run() {
    for name in ["aarch64", "riscv64", "multiboot2"] {
        Run::of(cargo(&example(name)).arg("run")).exits(0);
    }
}

/// The AArch64 kernel as `objcopy -O binary` would give it. QEMU loads that 512 KiB into RAM.
fn flatten(elf: &Path) -> Vec<u8> {
    let bytes = std::fs::read(elf).unwrap();
    let (file, mut binary) = (object::File::parse(&*bytes).unwrap(), Vec::new());
    let loaded = file.sections().filter(|section| section.address() != 0);
    for section in loaded.filter(|section| section.kind() != SectionKind::UninitializedData) {
        binary.resize((section.address() - file.entry()) as usize, 0);
        binary.extend(section.data().unwrap());
    }
    binary
}

#[test]
fn a_raw_binary_boots_with_its_elf_file_and_with_no_other() {
    let (folder, elf) = (tempfile::tempdir().unwrap(), test_program("aarch64"));
    let (path, mut binary) = (folder.path().join("kernel8.img"), flatten(&elf));
    let run = |binary: &[u8]| {
        std::fs::write(&path, binary).unwrap();
        Run::of(kharness().arg("run").arg(&path).arg("--elf").arg(&elf))
    };
    run(&binary).exits(0).says("=== 6 tests passed");
    binary[100] ^= 1;
    run(&binary).exits(2).says("is not the kernel in");
}

#[test]
fn a_raw_binary_from_an_image_command_has_its_kernels_architecture() {
    let (folder, elf) = (tempfile::tempdir().unwrap(), program("aarch64", &["build"]));
    std::fs::write(folder.path().join("flat"), flatten(&elf)).unwrap();
    let config = folder.path().join("kharness.toml");
    std::fs::write(&config, "image_command = 'cp flat $KHARNESS_IMAGE'").unwrap();
    Run::of(
        kharness()
            .arg("runner")
            .arg(&elf)
            .arg("--config")
            .arg(&config),
    )
    .exits(0);
}

#[test]
fn an_image_command_must_make_an_image_of_the_kernel_that_it_is_given() {
    let (folder, elf) = (tempfile::tempdir().unwrap(), test_program("aarch64"));
    std::fs::copy(&elf, folder.path().join("stale")).unwrap();
    let config = folder.path().join("kharness.toml");
    for (command, code, says) in [
        ("cp $KHARNESS_ELF $KHARNESS_IMAGE", 0, "=== 6 tests passed"),
        ("cp stale $KHARNESS_IMAGE", 3, "did not put this kernel"),
        ("true", 3, "made none"),
        ("echo no $((40 + 2)); exit 7", 3, "no 42"),
    ] {
        std::fs::write(&config, format!("image_command = '{command}'")).unwrap();
        let run = Run::of(kharness().arg("run").arg(&elf).arg("--config").arg(&config));
        run.exits(code).says(says);
    }
}
