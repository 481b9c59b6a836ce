//! Crashes that a kernel cannot report, so that the agent reads them from its memory. Each kernel
//! is a copy of an example with a bug planted in it.

use std::path::{Path, PathBuf};

use crate::other_kernels::cargo;
use crate::support::{Run, checkout, clean_command};

/// A copy of an example, with each `(text, addition)` added after that text in its `main.rs`.
pub fn planted(example: &str, bug: &str, additions: &[(&str, &str)]) -> PathBuf {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{example}-{bug}"));
    let (examples, original) = (checkout("examples"), checkout("examples").join(example));
    Run::of(clean_command("cp").arg("-aT").arg(&original).arg(&copy)).exits(0);
    let (top, examples) = (checkout(""), examples.to_str().unwrap());
    // The copies share the examples' build folder, so each needs a name of its own.
    for (file, text, replacement) in [
        (
            "Cargo.toml",
            "name = \"example-",
            &*format!("name = \"{bug}-"),
        ),
        ("Cargo.toml", "../../", top.to_str().unwrap()),
        ("src/main.rs", "../../", &format!("{examples}/")),
        ("kharness.toml", "../", &format!("{examples}/")),
    ] {
        if let Ok(old) = std::fs::read_to_string(copy.join(file)) {
            std::fs::write(copy.join(file), old.replace(text, replacement)).unwrap();
        }
    }
    let mut main = std::fs::read_to_string(copy.join("src/main.rs")).unwrap();
    for (text, addition) in additions {
        assert_eq!(main.matches(text).count(), 1, "{text} in {example}");
        main = main.replace(text, &format!("{text} {addition}"));
    }
    std::fs::write(copy.join("src/main.rs"), main).unwrap();
    copy
}

/// The boot timeout is so long that only a reported crash ends the run.
pub fn cargo_test(folder: &Path, arguments: &[&str]) -> Run {
    let mut cargo = cargo(folder);
    cargo
        .args(["test", "--target-dir"])
        .arg(checkout("examples/target"));
    Run::reported(cargo.args(["--", "--boot-timeout", "600"]).args(arguments))
}

pub const BEFORE_THE_RUN: &str = "if kharness::ENABLED {";

fn reports_an_early_panic(example: &str) {
    let panic =
        r#"assert!(core::hint::black_box(false), "no {} found", core::hint::black_box("timer"));"#;
    // The handler's own work shows that `on_panic` returned.
    let handler = "#[inline(never)] fn after_on_panic() { while core::hint::black_box(true) {} } after_on_panic();";
    let additions = [
        (BEFORE_THE_RUN, panic),
        ("kharness::on_panic(info);", handler),
    ];
    let folder = planted(example, "early-panic", &additions);
    let main = std::fs::read_to_string(folder.join("src/main.rs")).unwrap();
    let line = main.lines().position(|line| line.contains(panic)).unwrap() + 1;
    let run = cargo_test(&folder, &[]);
    run.exits(3).says("after_on_panic");
    run.says(&format!("src/main.rs:{line}: panicked: no timer found"));
    assert!(!run.stderr.contains("timed out"), "{run}");
}

#[test]
fn an_early_panic_on_x86_64_in_a_kernel_that_was_moved() {
    reports_an_early_panic("bootloader");
}

#[test]
fn an_early_panic_on_aarch64() {
    reports_an_early_panic("aarch64");
}

#[test]
fn an_early_panic_on_riscv64() {
    reports_an_early_panic("riscv64");
}

#[test]
fn an_early_panic_on_a_cortex_m3() {
    reports_an_early_panic("cortex-m3");
}

#[test]
fn an_early_panic_with_a_handler_that_ends_qemu() {
    let panic = r#"assert!(core::hint::black_box(false), "no timer found");"#;
    let handler = "if core::hint::black_box(true) { kharness::qemu::debug_exit(false) }";
    let additions = [
        (BEFORE_THE_RUN, panic),
        ("kharness::on_panic(info);", handler),
    ];
    cargo_test(&planted("bootloader", "early-exit", &additions), &[])
        .exits(3)
        .says("panicked: no timer found");
}

#[test]
fn an_early_fault_with_a_handler_that_resets() {
    let fault = r#"#[inline(never)] fn probe() { unsafe { core::arch::asm!("udf 0") } } probe();"#;
    let folder = planted("cortex-m3", "early-fault", &[(BEFORE_THE_RUN, fault)]);
    let run = cargo_test(&folder, &[]);
    run.exits(3)
        .says(": hard fault\n")
        .says("::probe at src/main.rs");
}

#[test]
fn a_stack_overflow_on_a_cortex_m3_names_the_function() {
    let tests = "
        #[inline(never)]
        fn descend(depth: u32) -> u32 {
            let frame = core::hint::black_box([depth; 20]);
            if depth == 0 { 0 } else { descend(depth - 1) ^ core::hint::black_box(&frame)[1] }
        }
        #[kharness::test]
        fn stack_overflows() { descend(1 << 20); }
        #[kharness::test]
        fn stack_suffices() { descend(100); }
        #[kharness::test]
        fn stack_suffices_for_a_reset() { descend(100); kharness::qemu::reset_exit(true); }
    ";
    let folder = planted("cortex-m3", "overflow", &[("extern crate alloc;", tests)]);
    let run = cargo_test(&folder, &["stack_"]);
    let overflow = run.exits(1).test("stack_overflows");
    overflow.is("crashed").says("stack overflow");
    overflow.says("in overflow_cortex_m3::descend at");
    run.test("stack_suffices").is("passed");
    let reset = run.test("stack_suffices_for_a_reset");
    assert!(
        !reset.is("crashed").findings().contains("overflow:"),
        "{run}"
    );
    assert!(!run.stdout.contains("triple fault"), "{run}");
}
