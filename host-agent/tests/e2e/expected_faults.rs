//! `expect_fault` passes on the one exception that it names, and on nothing else.

use crate::support::trial;
use crate::unreported_crashes::{cargo_test, planted};

#[test]
fn only_the_named_fault_of_the_tests_own_body_passes() {
    let run = trial("expected_faults", &[]);
    run.exits(1).test("skips").is("skipped");
    for name in ["gets_it", "in_a_future::low", "in_a_future::high"] {
        let mut tests = run.tests();
        let test = tests.find(|test| test.name().ends_with(name)).unwrap();
        assert_eq!(test.is("passed").findings(), "");
    }
    for (name, status, why) in [
        (
            "gets_none",
            "failed",
            "should have raised the fault `page fault`",
        ),
        (
            "follows_one_that_got_none",
            "crashed",
            "page fault at address 0x8",
        ),
        ("gets_another", "crashed", "`page fault`, but another came"),
        ("names_only_a_part", "crashed", "`fault`, but another came"),
        ("panics", "panicked", "but it panicked"),
        (
            "gets_it_in_another_thread",
            "crashed",
            "came in another thread",
        ),
        (
            "gets_it_in_a_handler",
            "crashed",
            "came in an interrupt handler",
        ),
        (
            "gets_it_in_its_cleanup",
            "crashed",
            "during the test's cleanup",
        ),
        (
            "gets_it_in_its_set_up",
            "crashed",
            "during the test's set-up",
        ),
        ("fails_a_check_first", "crashed", "something else is wrong"),
        (
            "overruns_a_block_first",
            "crashed",
            "something else is wrong",
        ),
    ] {
        run.test(name).is(status).says(why);
    }
    let other = run.test("gets_another");
    other.says("general protection fault");
    other.points_at(
        "kernel-example/trials/src/expected_faults.rs",
        "at: the write",
    );
}

#[test]
fn on_aarch64_and_riscv64() {
    for (example, fault) in [("aarch64", "data abort"), ("riscv64", "access fault")] {
        let tests = format!(
            r#"
            fn wild_read() {{ unsafe {{ (0x70_0000_0000 as *const u32).read_volatile() }}; }}
            #[kharness::test(expect_fault = "{fault}")]
            fn fault_is_right() {{ wild_read() }}
            #[kharness::test(expect_fault = "breakpoint")]
            fn fault_is_wrong() {{ wild_read() }}
            #[kharness::test(expect_fault = "{fault}")]
            fn fault_is_missing() {{}}"#
        );
        let folder = planted(example, "expect-fault", &[("extern crate alloc;", &tests)]);
        let run = cargo_test(&folder, &["fault_is"]);
        run.exits(1).test("fault_is_right").is("passed");
        let wrong = run.test("fault_is_wrong");
        wrong
            .is("crashed")
            .says(&format!("{fault} at address 0x7000000000"));
        run.test("fault_is_missing").is("failed");
    }
}
