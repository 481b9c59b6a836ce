//! On RISC-V and Arm, a trap that the kernel does not report still shows its cause, its registers
//! and its line. Each kernel is a copy of an example with a bug planted in it.

use std::path::Path;

use crate::support::Run;
use crate::unreported_crashes::{BEFORE_THE_RUN, cargo_test, planted};

/// A read that faults. It is written out so that the line is the kernel's own.
const WILD_READ: [(&str, &str); 3] = [
    (
        "riscv64",
        r#"unsafe { core::arch::asm!("lw {0}, ({0})", inout(reg) 0x70_0000_0000usize => _) };"#,
    ),
    (
        "aarch64",
        r#"unsafe { core::arch::asm!("ldr {0}, [{0}]", inout(reg) 0x70_0000_0000usize => _) };"#,
    ),
    (
        "cortex-m3",
        r#"unsafe { core::arch::asm!("ldr {0}, [{0}]", inout(reg) 0x7000_0000usize => _) };"#,
    ),
];

const RISCV_TRAP: &str = "load access fault (scause 0x5, stval 0x7000000000, sepc 0x802";
const AARCH64_TRAP: &str = "data abort: external abort (ESR 0x9";

fn wild_read(example: &str) -> &'static str {
    WILD_READ
        .iter()
        .find(|(name, _)| *name == example)
        .unwrap()
        .1
}

/// Code that sets the trap vector to 0.
fn remove_handler(example: &str) -> String {
    let instruction = match example {
        "riscv64" => "csrw stvec, {}",
        _ => "msr vbar_el1, {}",
    };
    format!("unsafe {{ core::arch::asm!({instruction:?}, in(reg) 0usize) }};")
}

#[track_caller]
fn names_line(run: &Run, folder: &Path, code: &str) {
    let main = std::fs::read_to_string(folder.join("src/main.rs")).unwrap();
    let line = main.lines().position(|line| line.contains(code)).unwrap() + 1;
    run.says(&format!(" at src/main.rs:{line}\n"));
}

/// Plants `first` and then a wild read before the run.
fn traps_early(example: &str, bug: &str, first: &str, trap: &str) -> Run {
    let code = format!("{first}\n{}\n", wild_read(example));
    let folder = planted(example, bug, &[(BEFORE_THE_RUN, &code)]);
    let run = cargo_test(&folder, &[]);
    names_line(run.exits(3).says(trap), &folder, wild_read(example));
    run
}

#[test]
fn on_riscv64_with_no_handler() {
    let unset = remove_handler("riscv64");
    traps_early("riscv64", "no-vector", &unset, RISCV_TRAP).says("has no handler");
    // The vector stays where OpenSBI has left it, at the kernel's entry.
    let folder = planted(
        "riscv64",
        "firmware-vector",
        &[(BEFORE_THE_RUN, wild_read("riscv64"))],
    );
    let start = folder.join("src/entry.s");
    let text = std::fs::read_to_string(&start).unwrap();
    std::fs::write(&start, text.replace("csrw stvec, t0", "")).unwrap();
    let run = cargo_test(&folder, &[]);
    names_line(run.exits(3).says(RISCV_TRAP), &folder, wild_read("riscv64"));
}

#[test]
fn in_machine_mode_with_no_handler() {
    let folder = planted(
        "riscv64",
        "machine-mode",
        &[(BEFORE_THE_RUN, wild_read("riscv64"))],
    );
    let script = folder.join("link.ld");
    let text = std::fs::read_to_string(&script).unwrap();
    std::fs::write(&script, text.replace("0x80200000", "0x80000000")).unwrap();
    let run = cargo_test(&folder, &[]);
    run.exits(3)
        .says("load access fault (mcause 0x5, mtval 0x7000000000, mepc 0x8000");
    names_line(&run, &folder, wild_read("riscv64"));
}

#[test]
fn on_aarch64_with_no_handler() {
    let unset = remove_handler("aarch64");
    traps_early("aarch64", "no-vector", &unset, AARCH64_TRAP).says("FAR 0x7000000000");
}

#[test]
fn with_a_handler_before_the_run() {
    traps_early("riscv64", "early-trap", "", RISCV_TRAP);
    traps_early("aarch64", "early-trap", "", AARCH64_TRAP);
    let trap = "hard fault: data access violation (CFSR 0x82, HFSR 0x40000000, MMFAR 0x70000000)";
    // This board answers every address, so a region of the MPU forbids this one.
    let protect = "for (at, value) in [(0x9c, 0x7000_0010u32), (0xa0, 9), (0x94, 5)] {
        unsafe { ((0xe000_ed00usize + at) as *mut u32).write_volatile(value) } }";
    traps_early("cortex-m3", "early-trap", protect, trap);
}

#[test]
fn in_a_test_of_a_kernel_with_no_handler() {
    for (example, trap) in [("riscv64", RISCV_TRAP), ("aarch64", AARCH64_TRAP)] {
        let tests = format!(
            "#[kharness::test(timeout_ms = 600_000, expect_fault = \"any\")]
            fn handlerless_traps() {{ {} }}
            #[kharness::test]
            fn handlerless_is_only_slow() {{
                let micros = unsafe {{ kharness::qemu::virt() }}.micros.unwrap();
                let end = micros() + 900_000;
                while micros() < end {{}}
            }}",
            wild_read(example)
        );
        let unset = remove_handler(example);
        let additions = [("extern crate alloc;", &*tests), (BEFORE_THE_RUN, &unset)];
        let folder = planted(example, "handlerless", &additions);
        let run = cargo_test(&folder, &["handlerless"]);
        run.exits(1)
            .test("handlerless_traps")
            .is("crashed")
            .says(trap);
        names_line(&run, &folder, wild_read(example));
        run.says("its exception handler must call `kharness::on_fault`");
        run.test("handlerless_is_only_slow").is("passed");
    }
}

#[test]
fn a_clock_that_traps_fails_no_test() {
    // Supervisor mode may not read this counter.
    let clock = r#"let platform = kharness::Platform { micros: Some(|| { let now;
        unsafe { core::arch::asm!("csrr {}, mcycle", out(reg) now) };
        now }), ..platform };"#;
    let unset = remove_handler("riscv64");
    for (bug, first, says) in [
        (
            "clock",
            "",
            "this happened in `Platform::micros`, before any test",
        ),
        (
            "clock-and-no-vector",
            &*unset,
            "illegal instruction (scause 0x2",
        ),
    ] {
        let additions = [("qemu::virt() };", clock), (BEFORE_THE_RUN, first)];
        let folder = planted("riscv64", bug, &additions);
        let run = cargo_test(&folder, &[]);
        names_line(run.exits(3).says(says), &folder, "mcycle");
        assert!(run.tests().all(|test| test.name() == "(run)"), "{run}");
    }
}
