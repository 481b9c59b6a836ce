//! Fault injection, sweeps, ledgers, scratch buffers and the log.

use crate::support::{Run, clean_command, run, trial, trials};

const FAULTS: &str = "kernel-example/trials/src/faults.rs";
const LEAKS: &str = "kernel-example/trials/src/leaks.rs";

#[test]
fn faults_count_exactly_and_mistakes_fail() {
    let run = trial("faults", &["--cpus", "4"]);
    for test in [
        "counts_down_and_stops",
        "leaves_a_fault_armed",
        "finds_nothing_armed",
        "others_do_not_use_up_the_countdown",
        "counts_exactly_on_all_cpus",
        "sweeps_every_call_both_ways",
        "sweeps_with_cleanup_in_each_round",
    ] {
        run.test(test).is("passed");
    }
    let unfired = run.test("never_fires");
    unfired
        .is("failed")
        .says("armed for call 3, and saw 2")
        .points_at(FAULTS, "at: the unfired fault");
    run.test("counts_from_zero")
        .is("failed")
        .says("count from 1");
    let failed = run.test("fails_under_a_fault");
    failed
        .says("call 1 (heap) was made to fail")
        .points_at(FAULTS, "at: the call that was made");
    run.test("sweeps_nothing")
        .is("failed")
        .says("checked nothing");
    run.test("sweeps_an_endless_retry")
        .is("failed")
        .says("still trying");
    run.test("sweeps_calls_that_grow::more")
        .is("failed")
        .says("would never end");
    run.test("sweeps_calls_that_grow::fewer")
        .is("passed")
        .says("5 call(s) of the first run were failed too");
    let infallible = run.test("sweeps_an_infallible_allocation");
    infallible.is("failed").says("infallible allocation");
    infallible.points_at(FAULTS, "at: the infallible allocation");
}

#[test]
fn a_sweeps_rerun_command_runs_just_its_round() {
    const TEST: &str = "sweeps_a_bug_that_needs_two_failures";
    let found = trial("faults", &[TEST]);
    let command = found.test(TEST).json["rerun"].as_str().unwrap();
    assert!(command.contains("/any/s1-4"), "{command}");
    let replayed = Run::reported(clean_command("sh").args(["-c", command]));
    for run in [&found, &replayed] {
        let test = run.exits(1).test(TEST);
        test.is("leaked")
            .says("40 bytes")
            .says("call 2 and all after it")
            .says("(disk)");
        test.points_at(FAULTS, "at: the block that two failures leak");
    }
    let replay = |payload| {
        run(
            &trials(),
            &["--replay", &format!("kh1/faults::{TEST}/any/{payload}")],
        )
    };
    replay("s1-3").exits(0).says("replayed round 3 only");
    replay("s1-99").exits(1).says("no longer has a round 99");
    replay("s2-1").exits(1).says("never reached");
}

#[test]
fn a_sweep_reaches_the_end_of_real_code() {
    const FILE: &str = "kernel-example/trials/src/sweeps.rs";
    let run = trial("sweeps", &[]);
    for test in [
        "goes_on_past_them::planted",
        "follows_a_sweep_that_restarted",
        "follows_a_new_thread::planted",
        "reaches_a_worker::planted",
        "fails_a_first_use::planted",
        "fails_a_first_use::as_many",
    ] {
        run.test(test)
            .is("leaked")
            .points_at(FILE, "at: the block that leaks");
    }
    for (test, status, text) in [
        (
            "lists_infallible_allocations",
            "failed",
            "allow_infallible()",
        ),
        (
            "goes_on_past_them::twin",
            "passed",
            "252 round(s) ended at an allocation",
        ),
        ("allows_no_other_panic", "panicked", "AllocError"),
        ("fails_a_check_before_the_panic", "failed", "check failed"),
        ("chooses_its_sites", "passed", "1 call(s) of other sites"),
        (
            "chooses_its_sites",
            "passed",
            "1 call(s) inside `permanent`",
        ),
        ("follows_a_new_thread::twin", "passed", "swept"),
        (
            "reaches_a_worker::left_out",
            "passed",
            "2 call(s) of other tasks",
        ),
        ("reaches_a_worker::twin", "passed", "swept 3 fallible"),
        (
            "fails_a_first_use::twin",
            "passed",
            "2 call(s) of the first run",
        ),
    ] {
        run.test(test).is(status).says(text);
    }
    for (test, places) in [
        ("lists_infallible_allocations", 1),
        ("goes_on_past_them::twin", 2),
    ] {
        let test = run.test(test);
        test.points_at(FILE, "at: the infallible allocation");
        assert_eq!(
            test.findings().matches("an infallible allocation").count(),
            places,
            "{run}"
        );
    }
    let first_use = run.test("fails_a_first_use::planted");
    let command = first_use.says("/any/s1-3.1").json["rerun"]
        .as_str()
        .unwrap();
    let replayed = Run::reported(clean_command("sh").args(["-c", command]));
    replayed
        .test("planted")
        .is("leaked")
        .says("in the first run on a fresh kernel");
}

#[test]
fn a_hang_in_a_sweep_names_its_round_and_the_failed_call() {
    let run = trial("silent", &[]);
    run.test("sweeps_a_deadlock")
        .is("timed-out")
        .says("round 3 of this sweep, which fails call 2 alone")
        .says("/any/s1-3")
        .says("call 2 (heap) was made to fail")
        .points_at(FAULTS, "at: the call before the deadlock");
    let later = run.test("exits_after_a_sweep").is("crashed").findings();
    assert!(!later.contains("round") && !later.contains("made to fail"));
}

