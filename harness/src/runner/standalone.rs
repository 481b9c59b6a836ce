//! A run with no host: `boot.conf` picks the tests, and the results are text.

use core::fmt::Arguments;

use kharness_protocol::boot_conf::BootConf;
use kharness_protocol::event::Cause;
use kharness_protocol::registry::flags;

use super::one_test::run_test;
use crate::test::platform::Platform;
use crate::test::registry::{self, Test};
use crate::test::report::{self, Bucket, Note, Place, wire};
use crate::test::{fresh_kernel, halt};

/// Two tests can share a name only inside one module, whose entries lie together.
const NAMESAKE_WINDOW: usize = 64;

/// Says whether the run passed.
pub fn run(platform: &Platform) -> bool {
    let conf = BootConf::parse(platform.boot_conf);
    let (suite, quiet) = conf.as_ref().map_or((None, false), |c| (c.suite, c.quiet));
    let chosen = |test: &Test| conf.is_ok_and(|conf| conf.selects(test.describe().category()));
    let tests = registry::tests();
    let planned = tests.iter().filter(|test| chosen(test)).count();
    super::try_clock();
    with_wire(&mut |wire| wire.console.plan(planned as u32, quiet));
    if !super::report_missing_hooks(platform) {
        with_wire(&mut |wire| wire.console.fail_run());
    }

    for (index, test) in tests.iter().enumerate().filter(|(_, test)| chosen(test)) {
        with_wire(&mut |wire| wire.console.begin(test));
        let earlier = &tests[index.saturating_sub(NAMESAKE_WINDOW)..index];
        let bucket = match refusal(test, earlier) {
            Some((bucket, why)) => {
                Note::new(bucket, Place::UNKNOWN).text(format_args!("{why}"));
                report::judge()
            }
            None => run_test(platform, test, false),
        };
        if fresh_kernel::is_kernel_unusable() {
            halt::finish(Cause::Abandoned);
        }
        with_wire(&mut |wire| wire.finish(test, bucket, 0, false, false));
    }

    let mut all_skipped = false;
    with_wire(&mut |wire| all_skipped = wire.console.all_skipped());
    match (&conf, suite) {
        (Err(error), _) => fail_run(format_args!("{error}")),
        (_, Some(suite)) if planned == 0 => fail_run(format_args!(
            "no test has the category `{suite}`: `kharness list` shows the categories"
        )),
        _ if planned == 0 => fail_run(format_args!("the image holds no tests")),
        _ if all_skipped => fail_run(format_args!("every test was skipped")),
        _ if report::judge().is_red() => fail_run(format_args!("a check failed after its test")),
        _ => {}
    }
    let mut passed = false;
    with_wire(&mut |wire| passed = wire.console.summarise());
    passed
}

/// Why a test is not to be run here.
fn refusal(test: &Test, earlier: &[Test]) -> Option<(Bucket, &'static str)> {
    if earlier.iter().any(|other| other.is_named_as(test)) {
        Some((Bucket::Failed, "another test has this name"))
    } else if test.has(flags::IGNORED) {
        let reason = Some(test.describe().ignore_reason).filter(|reason| !reason.is_empty());
        Some((Bucket::Skipped, reason.unwrap_or("ignored")))
    } else if test.has(flags::SHOULD_PANIC | flags::EXPECT_FAULT | flags::ISOLATE) {
        Some((
            Bucket::Skipped,
            "it needs a fresh kernel: use `kharness run`",
        ))
    } else {
        None
    }
}

fn fail_run(why: Arguments) {
    Note::context().text(why);
    with_wire(&mut |wire| wire.console.fail_run());
}

fn with_wire(action: &mut dyn FnMut(&mut wire::Wire)) {
    if let Some(mut wire) = wire::lock() {
        action(&mut wire);
    }
}
