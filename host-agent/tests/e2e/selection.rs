//! Runs of the example kernel that select some of its tests.

use crate::support::{Run, example, kharness, run};

#[test]
fn a_category_takes_its_tests_and_says_so() {
    let run = run(&example(), &["--category", "OB"]);
    run.exits(0).says("(category OB)");
    assert!(run.tests().all(|test| test.json["category"] == "ob"));
    let listed = Run::of(kharness().arg("list").arg(example()).arg("--category=ob"));
    assert_eq!(
        Vec::from_iter(listed.stdout.lines()),
        Vec::from_iter(run.tests().map(|test| test.name()))
    );
}

#[test]
fn a_filter_that_matches_nothing_is_named() {
    run(&example(), &["tour::cleanup", "tuor::"])
        .exits(0)
        .says("no test matches `tuor::`");
}

#[test]
fn remarks_are_reported_on_a_pass() {
    let run = run(
        &example(),
        &["--exact", "tests::tour::a_leak_can_be_expected"],
    );
    let test = run.exits(0).test("a_leak_can_be_expected");
    test.is("passed").says("expects to leak 100 bytes");
    test.points_at("kernel-example/src/tests/tour.rs", "expect_leak(");
    assert_eq!(test.log(), "");
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let names = [
        "TIMEOUT", "JOBS", "RETRIES", "BOOT", "ACCEL", "CONFIG", "QEMU",
    ];
    let mut agent = kharness();
    agent.envs(names.map(|name| (format!("KHARNESS_{name}"), "")));
    Run::of(agent.arg("run").arg(example()).arg("--category=ob")).exits(0);
}
