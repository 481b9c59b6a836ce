//! Barriers and race searches: the gallery's races, and the trials in `trials/src/bin/races`.

use crate::example::bare_qemu;
use crate::gallery::marked_lines;
use crate::support::{Run, image, run};

const TRIALS: &str = "kernel-example/trials/src/bin/races";

fn trial(arguments: &[&str]) -> Run {
    run(&image("trials", "races"), arguments)
}

fn replay_string(run: &Run, test: &str) -> String {
    let rerun = run.test(test).json["rerun"].as_str().unwrap();
    rerun.split_once("--replay ").expect(rerun).1.to_owned()
}

#[test]
fn each_race_of_the_gallery_is_found_and_replayed_and_its_twin_passes() {
    let gallery = image("gallery", "gallery");
    for (bug, status, text) in [
        ("lost_update", "failed", "left:  10"),
        ("unlocked_increment", "failed", "reads, is preempted"),
        ("interrupts_off", "failed", "check failed"),
        ("check_then_act", "panicked", "a job was there"),
        ("use_after_free", "failed", "side b freed it here"),
        ("reference_count", "failed", "left:  2"),
        ("lock_order", "failed", "each side waits for the other"),
        ("early_publish", "failed", "left:  0"),
        ("torn_read", "failed", "(12, 0)"),
        ("lost_wakeup", "failed", "the other still waits"),
    ] {
        let (planted, twin) = (format!("{bug}::planted"), format!("{bug}::twin"));
        let both = run(&gallery, &["--exact", &planted, &twin]);
        let twin = both.exits(1).test(&twin);
        twin.is("passed").says("all with up to 2 preemption(s)");

        let replay = replay_string(&both, &planted);
        let replayed = run(&gallery, &["--replay", &replay]);
        assert_eq!(replay_string(replayed.exits(1), &planted), replay);
        for test in [both.test(&planted), replayed.test(&planted)] {
            test.is(status).says(text).says("has 1 preemption(s)");
            test.says("| side b");
            for (line, _) in marked_lines(bug) {
                test.says(&format!("{bug}.rs:{line}"));
            }
        }
    }
}

#[test]
fn one_cpu_hides_a_race_from_stress_and_not_from_a_search() {
    let run = run(
        &image("gallery", "gallery"),
        &["--cpus=1", "unlocked_increment", "lock_order"],
    );
    run.test("a_million_rounds_on_one_cpu_find_nothing")
        .is("passed");
    for bug in ["unlocked_increment", "lock_order"] {
        run.test(&format!("{bug}::planted")).is("failed");
        run.test(&format!("{bug}::twin")).is("passed");
    }
}

#[test]
fn a_schedule_is_two_columns_of_source_lines() {
    let run = run(&image("gallery", "gallery"), &["reference_count::planted"]);
    let findings = run.test("planted").findings();
    let rows = findings.lines().filter_map(|line| line.split_once(" |"));
    let cells = Vec::from_iter(rows.map(|(a, b)| (a.trim(), b.trim())));
    let decrement = "device.references.fetch_sub(1, SeqCst); // reported";
    assert_eq!(cells[0], ("side a", "side b"), "{findings}");
    assert_eq!(
        (cells[2], cells[6]),
        ((decrement, ""), ("", decrement)),
        "{findings}"
    );
    assert!(cells[3].0.ends_with(": is preempted"), "{findings}");
}

#[test]
fn a_replay_string_for_other_code_or_no_schedule_is_refused() {
    let test = "the_second_search_of_a_test";
    let replay = replay_string(&trial(&[test]), test);
    trial(&["--replay", &replay])
        .test(test)
        .is("failed")
        .says("left:  1");

    let [format, name, code, payload] = Vec::from_iter(replay.split('/'))[..] else {
        panic!("{replay}");
    };
    let other_code = u32::from_str_radix(code, 16).unwrap() ^ 1;
    let foreign = format!("{format}/{name}/{other_code:08x}/{payload}");
    trial(&["--replay", &foreign]).exits(2).says("other code");
    let unknown = format!("{format}/{name}/{code}/r1-0.0.72");
    let unknown = trial(&["--replay", &unknown]);
    unknown.test(test).is("failed").says("no such schedule");
}

