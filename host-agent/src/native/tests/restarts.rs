//! A test that asks to start again on a fresh kernel, on a scripted machine.

use kharness_protocol::request::MAX_STATE;

use super::scripted_machine::{INPUTS, Input, Moment, Scenario, Step};
use crate::machine::Stop;
use crate::outcome::Bucket;
use crate::outcome::Status::{Crashed, Failed, Flaky, Leaked, Passed, Pending, TimedOut};

/// Test 1 takes `steps` and restarts once, and every test checks the state that it is handed.
fn restart_once(now: &Moment, steps: &[Step]) -> Vec<Step> {
    match (now.test, now.state) {
        (Some(1), None) => [steps, &[Step::Restart(vec![])]].concat(),
        (Some(1), Some([])) | (_, None) => vec![],
        _ => vec![Step::Fail(Bucket::Failed, "a stray state")],
    }
}

#[test]
fn the_same_test_runs_first_with_its_state_and_keeps_its_log() {
    // With 300 tests the passes come in batches.
    for (input, tests) in INPUTS.into_iter().zip([300, 3, 3]) {
        let report = Scenario::new(tests, input).run(|now| match (now.test, now.state) {
            (Some(1), state) => {
                assert_eq!(state.is_some(), now.earlier.is_empty());
                match state.map_or(0, <[u8]>::len) {
                    MAX_STATE => vec![Step::Print("end")],
                    size => vec![Step::Print("."), Step::Restart(vec![0xf7; size + 1])],
                }
            }
            _ => restart_once(now, &[]),
        });
        assert_eq!(report.statuses(), vec![Passed; tests as usize]);
        assert_eq!(report.outcomes[1].log, ".".repeat(MAX_STATE) + "end");
        let boots = 1 + MAX_STATE as u32 + u32::from(input == Input::RequestOnly);
        assert_eq!(report.boots, boots, "{input:?}");
    }
}

#[test]
fn a_test_ends_no_better_than_it_stood_before_its_restart() {
    for (bucket, note, status, text) in [
        (Bucket::Failed, "too early", Failed, "too early"),
        (Bucket::Leaked, "8 bytes", Leaked, "8 bytes"),
        (Bucket::Failed, "", Failed, "damaged on the line"),
        (Bucket::Pending, "", Pending, ""),
    ] {
        let steps = [Step::Fail(bucket, note)];
        let report = Scenario::new(3, Input::Line).run(|now| restart_once(now, &steps));
        assert_eq!(report.statuses(), [Passed, status, Passed]);
        if status.is_red() {
            report.expect_finding(1, text);
        }
    }
}

#[test]
fn a_kernel_that_does_not_come_back_fails_the_test_that_restarted_it() {
    let report = Scenario::new(3, Input::Line).run(|now| match (now.test, now.boot) {
        (None, 1) => vec![Step::Print("no root"), Step::Stop(Stop::PoweredOff)],
        _ => restart_once(now, &[Step::Fail(Bucket::Failed, "too early")]),
    });
    assert_eq!(report.statuses(), [Passed, Crashed, Passed]);
    assert_eq!(report.outcomes[1].log, "no root");
    report.expect_finding(1, "too early");
    report.expect_finding(1, "during the test's restart");
}

#[test]
fn restarts_cannot_go_on_for_ever() {
    for input in INPUTS {
        let mut scenario = Scenario::new(2, input);
        scenario.short_timeout = Some(0);
        let report = scenario.run(|now| match now.test {
            Some(0) => vec![Step::Restart(vec![1])],
            _ => vec![],
        });
        assert_eq!(report.statuses(), [TimedOut, Passed]);
        report.expect_finding(0, "30 times its timeout");
    }
}

#[test]
fn repeats_and_retries_start_with_no_state() {
    let mut scenario = Scenario::new(2, Input::RequestThenLine);
    (scenario.options.repeat, scenario.options.retries) = (2, 1);
    let report = scenario.run(|now| match now.boot {
        0 => restart_once(now, &[Step::Fail(Bucket::Failed, "once")]),
        _ => restart_once(now, &[]),
    });
    assert_eq!(report.statuses(), [Passed, Flaky]);
    // Two runs and a retry restart once each, and the retry has a boot of its own.
    assert_eq!(report.boots, 5);
}

#[test]
fn bisect_follows_restarts() {
    let mut scenario = Scenario::new(5, Input::Line);
    scenario.options.bisect = true;
    let report = scenario.run(|now| match now.test {
        Some(4) if now.earlier.contains(&2) => vec![Step::Panic],
        _ => restart_once(now, &[]),
    });
    report.expect_finding(4, "fails after t2");
}
