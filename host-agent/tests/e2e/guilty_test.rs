//! The test that damages the kernel goes red, and the one after it does not.

use crate::support::{Run, image, run, trial};

const HEAP: &str = "kernel-example/trials/src/heap_misuse.rs";

/// Checks that the tests `red` failed with their texts, and that all others passed.
#[track_caller]
fn only_these_fail(run: &Run, red: &[(&str, &str)]) {
    for (test, text) in red {
        let test = run.test(test);
        assert!(
            ["failed", "panicked"].contains(&test.says(text).status()),
            "{run}"
        );
    }
    let passed = run.tests().filter(|test| test.status() == "passed").count();
    assert_eq!(passed + red.len(), run.exits(1).tests().count(), "{run}");
}

#[test]
fn a_test_must_leave_the_cpu_as_it_found_it() {
    let interrupts = "the interrupt flag (RFLAGS.IF) was 1 at the start, and is 0 at the end";
    let red = [
        ("leaves_interrupts_off", interrupts),
        ("returns_early_with_interrupts_off", interrupts),
        ("flips_write_protection::once", "write protection (CR0.WP)"),
        ("keeps_a_spin_lock", "the preemption count was 0"),
        ("sweeps_an_error_path::forgets", "round 1 of this sweep"),
    ];
    only_these_fail(&trial("cpu_state", &[]), &red);
    only_these_fail(&trial("cpu_state", &["--retries", "1"]), &red);
}

#[test]
fn a_wrong_free_or_refund_says_what_is_wrong() {
    let run = trial("heap_misuse", &[]);
    let underrun = "before the start of this block of 40 bytes";
    only_these_fail(
        &run,
        &[
            ("writes::just_before", underrun),
            ("writes::well_before", underrun),
            ("writes::before_a_page", underrun),
            ("writes::before_a_large_page", underrun),
            ("writes_beside_a_freed_block::before", "offset -1 of"),
            ("writes_beside_a_freed_block::after", "offset 48 of"),
            ("writes_to_a_block_that_stays::before", underrun),
            (
                "frees_as::smaller",
                "a block of 48 bytes was freed as one of 47",
            ),
            (
                "frees_as::larger",
                "a block of 48 bytes was freed as one of 4800",
            ),
            (
                "frees_as::less_aligned",
                "alignment 64 was freed with alignment 1",
            ),
            (
                "frees_as::more_aligned",
                "alignment 64 was freed with alignment 65536",
            ),
            (
                "frees_an_interior_pointer",
                "it points 32 bytes into this block",
            ),
            ("frees_stack_memory", "no heap block"),
            (
                "older::b_smaller",
                "a block of 96 bytes was freed as one of 64",
            ),
            ("older::c_interior", "interior pointer"),
            ("refunds::twice", "takes quota account 70 below zero"),
            ("refunds_an_older_charge::d_more", "since it held 0"),
            ("releases_twice", "double free (sockets"),
            ("panics_with_many_scratch_buffers::beyond", "past the end"),
        ],
    );
    run.test("refunds::twice").points_at(HEAP, "at: the refund");
    for test in ["frees_as::smaller", "frees_an_interior_pointer"] {
        run.test(test)
            .points_at(HEAP, "at: the free")
            .points_at(HEAP, "at: the allocation");
    }
}

#[test]
fn a_test_of_the_serial_port_can_report_and_the_boots_charges_count() {
    let run = run(&image("trials", "serial"), &[]);
    only_these_fail(
        &run,
        &[
            ("panics_in_loopback", "the echo was wrong"),
            ("fails_with_the_divisor_latched", "the divisor was wrong"),
            ("refunds_what_the_boot_charged::more", "below zero"),
        ],
    );
    assert_eq!(run.test("passes_in_loopback").log(), "testing the port\n");
}
