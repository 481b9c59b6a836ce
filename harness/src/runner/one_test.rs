//! One test's life: its requirements, set-up, body, cleanup and teardown, inside the detectors.

use kharness_protocol::registry::flags;

use crate::base::{backtrace, own_stack};
use crate::detect::{All, Detector};
use crate::search::{replay, rounds};
use crate::test::cleanup;
use crate::test::phase::Phase;
use crate::test::platform::Platform;
use crate::test::records::Scope;
use crate::test::registry::{self, Stage, Test};
use crate::test::report::{self, Bucket, Note, Phrase, Place};

/// Runs one test. Backtraces end here.
#[inline(never)]
pub fn run_test(platform: &Platform, test: &Test, replaying: bool) -> Bucket {
    backtrace::end_at_this_frame();
    if test.has(flags::REQUIRES) && !meets_requirements(platform, test) {
        return report::judge();
    }
    let fixtures = registry::fixtures();
    let run_stage =
        |stage| (fixtures.first()).is_none_or(|any| (any.run_stage)(fixtures, test, stage));
    All::begin(Scope::Test);
    if run_stage(Stage::Setup) {
        let should_panic = test.has(flags::SHOULD_PANIC);
        match should_panic {
            true => Phase::BodyThatShouldPanic.enter(),
            false => Phase::Body.enter(),
        }
        test.run.call();
        if should_panic && report::standing() != Bucket::Skipped {
            Note::new(Bucket::Failed, Place::UNKNOWN).say(Phrase::DidNotPanic);
        }
    }
    clean_up();
    run_stage(Stage::Teardown);
    conclude(replaying)
}

// Inlined, the locals of every detector would lie on the stack while the test runs.
#[cfg_attr(target_pointer_width = "64", inline(never))]
fn conclude(replaying: bool) -> Bucket {
    // A cleanup action may have armed a fault.
    All::disarm();
    All::end(Scope::Test);
    Phase::BetweenTests.enter();
    rounds::finish_test();
    if replaying {
        replay::finish_test();
    }
    if report::standing().is_red() {
        own_stack::run(All::explain);
    }
    report::judge()
}

#[inline]
pub fn clean_up() {
    Phase::Cleanup.enter();
    All::disarm();
    cleanup::run_down_to(0);
}

#[cold]
#[cfg_attr(target_pointer_width = "64", inline(never))]
fn meets_requirements(platform: &Platform, test: &Test) -> bool {
    let mut met = true;
    for word in test.describe().requirements() {
        let (bucket, quote, why) = match platform.has(word) {
            Some(true) => continue,
            Some(false) => (Bucket::Skipped, "", Phrase::Lacking),
            None => (Bucket::Failed, "`", Phrase::UnknownWord),
        };
        let mut note = Note::new(bucket, Place::UNKNOWN);
        note.text(format_args!("requires {quote}{word}")).say(why);
        met = false;
    }
    met
}
