//! Starts the running test again on a fresh kernel that has the same disks.

use kharness_protocol::event::DisksAfter;

use crate::search::rounds;
use crate::test::{fresh_kernel, report};

/// Starts this test again, from its set-up, on a fresh kernel. Every write that a disk has
/// completed is still there, flushed or not. [`reboots`] tells the test how far it has come.
///
/// No cleanup runs on the old kernel, and what the test holds there is no leak. What it has
/// reported still counts. The test fails unless the agent runs it in QEMU.
///
/// ```no_run
/// # fn write_file(_: &str) {}
/// # fn has_file(_: &str) -> bool { true }
/// #[kharness::test]
/// fn a_file_outlasts_a_reboot() {
///     if kharness::reboots() == 0 {
///         write_file("a");
///         kharness::reboot();
///     }
///     kharness::check!(has_file("a"));
/// }
/// ```
#[track_caller]
pub fn reboot() -> ! {
    start_again(DisksAfter::Reboot)
}

/// As [`reboot`], but of the writes that have not been flushed, any subset may survive.
///
/// The agent runs the rest of the test once for each of several subsets, and for all of them if
/// there are at most 6 such writes. A failure lists the writes, and has a string that replays it.
#[track_caller]
pub fn power_cut() -> ! {
    start_again(DisksAfter::PowerCut)
}

/// How often the running test has called [`reboot`] or [`power_cut`] to get to this kernel.
pub fn reboots() -> u32 {
    fresh_kernel::reboots()
}

#[track_caller]
fn start_again(disks: DisksAfter) -> ! {
    fresh_kernel::reboot(disks);
    report::fail(format_args!(
        "reboot() and power_cut() need the host agent: boot this image with `kharness run`"
    ));
    rounds::abandon_test()
}
