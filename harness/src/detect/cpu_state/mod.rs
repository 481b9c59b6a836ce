//! Fails a test or a round that ends with the CPU in another state than it began with.
//!
//! The state is a few numbers: the processor's interrupt masks and write protection, and those of
//! `Platform::cpu_state`. Left unchecked, it would break the next test in place of the guilty one.

use super::Detector;
use crate::base::arch::{CPU_STATE, cpu_state};
use crate::base::arena::{self, Arena, RAISE_LIMIT};
use crate::base::lock::Lock;
use crate::test::fresh_kernel;
use crate::test::platform::{self, Platform};
use crate::test::records::Scope;
use crate::test::report::{Bucket, Note, Phrase, Place};

/// For each number of the state, its value at the start of the test and of the round.
static AT_START: Lock<&mut [[usize; 2]]> = Lock::new(&mut []);

pub struct CpuState;

impl Detector for CpuState {
    fn install(arena: &mut Arena, platform: &Platform) {
        let count = CPU_STATE.len() + platform.cpu_state.len();
        let room = arena.share(1, (count + 1) * size_of::<[usize; 2]>());
        *AT_START.lock() = arena::filled(room, [0; 2]);
    }

    #[inline]
    fn begin(scope: Scope) {
        for_each_number(&mut |_, now, at_start| at_start[scope as usize] = now);
    }

    #[inline]
    fn end(scope: Scope) {
        for_each_number(&mut |name, now, at_start| {
            if now != at_start[scope as usize] {
                report(name, at_start[scope as usize], now);
            }
        });
    }
}

fn for_each_number(visit: &mut dyn FnMut(&str, usize, &mut [usize; 2])) {
    // Taking the lock masks interrupts, so the processor is asked first.
    let own = cpu_state();
    let kernels = platform::active().map_or(&[][..], |platform| platform.cpu_state);
    let mut at_start = AT_START.lock();
    let Some((own_start, kernels_start)) = at_start.split_at_mut_checked(own.len()) else {
        Note::new(Bucket::Failed, Place::UNKNOWN).text(format_args!("{RAISE_LIMIT}"));
        return;
    };
    for ((name, now), at_start) in CPU_STATE.iter().zip(own).zip(own_start) {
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
