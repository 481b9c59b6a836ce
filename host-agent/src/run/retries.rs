//! `--retries` and `--fail-fast` for a foreign image, whose tests can only be run all together.
//!
//! A retry is another boot of the whole image, and the run passes only if one boot has no failure.

use indexmap::IndexMap;

use super::Updates;
use crate::error::Result;
use crate::os::Cancel;
use crate::outcome::{Outcome, Status, Update};

/// Calls `boot` until it shows no failure, at most `retries` times more than once.
pub(super) fn run(
    retries: u32,
    fail_fast: bool,
    cancel: &Cancel,
    mut boot: impl FnMut(&Cancel, Updates) -> Result<()>,
    updates: Updates,
) -> Result<()> {
    // The first failure of each name, in the boots that were retried.
    let mut earlier = IndexMap::new();
    let (mut results, mut retries_left) = (Vec::new(), retries);
    let ended = loop {
        let (this_boot, mut has_stopped) = (cancel.child(), false);
        let ended = boot(&this_boot, &mut |update| match update {
            Update::Console(_) | Update::Running(_) | Update::Notice(_) => updates(update),
            // What follows is an effect of the stop.
            _ if has_stopped => {}
            _ => {
                has_stopped = fail_fast && retries_left == 0 && is_red(&update);
                match retries {
                    0 => updates(update),
                    _ => results.push(update),
                }
                if has_stopped {
                    this_boot.cancel();
                    updates(Update::Notice("stopped at the first failure".into()));
                }
            }
        });
        let may_retry = retries_left > 0 && ended.is_ok() && !cancel.is_cancelled();
        if !may_retry || !results.iter().any(is_red) {
            break ended;
        }
        keep_failures(std::mem::take(&mut results), &mut earlier);
        retries_left -= 1;
        let number = retries - retries_left;
        let notice = format!("booting again after a failure (retry {number} of {retries})");
        updates(Update::Notice(notice));
    };
    let is_green = ended.is_ok() && !results.iter().any(is_red);
    for mut update in results {
        if let Update::Finished(now) = &mut update
            && let Some(then) = earlier.swap_remove(&now.name)
        {
            match now.status {
                Status::Passed => {
                    *now = Outcome {
                        status: Status::Flaky,
                        ..then
                    }
                }
                // A test that skips or never starts has not made up for its failure.
                Status::Skipped | Status::Pending | Status::NotRun => *now = then,
                _ => {}
            }
        }
        updates(update);
    }
    // These have no name in the last boot: a fault of the run, or tests that a summary counted.
    for mut then in earlier.into_values() {
        if is_green {
            then.status = Status::Flaky;
        }
        if is_green || then.name != crate::outcome::RUN {
            updates(Update::Planned(1));
        }
        updates(Update::Finished(then));
    }
    ended
}

fn is_red(update: &Update) -> bool {
    match update {
        Update::Finished(outcome) => outcome.status.is_red(),
        Update::Unnamed(summary) => summary.is_red(),
        _ => false,
    }
}

fn keep_failures(results: Vec<Update>, earlier: &mut IndexMap<String, Outcome>) {
    let mut unnamed_log = String::new();
    for update in results {
        let failure = match update {
            Update::UnnamedLog(log) => {
                unnamed_log = log;
                continue;
            }
            _ if !is_red(&update) => continue,
            Update::Finished(outcome) if outcome.status == Status::NotRun => continue,
            Update::Finished(outcome) => outcome,
            _ => Outcome {
                log: std::mem::take(&mut unnamed_log),
                ..Outcome::run_failure("the summary line counted a failure")
            },
        };
        earlier.entry(failure.name.clone()).or_insert(failure);
    }
}
