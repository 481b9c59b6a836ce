//! Runs the body of a test that has `expect_fault`, and judges the crash that ends it.
//!
//! Only such a test refers to this code, so a kernel without one does not link it.

use kharness_protocol::event::Cause;

use crate::base::lock::Lock;
use crate::base::once::Once;
use crate::detect::{All, Crash, Detector};
use crate::test::report::{self, Bucket, Note, Place};
use crate::test::{halt, platform};

/// The name of the exception that the running body is to raise.
static EXPECTED: Lock<Option<&str>> = Lock::new(None);

/// [`judge`], from the first such test on.
static JUDGE: Once<fn(Option<&str>)> = Once::new();

/// Runs `body`, which is to raise the CPU exception `name`.
pub fn expect_fault(name: &'static str, body: fn()) {
    JUDGE.set(judge);
    *EXPECTED.lock() = Some(name);
    body();
    *EXPECTED.lock() = None;
    if report::standing() != Bucket::Skipped {
        Note::new(Bucket::Failed, Place::UNKNOWN).text(format_args!(
            "the test should have raised the fault `{name}`, and did not"
        ));
    }
}

/// Called for the first crash, with the exception's name or with none for a panic. If the test
/// asks for this crash, it ends the boot. If it asks for another, it says how the two differ.
#[inline]
pub fn on_crash(raised: Option<&str>) {
    if let Some(judge) = JUDGE.get() {
        judge(raised);
    }
}

#[inline(never)]
fn judge(raised: Option<&str>) {
    let Some(expected) = EXPECTED.lock_in_crash().and_then(|expected| *expected) else {
        return;
    };
    let cannot_tell_threads = platform::active()
        .is_some_and(|it| it.current_task.is_none() && (it.threads.is_some() || it.cpus > 1));
    let difference = match raised {
        None => {
            "but it panicked. An exception handler must call `kharness::on_fault` before it panics"
        }
        Some(name) if !name.trim().eq_ignore_ascii_case(expected) => "but another came",
        _ if platform::in_interrupt() => "but this one came in an interrupt handler",
        _ if cannot_tell_threads => "but without `Platform::current_task` its thread is not known",
        _ if !super::is_runner_task() => "but this one came in another thread",
        _ => {
            All::on_crash(Crash::Expected);
            if !report::standing().is_red() {
                halt::finish(Cause::FaultInBody);
            }
            "which came, but something else is wrong"
        }
    };
    Note::context().text(format_args!(
        "the test expects the fault `{expected}`, {difference}"
    ));
}
