//! What the harness takes of a kernel's stack, heap and time, and how it works unoptimised. The
//! kernels are in `examples/budgets`.

use std::process::Command;

use crate::other_kernels::cargo;
use crate::support::{Run, checkout, line_of};

/// How a report names the line of `unoptimised.rs` that holds `marker`.
fn place_of(marker: &str) -> String {
    let line = line_of("examples/budgets/src/unoptimised.rs", marker);
    format!("unoptimised.rs:{line}:")
}

fn cargo_test() -> Command {
    let mut cargo = cargo(&checkout("examples/budgets"));
    cargo.arg("test");
    cargo
}

/// The numbers that follow `label` in the kernel's output.
fn figures(run: &Run, label: &str) -> Vec<u32> {
    let figure = |line: &str| line.split_once(label)?.1.trim().parse().ok();
    Vec::from_iter(run.stdout.lines().filter_map(figure))
}

fn fits_a_small_stack(target: &str) {
    for level in [1, 3] {
        let mut cargo = cargo_test();
        cargo.args(["--bin", "small-stack", "--target", target]);
        cargo.arg(format!("--config=profile.dev.opt-level={level}"));
        let run = Run::reported(cargo.args(["--", "--nocapture"]));
        run.exits(1).test("passes").is("passed");
        for (test, status, finding) in [
            ("fails_a_check", "failed", "left:  1"),
            ("leaks", "leaked", "16 bytes in 2 items"),
            ("overruns_a_block", "failed", "overrun"),
            ("writes_after_a_free", "failed", "use after free"),
            ("leaks_in_a_sweep", "leaked", "call 2"),
            ("fails_a_check_in_a_sweep", "failed", "call 1"),
            ("meets_an_infallible_allocation", "failed", "infallible"),
            ("panics", "panicked", "0123456789"),
            ("panics_in_a_sweep", "panicked", "call 1"),
        ] {
            run.test(test).is(status).says(finding);
        }
        let most = figures(&run, "stack:").into_iter().max().unwrap();
        assert!((512..=1536).contains(&most), "opt-level {level}: {run}");
        assert!(!run.stdout.contains("a hook ran on another stack"), "{run}");
    }
}

#[test]
fn the_harness_takes_1536_bytes_of_stack_at_most_on_riscv64() {
    fits_a_small_stack("riscv64gc-unknown-none-elf");
}

#[test]
fn the_harness_takes_1536_bytes_of_stack_at_most_on_x86_64() {
    fits_a_small_stack("x86_64-unknown-none");
}

fn works_unoptimised(mut cargo: Command) -> Run {
    // With `-icount` the time-stamp counter counts instructions.
    let folder = tempfile::tempdir().unwrap();
    let settings = folder.path().join("kharness.toml");
    let text = "accel = 'tcg'\nqemu_args = ['-icount', 'shift=0']";
    std::fs::write(&settings, text).unwrap();
    cargo.args(["--bin", "unoptimised", "--features", "races"]);
    let run = Run::reported(cargo.args(["--", "--nocapture", "--config"]).arg(settings));
    run.exits(1).test("frees_its_strings").is("passed");

    let leaks = run.test("leaks_two_strings");
    leaks.is("leaked").says(&place_of("// the first string"));
    leaks.says(&place_of("// the second string"));
    let leak = run.test("leaks_a_collected_slice");
    leak.is("leaked").says(&place_of("// collects"));

    run.test("a_spin_lock_loses_no_count").is("passed");
    run.test("a_queue_loses_no_item").is("passed");
    let race = run.test("a_lock_that_is_not_atomic_loses_a_count");
    race.is("failed").says("in this schedule");

    let [bare, tracked] = ["bare:", "tracked:"].map(|label| figures(&run, label)[0]);
    // This allocator is a slow one. The margin keeps a faster one within 4 times.
    assert!((bare + 1..=3 * bare).contains(&tracked), "{run}");
    run
}

#[test]
fn at_opt_level_0_leaks_have_lines_races_fit_and_a_full_heap_is_explained() {
    let run = works_unoptimised(cargo_test());
    run.test("a_full_heap_gets_the_quarantine_back")
        .is("passed");
    run.test("expects_a_full_heap").is("passed");
    for (test, status) in [
        ("panics_for_want_of_the_red_zones_room", "panicked"),
        ("fails_for_want_of_the_red_zones_room", "failed"),
    ] {
        let test = run.test(test);
        test.is(status)
            .says("65520 bytes and their red zones, which add 32 bytes");
        test.says("default-features = false");
    }
    for test in [
        "fails_after_that_for_another_reason",
        "fails_a_formatted_string",
    ] {
        assert!(!run.test(test).findings().contains("red zones"), "{run}");
    }
}

#[test]
fn with_build_std_at_opt_level_0_leaks_have_lines_and_races_fit() {
    let mut cargo = cargo_test();
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .arg("-Zbuild-std=core,alloc");
    // The variable would make cargo rebuild what the other examples share.
    cargo.args(["--target-dir", "../target/build-std"]);
    let run = works_unoptimised(cargo);
    let panic = run.test("fails_a_formatted_string");
    panic.is("panicked").says(&place_of("// cannot allocate"));
}
