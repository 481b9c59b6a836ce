//! Fails a test or a round that ends with the CPU in another state than it began with.
//!
//! The state is a few numbers: the processor's interrupt masks and write protection, and those of
//! `Platform::cpu_state`. Left unchecked, it would break the next test in place of the guilty one.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Detector;
use crate::base::arch::{CPU_STATE, cpu_state};
use crate::base::arena::{self, Arena, RAISE_LIMIT};
use crate::base::once::Once;
use crate::test::fresh_kernel;
use crate::test::platform::{self, Platform};
use crate::test::records::Scope;
use crate::test::report::{self, Bucket, Note, Phrase, Place};

/// A number's value at the start of the test, and at the start of the round.
type AtStart = [AtomicUsize; 2];

/// Those of the processor's numbers, and then of the kernel's.
static AT_START: Once<&[AtStart]> = Once::new();

pub struct CpuState;

impl Detector for CpuState {
    fn install(arena: &mut Arena, platform: &Platform) {
        let count = CPU_STATE.len() + platform.cpu_state.len();
        let room = arena.share(1, (count + 1) * size_of::<AtStart>());
        AT_START.set(arena::filled(room));
    }

    #[inline]
    fn begin(scope: Scope) {
        for_each_number(|_, now, at_start| at_start[scope as usize].store(now, Relaxed));
    }

    #[inline]
    fn end(scope: Scope) {
        for_each_number(|name, now, at_start| {
            let at_start = at_start[scope as usize].load(Relaxed);
            if now != at_start {
                report(name, at_start, now);
            }
        });
    }
}

#[inline(always)]
fn for_each_number(visit: impl Fn(&str, usize, &AtStart)) {
    let kernels = platform::active().map_or(&[][..], |platform| platform.cpu_state);
    let all = AT_START
        .get()
        .and_then(|all| all.split_at_checked(CPU_STATE.len()));
    let Some((own_start, kernels_start)) = all.filter(|(_, rest)| rest.len() >= kernels.len())
    else {
        return report::fail(format_args!("{RAISE_LIMIT}"));
    };
    for ((name, now), at_start) in CPU_STATE.iter().zip(cpu_state()).zip(own_start) {
        visit(name, now, at_start);
    }
    for ((name, read), at_start) in kernels.iter().zip(kernels_start) {
        visit(name, read(), at_start);
    }
}

#[cold]
fn report(name: &str, at_start: usize, now: usize) {
    Note::new(Bucket::Failed, Place::UNKNOWN)
        .text(format_args!(
            "{name} was {at_start} at the start, and is {now}"
        ))
        .say(Phrase::RestoreState);
    // With interrupts off or a lock held, even `settle` or a free may never return.
    fresh_kernel::mark_kernel_unusable();
}
