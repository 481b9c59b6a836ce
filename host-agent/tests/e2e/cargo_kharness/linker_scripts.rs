//! Linker scripts that put the harness's sections where the kernel cannot read them.

use std::fs;

use super::Project;
use crate::support::{Run, checkout};

const RODATA: &str = ".rodata : { *(.rodata .rodata.*) }";

/// Unmaps the pages between two symbols, as a kernel does that maps only the sections it knows.
const UNMAP: &str = r#"
    unsafe extern "C" { static rodata_end: u8; static data_start: u8; }
    unsafe {
        let mut table: *mut u64;
        core::arch::asm!("mov {}, cr3", out(reg) table);
        (0..3).for_each(|_| table = (*table & !0xfff) as *mut u64);
        let pages = [&raw const rodata_end, &raw const data_start].map(|at| at as usize / 4096);
        (pages[0]..pages[1]).for_each(|page| table.add(page).write_volatile(0));
        core::arch::asm!("mov {0}, cr3", "mov cr3, {0}", out(reg) _);
    }
    core::hint::black_box(&PER_CPU);
    if kharness::ENABLED"#;

const PER_CPU: &str = "#[unsafe(link_section = \".percpu\")]\nstatic PER_CPU: u64 = 1;\n";

pub(super) fn each_wrong_one_is_refused_with_lines_that_mend_it(project: &Project) {
    let usual = fs::read_to_string(checkout("boot/direct/kharness-boot.ld")).unwrap();
    let usual = usual + "PROVIDE(rodata_end = 0); PROVIDE(data_start = 0);";
    let main = project.read("os/src/main.rs");
    let unmapping = main.replace("if kharness::ENABLED", UNMAP) + PER_CPU;
    let link = |edits: &[(&str, &str)]| {
        let edit = |script: String, (old, new): &(&str, &str)| {
            assert!(script.contains(old), "no {old}");
            script.replacen(old, new, 1)
        };
        // The linker looks in the workspace's folder first. Cargo links again after any edit.
        project.write("kharness-boot.ld", &edits.iter().fold(usual.clone(), edit));
        project.write("os/src/main.rs", &unmapping);
        project.cargo_kharness("test keeps_flags")
    };
    let after_rodata = |lines: &str| format!("{RODATA}\n{lines}\n");
    let lines_of = |run: &Run| {
        let lines = run.stderr.lines().filter(|line| line.contains("KEEP"));
        Vec::from_iter(lines).join("\n")
    };

    let template = "here = ALIGN(4K); .percpu 0 : AT(here) { *(.percpu) }\n\
                    . = here + 4K; .data.rel.ro : AT(.) {";
    let at_zero = link(&[(".data.rel.ro : {", template)]);
    at_zero.exits(2).says("apart from the kernel");
    let mended = after_rodata(&lines_of(&at_zero));
    link(&[(".data.rel.ro : {", template), (RODATA, &mended)]).exits(0);

    let start = (
        ".data.rel.ro : {",
        ".data.rel.ro : ALIGN(4K) { data_start = .;",
    );
    let closed = ".rodata : { *(.rodata .rodata.* .percpu) . = ALIGN(4K); rodata_end = .; }";
    let unmapped = link(&[start, (RODATA, closed)]);
    unmapped.exits(2).says("past the symbol `rodata_end`");
    let mended = after_rodata(&lines_of(&unmapped)) + ". = ALIGN(4K); rodata_end = .;";
    link(&[start, (RODATA, &mended)]).exits(0);

    for (line, fault) in [
        (
            "kharness_tests (INFO) : { KEEP(*(kharness_tests)) }",
            "`kharness_tests`: it is not loaded",
        ),
        (
            "kharness_request (NOLOAD) : { *(kharness_request) }",
            "`kharness_request`: it is not loaded",
        ),
        (".mine : { *(kharness_request) }", "it is merged"),
    ] {
        link(&[(RODATA, &after_rodata(line))]).exits(2).says(fault);
    }
    let overlay =
        "OVERLAY 1M + 512K : { .mine { *(.percpu) } kharness_request { *(kharness_request) } }";
    let overlay = link(&[(RODATA, &format!("{overlay} . = ALIGN(4K); {RODATA}"))]);
    overlay.exits(2).says("overlaps `.mine`");
    let cleared =
        "} kharness_tests : { KEEP(*(kharness_tests)) } .last : ALIGN(8) { pvh_bss_end = .;";
    let cleared = link(&[("pvh_bss_end = .;", cleared)]);
    cleared.exits(2).says("which the kernel clears");

    fs::remove_file(project.0.join("kharness-boot.ld")).unwrap();
    project.write("os/src/main.rs", &main);
}
