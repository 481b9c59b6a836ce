//! Crashes, hangs and lost results on a scripted machine: the right test is blamed, and the
//! others run.

use super::scripted_machine::{INPUTS, Input, Scenario, Step};
use crate::error::exit;
use crate::machine::Stop;
use crate::outcome::Status::{Crashed, Failed, Flaky, Panicked, Passed, TimedOut};

#[test]
fn each_way_to_die_fails_its_own_test_and_costs_one_boot() {
    for input in INPUTS {
        for (step, status, text) in [
            (Step::Panic, Panicked, "scripted"),
            (Step::Stop(Stop::Reset), Crashed, "reset during the test"),
            (Step::Stop(Stop::Killed(9)), Crashed, "signal 9"),
            (Step::Hang, TimedOut, "no progress for 10ms"),
            (Step::ProgressForEver, TimedOut, "30 times its timeout"),
        ] {
            let mut scenario = Scenario::new(3, input);
            scenario.short_timeout = (status == TimedOut).then_some(1);
            let report = scenario.run(|now| match now.test {
                Some(1) => vec![Step::Print("last words"), step.clone()],
                _ => vec![],
            });
            assert_eq!(report.statuses(), [Passed, status, Passed], "{input:?}");
            assert_eq!((&*report.outcomes[1].log, report.boots), ("last words", 2));
            report.expect_finding(1, text);
        }
    }
}

#[test]
fn a_silent_crash_in_a_batch_is_blamed_exactly_and_unconfirmed_passes_run_again() {
    let report = Scenario::new(300, Input::Line).run(|now| match now.test {
        Some(200) => vec![Step::Stop(Stop::PoweredOff)],
        Some(199) if now.boot > 0 => vec![Step::Print("again")],
        _ => vec![],
    });
    let mut expected = vec![Passed; 300];
    expected[200] = Crashed;
    assert_eq!(report.statuses(), expected);
    assert_eq!(report.outcomes[199].log, "again");
}

#[test]
fn a_lost_result_runs_again_and_the_third_loss_fails() {
    for (losses, status) in [(2, Passed), (3, Failed)] {
        let report = Scenario::new(2, Input::Line).run(|now| match now.test {
            Some(0) if now.boot < losses => vec![Step::LoseResult],
            _ => vec![],
        });
        assert_eq!(report.statuses(), [status, Passed]);
    }
}

#[test]
fn one_bad_boot_fails_the_run_and_three_end_it() {
    let run = |bad_boots| {
        Scenario::new(1, Input::Line).run(|now| match now.test {
            None if now.boot < bad_boots => vec![Step::Stop(Stop::Reset)],
            _ => vec![],
        })
    };
    assert_eq!(run(1).statuses(), [Passed, Failed]);
    run(1).expect_finding(1, "before any test began");
    let error = run(3).result.unwrap_err();
    assert_eq!(error.exit_code(), exit::CANNOT_RUN);
}

#[test]
fn a_retry_gets_a_kernel_to_itself_and_bisect_names_the_earlier_test() {
    let mut scenario = Scenario::new(5, Input::RequestThenLine);
    (scenario.options.retries, scenario.options.bisect) = (1, true);
    let report = scenario.run(|now| match now.test {
        Some(4) if now.earlier.contains(&1) => vec![Step::Panic],
        _ => vec![],
    });
    assert_eq!(report.statuses(), [Passed, Passed, Passed, Passed, Flaky]);
    report.expect_finding(4, "fails after t1");
}