#[test]
fn correct_code_passes_and_the_search_says_how_far_it_got() {
    let run = trial(&["--category", "sound", "--deny-skips"]);
    let complete = run.exits(0).test("every_order_within_the_bound_is_reached");
    complete.says("explored 14 schedules: all with up to 2");
    run.test("long_private_work_adds_no_schedule")
        .says("explored 2 schedules");
    run.test("a_wait_can_count_its_spins")
        .says("was taken to wait");
    complete.says("sequentially consistent memory (no store buffer)");
    let grown = run.test("sides_can_grow_a_vector").findings();
    assert!(!grown.contains("fresh kernels"), "{grown}");
    trial(&["a_small_budget_runs_out", "--quiet"]).says("INCOMPLETE");
    let cut_short = run.test("a_small_budget_runs_out");
    assert!(!cut_short.says("INCOMPLETE").findings().contains("all with"));
}

#[test]
fn races_that_hide_are_found() {
    let (run, file) = (
        trial(&["--category", "found"]),
        format!("{TRIALS}/found.rs"),
    );
    for (test, status, text) in [
        (
            "memory_that_only_a_preemption_shares",
            "failed",
            "has 2 preemption(s)",
        ),
        (
            "memory_that_only_the_last_preemption_shares",
            "failed",
            "has 1 preemption(s)",
        ),
        ("a_variable_on_a_stack", "failed", "left:  1"),
        ("a_torn_string_instruction", "failed", "check failed"),
        ("a_leak_under_one_schedule", "leaked", "8 bytes"),
        (
            "a_page_fault_under_one_schedule",
            "crashed",
            "UNMAPPED, SeqCst",
        ),
        ("a_deadlock_of_loops_that_count", "failed", "deadlock"),
    ] {
        run.test(test).is(status).says(text).says("--replay");
    }
    run.test("a_leak_under_one_schedule")
        .points_at(&file, "at: made twice");
}

/// Checks that `test` went wrong as `status` and `text` say, and does so again in a replay.
#[track_caller]
fn is_found(run: &Run, test: &str, status: &str, text: &str) {
    run.test(test).is(status).says(text);
    let replayed = trial(&["--replay", &replay_string(run, test)]);
    replayed.test(test).is(status).says(text);
}

#[track_caller]
fn is_complete(run: &Run, test: &str) {
    let test = run.test(test);
    test.is("passed").says("all with up to 2");
    assert!(!test.findings().contains("page tables are not mapped"));
}

#[test]
fn races_through_ports_and_device_memory_are_found_and_locks_pass() {
    let run = trial(&["--category", "devices"]);
    for test in [
        "an_index_port",
        "an_index_register",
        "an_update_of_a_register",
    ] {
        is_found(&run, &format!("{test}::unlocked"), "failed", "left:");
        is_complete(&run, &format!("{test}::locked"));
    }
    is_complete(&run, "a_side_can_poll_a_register");
}

#[test]
fn races_through_page_tables_are_found_and_their_twins_pass() {
    let run = trial(&["--category", "mappings"]);
    for (test, status, text) in [
        ("one_word_at_two_addresses", "failed", "left:  1"),
        ("a_page_is_unmapped", "crashed", "page fault"),
        ("a_page_table_is_unmapped", "crashed", "page fault"),
        ("a_page_is_moved", "failed", "left:  0"),
    ] {
        is_found(&run, &format!("{test}::racy"), status, text);
        is_complete(&run, &format!("{test}::sound"));
    }
    run.test("a_page_is_unmapped::racy")
        .points_at(&format!("{TRIALS}/mappings.rs"), "at: unmapped");
}

#[test]
fn the_first_use_of_a_static_is_raced_on_fresh_kernels() {
    let run = trial(&["--category", "first_use"]);
    for test in [
        "a_once::runs_twice",
        "a_once::returns_early",
        "the_second_of_two_statics::racy",
        "a_static_on_a_slow_path::racy",
    ] {
        is_found(&run, test, "failed", "on a fresh kernel");
    }
    for (test, searches) in [
        ("a_once::sound", 1),
        ("the_second_of_two_statics::sound", 2),
        ("a_static_on_a_slow_path::sound", 1),
        ("a_test_can_count_its_schedules", 1),
    ] {
        is_complete(&run, test);
        let findings = run.test(test).findings();
        assert_eq!(
            findings.matches("on fresh kernels").count(),
            searches,
            "{findings}"
        );
    }
}

