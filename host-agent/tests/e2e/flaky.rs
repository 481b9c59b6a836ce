//! The tools for tests whose result depends on luck or on other tests.

use crate::support::{Run, kharness, trial, trials};

fn names(run: &Run) -> Vec<&str> {
    run.tests().map(|test| test.name()).collect()
}

#[test]
fn isolation_gives_a_fresh_kernel() {
    let shared = trial("flaky", &[]);
    shared.exits(1).test("victim").is("failed");
    shared.test("isolated_victim").is("passed");
    shared.test("after_the_isolated_test").is("passed");
    trial("flaky", &["--isolate"]).exits(0);
}

#[test]
fn a_pass_on_retry_is_flaky_and_a_steady_failure_stays_red() {
    let run = trial("flaky", &["--retries", "2"]);
    run.exits(0)
        .says("[FLAKY]")
        .test("victim")
        .is("flaky")
        .says("check failed");
    let steady = trial("checks", &["returns_an_error", "--retries", "2"]);
    steady
        .exits(1)
        .test("returns_an_error")
        .is("failed")
        .says("retried 2 time(s)");
}

#[test]
fn repeats_fold_into_one_result() {
    trial("flaky", &["third_time", "--repeat", "2"]).exits(0);
    let run = trial("flaky", &["third_time", "--repeat", "1000"]);
    run.exits(1)
        .test("fails_the_third_time")
        .is("failed")
        .says("1 of 1000 runs");
    run.says("--exact flaky::fails_the_third_time --repeat 1000");
    trial("flaky", &["--repeat", "4000000000"])
        .exits(2)
        .says("limit");
}

#[test]
fn fail_fast_leaves_the_rest_not_run() {
    let run = trial("flaky", &["--fail-fast"]);
    run.exits(1).test("breaker").is("passed");
    run.test("victim").is("failed");
    run.test("after_the_isolated_test").is("not-run");
}

#[test]
fn a_shuffle_repeats_from_its_seed() {
    let random = trial("flaky", &["--shuffle"]);
    let flag = random
        .stderr
        .split_whitespace()
        .find(|word| word.starts_with("--shuffle="));
    assert_eq!(names(&trial("flaky", &[flag.unwrap()])), names(&random));
    assert_ne!(
        names(&trial("flaky", &["--shuffle=1"])),
        names(&trial("flaky", &["--shuffle=2"]))
    );
}

#[test]
fn shards_and_jobs_add_up_to_the_whole() {
    let sorted = |runs: &[Run]| {
        let mut all = Vec::from_iter(runs.iter().flat_map(names).map(String::from));
        all.sort();
        all
    };
    let whole = sorted(&[trial("flaky", &[])]);
    assert_eq!(
        sorted(&["1/3", "2/3", "3/3"].map(|shard| trial("flaky", &["--shard", shard]))),
        whole
    );
    assert_eq!(sorted(&[trial("flaky", &["--jobs", "3"])]), whole);
    trial("flaky", &["breaker", "--shard", "2/2"])
        .exits(0)
        .says("running 0 of");
}

#[test]
fn bisect_names_the_test_that_breaks_another() {
    trial("flaky", &["--bisect"])
        .exits(1)
        .test("victim")
        .says("fails after flaky::breaker\n");
    let run = trial("checks", &["returns_an_error", "--bisect"]);
    run.test("returns_an_error")
        .says("no earlier test is to blame");
}

#[test]
fn rerun_failed_takes_what_is_still_red() {
    let cache = tempfile::tempdir().unwrap();
    let run = |flag| {
        let mut command = kharness();
        Run::reported(
            command
                .env("XDG_CACHE_HOME", cache.path())
                .arg("run")
                .arg(trials())
                .arg(flag),
        )
    };
    run("--category=flaky").exits(1);
    assert_eq!(names(run("--rerun-failed").exits(0)), ["flaky::victim"]);
    run("--rerun-failed").exits(2).says("failed before");
}

/// Runs another framework's image, whose console is the next of `consoles` at each boot. The
/// machine then stays on. Also gives the number of boots.
fn foreign(consoles: &[&str], flags: &[&str]) -> (Run, usize) {
    let folder = tempfile::tempdir().unwrap();
    for (number, console) in (1..).zip(consoles) {
        std::fs::write(folder.path().join(format!("{number}")), console).unwrap();
    }
    let boot = "echo >>boots; cat $(wc -l <boots); exec sleep 600";
    let mut agent = kharness();
    agent
        .current_dir(&folder)
        .args(["run", "1"])
        .env("KHARNESS_LINGER", "0.1");
    let run = Run::reported(agent.args(["--machine-command", boot]).args(flags));
    let boots = std::fs::read(folder.path().join("boots")).unwrap();
    (run, boots.len())
}

const A_FAILS: &str = "TAP version 13\n1..2\nnot ok 1 a\nok 2 b\n";
const B_FAILS: &str = "TAP version 13\n1..2\nok 1 a\nnot ok 2 b\n";
const A_SKIPS: &str = "TAP version 13\n1..2\nok 1 a # SKIP\nok 2 b\n";
const BOTH_PASS: &str = "TAP version 13\n1..2\nok 1 a\nok 2 b\n";

#[test]
fn a_foreign_image_is_booted_again_until_one_boot_has_no_failure() {
    let (run, boots) = foreign(&[A_FAILS, B_FAILS, BOTH_PASS], &["--retries=5"]);
    assert_eq!((names(run.exits(0)), boots), (vec!["a", "b"], 3));
    assert!(run.tests().all(|test| test.status() == "flaky"), "{run}");

    let (run, boots) = foreign(&[BOTH_PASS], &["--retries=1"]);
    run.exits(0).test("a").is("passed");
    assert_eq!(boots, 1);

    let (run, _) = foreign(&[A_FAILS, B_FAILS], &["--retries=1"]);
    run.exits(1).test("b").is("failed");
    let (run, _) = foreign(&[A_FAILS, A_SKIPS], &["--retries=1"]);
    run.exits(1).test("a").is("failed");
}

#[test]
fn a_retried_fault_of_a_foreign_run_stays_in_the_report() {
    let bails_out = "TAP version 13\n1..2\nok 1 a\nok 2 b\nBail out! no disk\n";
    let (run, _) = foreign(&[bails_out, BOTH_PASS], &["--retries=1"]);
    run.exits(0).test("(run)").is("flaky").says("no disk");
    let (run, _) = foreign(&[bails_out, bails_out], &["--retries=1"]);
    run.exits(1).test("(run)").is("failed");
}

#[test]
fn fail_fast_ends_a_foreign_image_at_its_first_failure() {
    // The last test never ends, so without the flag this would time out.
    let console = "TAP version 13\n1..4\nok 1 a\nnot ok 2 b\nok 3 c\n";
    let (run, _) = foreign(&[console], &["--fail-fast", "--timeout=500"]);
    run.exits(1).says("stopped at the first failure");
    assert_eq!(names(&run), ["a", "b"]);
    foreign(&[BOTH_PASS], &["--fail-fast"]).0.exits(0);
    let flags = ["--fail-fast", "--retries=1"];
    foreign(&[A_FAILS, BOTH_PASS], &flags).0.exits(0);
}