#[test]
fn progress_in_a_sweep_renews_the_timeout() {
    trial("slow", &[]).exits(0).says("in 32 rounds");
}

#[test]
fn leaks_are_found_by_identity_and_name_their_line() {
    let run = trial("leaks", &[]);
    for (test, status, text, marker) in [
        ("keeps_a_block", "passed", "the next test frees it", ""),
        (
            "swaps_it_for_one_of_the_same_size",
            "leaked",
            "48 bytes",
            "the same size",
        ),
        ("frees_an_older_block", "passed", "", ""),
        (
            "leaks_from_two_places",
            "leaked",
            "33 bytes in 3 items, of size 10 11 12",
            "the first origin",
        ),
        (
            "leaks_from_two_places",
            "leaked",
            "leak: 8 bytes",
            "the second origin",
        ),
        ("reallocates_and_frees", "passed", "", ""),
        ("reallocates_and_leaks", "leaked", "300 bytes", ""),
        ("grows_a_cache", "passed", "", ""),
        ("grows_an_older_block", "leaked", "50 bytes", ""),
        ("frees_on_another_cpu", "passed", "", ""),
        (
            "leaks_on_another_cpu",
            "leaked",
            "33 bytes",
            "the thread's leak",
        ),
        (
            "leaves_a_thread_running",
            "leaked",
            "1 thread(s) left running",
            "the spawn",
        ),
        ("leaks_a_frame", "leaked", "frames leak: 4096", "the frame"),
        ("leaks_quota", "quota-leaked", "quota leak: 5", "the charge"),
        ("leaks_quota_and_heap", "leaked", "quota leak", ""),
        ("releases_a_timer::never", "leaked", "timers leak", ""),
        ("releases_a_timer::once", "passed", "", ""),
        (
            "releases_a_timer::twice",
            "failed",
            "double free (timers",
            "",
        ),
        (
            "acquires_a_timer_twice",
            "failed",
            "acquired again",
            "the second acquisition",
        ),
        ("leaks_the_largest_item", "leaked", "timers leak", ""),
        ("expects_16_bytes::less", "failed", "but 0 bytes leaked", ""),
        ("expects_16_bytes::exactly", "passed", "a trial", ""),
        (
            "expects_16_bytes::more",
            "failed",
            "but 17 bytes leaked",
            "",
        ),
        (
            "ignores_leaks::with_a_reason",
            "passed",
            "ignores leaks: a trial",
            "",
        ),
        ("ignores_leaks::without", "failed", "must say why", ""),
        ("writes::inside", "passed", "", ""),
        (
            "writes::past_the_end",
            "failed",
            "past the end of this block of 20",
            "the overrun block",
        ),
        (
            "writes_after_the_free",
            "failed",
            "offset 19",
            "the freed block",
        ),
        ("writes_to_a_block_that_stays::inside", "passed", "", ""),
        (
            "writes_to_a_block_that_stays::past_the_end",
            "failed",
            "overrun",
            "",
        ),
        ("writes_to_a_cache_after_a_sweep::inside", "passed", "", ""),
        (
            "writes_to_a_cache_after_a_sweep::past_the_end",
            "failed",
            "overrun",
            "",
        ),
        ("overruns_an_expected_leak", "failed", "overrun", ""),
        ("panics_after_a_write::sound", "passed", "", ""),
        ("panics_after_a_write::overrun", "panicked", "overrun", ""),
        (
            "panics_after_a_write::freed",
            "panicked",
            "use after free",
            "",
        ),
        (
            "leaks_quota_beside_a_cache",
            "quota-leaked",
            "quota leak: 5",
            "",
        ),
        ("frees_twice", "failed", "double free", "the second free"),
    ] {
        let test = run.test(test);
        test.is(status).says(text);
        if !marker.is_empty() {
            test.points_at(LEAKS, &format!("at: {marker}"));
        }
    }
    run.exits(1).says("2 quota-leaked");
}

#[test]
fn a_million_blocks_fit_and_more_than_fit_is_a_failure() {
    let run = trial("million", &[]);
    run.test("holds_a_million_blocks").is("passed");
    run.test("runs_out_of_room")
        .is("failed")
        .says("a larger arena");
}

#[test]
fn scratch_is_guarded_and_the_log_starts_clean() {
    let run = trial("toolkit", &[]);
    for (test, status, text) in [
        ("under_a_fault::first", "passed", ""),
        ("under_a_fault::again", "passed", ""),
        ("scratch::before", "failed", "before the start"),
        ("scratch::first", "passed", ""),
        ("scratch::last", "passed", ""),
        ("scratch::after", "failed", "past the end"),
        ("a_write::within", "passed", ""),
        ("a_write::beyond", "panicked", "past the end"),
        ("keeps_its_scratch", "failed", "outlived the test"),
        ("wants_too_much_scratch", "panicked", "a larger arena"),
        (
            "starts_with_a_clean_log",
            "failed",
            "no line has \"hidden\"",
        ),
    ] {
        let found = run.tests().find(|found| found.name().ends_with(test));
        found.unwrap().is(status).says(text);
    }
    let overrun = run.test("writes_to_scratch::after");
    overrun.points_at(
        "kernel-example/trials/src/toolkit.rs",
        "at: the scratch buffer",
    );
    assert_eq!(
        run.test("suppresses_one_subsystem").is("passed").log(),
        "[other] shown\n"
    );
    assert_eq!(
        run.test("starts_with_a_clean_log").log(),
        "[noisy] shown again\n"
    );
}