#[test]
fn with_no_host_first_use_code_is_refused() {
    let arguments = ["-M", "microvm,acpi=off", "-append", "test_suite=first_use"];
    let run = bare_qemu(&image("trials", "races"), &arguments);
    run.says("only a host can give each schedule a fresh kernel");
    run.says("=== 0 tests passed");
}

#[test]
fn work_that_is_left_undone_fails_and_a_hang_names_its_schedule() {
    let run = trial(&["--category", "limits"]);
    let refused = run.test("a_budget_runs_out::refused");
    refused.is("failed").says("allow_incomplete");
    let allowed = run.test("a_budget_runs_out::allowed");
    allowed.is("passed").says("INCOMPLETE");
    is_found(&run, "a_lock_gives_up::racy", "failed", "left:  1");
    is_complete(&run, "a_lock_gives_up::sound");
    is_found(&run, "a_race_between_delays", "failed", "left:  1");
    is_found(
        &run,
        "verify_hangs",
        "timed-out",
        "in a schedule of this race search",
    );
    let hung = run.test("setup_hangs");
    hung.is("timed-out").says("--replay");
}

#[test]
fn a_barrier_outwaits_a_join_that_returns_early() {
    let run = run(&image("trials", "early_join"), &[]);
    run.test("late").is("passed");
    let starved = run.test("starved");
    starved.is("failed").says("`Threads::join` has returned");
    assert!(!starved.findings().contains("before its thread"), "{run}");
}

#[test]
fn sides_that_cannot_be_searched_fail_by_name() {
    let run = trial(&["--category", "unsearchable"]);
    for (test, text) in [
        ("nothing_is_shared", "checked nothing"),
        ("a_side_leaves_interrupts_off", "ends with interrupts off"),
        ("a_side_never_ends", "side a has not ended"),
        (
            "a_side_differs_each_time",
            "different things under the same schedule",
        ),
        ("a_side_switches_threads", "side a blocks in the scheduler"),
        ("a_side_raises_an_interrupt", "cannot step"),
        ("a_side_overflows_its_stack", "run out of stack"),
    ] {
        run.test(test).is("failed").says(text);
    }
    let file = format!("{TRIALS}/unsearchable.rs");
    run.test("a_side_switches_threads")
        .points_at(&file, "at: joins");
}

#[test]
fn the_barrier_is_strict_on_1_2_and_4_cpus() {
    for cpus in [1, 2, 4] {
        let run = trial(&[
            &format!("--cpus={cpus}"),
            "--category",
            "strict",
            "--nocapture",
        ]);
        run.exits(0).says(&format!("{cpus} CPU(s)"));
    }
}

#[test]
fn a_barrier_that_cannot_be_met_fails_and_lets_go() {
    let file = format!("{TRIALS}/barrier.rs");
    for cpus in [1, 2] {
        let run = trial(&[&format!("--cpus={cpus}"), "--category", "barrier"]);
        for (test, text) in [
            ("nobody_comes", "did not arrive at the barrier within 20 ms"),
            ("the_partner_exits", "has exited"),
            ("the_partner_fails", "has exited"),
            ("both_go_first", "both threads called `first`"),
            (
                "the_pause_point_is_missed",
                "without reaching the pause point",
            ),
        ] {
            run.test(test).is("failed").says(text);
        }
        run.test("nobody_comes").points_at(&file, "at: alone");
        run.test("the_partner_fails")
            .points_at(&file, "at: on the other thread");
    }
}

#[test]
fn blocking_is_refused_on_one_cpu_and_followed_on_two() {
    let test = "a_side_halts_the_only_cpu";
    let refused = trial(&[test, "--cpus=1"]);
    refused.test(test).is("failed").says("without a second CPU");
    trial(&[test]).test(test).is("passed").says("all with");
}

#[test]
fn with_no_host_a_schedule_is_printed_as_text() {
    let arguments = ["-M", "microvm,acpi=off", "-append", "test_suite=found"];
    let run = bare_qemu(&image("trials", "races"), &arguments);
    run.says("\n      a is preempted at 0x")
        .says("   b reads at 0x");
    let last = run.stdout.lines().last().unwrap();
    assert!(last.starts_with("=== 0 tests passed"), "{run}");
}
