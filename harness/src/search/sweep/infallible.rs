//! Lets a sweep go on past an allocation that cannot fail, such as `Box::new`. Failing one makes the
//! kernel panic, so the sweep lists its place and goes on with a fresh kernel.

use core::panic::PanicInfo;

use kharness_protocol::event::Part;

use super::plan::Plan;
use crate::base::lock::Lock;
use crate::base::own_stack;
use crate::detect::faults::armed;
use crate::search::rounds;
use crate::test::halt;
use crate::test::report::{self, Bucket, Note, Phrase, Place, wire};

/// Always [`go_on`] while a round runs. A kernel with no sweep then does not link that.
static HANDLER: Lock<Option<fn(&PanicInfo)>> = Lock::new(None);
static ROUND: Lock<Option<Round>> = Lock::new(None);

#[derive(Clone, Copy)]
struct Round {
    plan: Plan,
    is_allowed: bool,
    /// How many problems the test had when the round began.
    problems: u32,
}

/// The next round of `plan` begins.
#[inline]
pub fn begin_round(plan: &Plan, is_allowed: bool) {
    *ROUND.lock() = Some(Round {
        plan: *plan,
        is_allowed,
        problems: report::problems(),
    });
}

#[inline]
pub fn end_round() {
    *ROUND.lock() = None;
}

pub fn install() {
    *HANDLER.lock() = Some(go_on);
}

/// Does not return if a sweep has made an allocation panic, and can go on.
pub fn on_panic(info: &PanicInfo) {
    if let Some(handler) = HANDLER.lock_in_crash().and_then(|handler| *handler) {
        handler(info);
    }
}

fn go_on(info: &PanicInfo) {
    if can_go_on() && halt::is_out_of_memory(info) {
        own_stack::run(list_and_restart);
    }
}

/// Whether a round runs in which nothing has gone wrong but an allocation.
#[inline(never)]
fn can_go_on() -> bool {
    let round = ROUND.lock_in_crash().and_then(|round| *round);
    round.is_some_and(|round| round.problems == report::problems())
        && wire::has_host()
        && armed::has_failed_allocation()
}

fn list_and_restart() {
    let Some(mut round) = ROUND.lock_in_crash().and_then(|round| *round) else {
        return;
    };
    let (bucket, words) = match round.is_allowed {
        true => (Bucket::Passed, Phrase::InfallibleAllowed),
        false => (Bucket::Failed, Phrase::InfallibleInSweep),
    };
    let mut note = Note::new(bucket, Place::UNKNOWN);
    armed::show_failed_call(note.say(words));
    note.send(Part::OncePerPlace);
    round.plan.met_infallible();
    rounds::restart(round.plan.save().as_flattened());
}
