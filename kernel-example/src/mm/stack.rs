//! Kernel stacks. Each has a fixed place, with unmapped addresses below it as its guard.
//!
//! A stack is mapped when it is first needed and then kept for the next thread in its slot. So no
//! CPU ever holds a stale translation of one.

use core::ops::Range;

use super::paging::{self, Access, Tables};
use super::{Frame, PAGE_SIZE};
use crate::Result;
use crate::arch::cpu::MAX_CPUS;
use crate::sched::{Lock, MAX_THREADS};

/// The size of each stack but the boot stack, on which the tests run.
pub const STACK_SIZE: usize = 64 * 1024;

const STRIDE: usize = 2 * STACK_SIZE;
const START: usize = 0x40_0000_0000;
const AREA: Range<usize> = START..START + (MAX_CPUS + MAX_THREADS) * STRIDE;

/// How many bytes of each stack are mapped. The lock also guards the area's page tables.
static MAPPED: Lock<[usize; MAX_CPUS + MAX_THREADS]> = Lock::new([0; _]);

/// The place of a stack.
#[derive(Clone, Copy)]
pub(crate) struct Stack(usize);

impl Stack {
    /// The stack on which a CPU handles page faults and double faults.
    pub(crate) fn for_faults(cpu: usize) -> Self {
        Self(cpu)
    }

    pub(crate) fn for_thread(slot: usize) -> Self {
        Self(MAX_CPUS + slot)
    }

    pub(crate) fn top(self) -> usize {
        START + (self.0 + 1) * STRIDE
    }

    /// Maps what is still missing of the stack.
    pub(crate) fn map(self) -> Result {
        let mapped = &mut MAPPED.lock()[self.0];
        // SAFETY: Only this function changes the area's tables, under the lock.
        let mut tables = unsafe { Tables::at(paging::kernel_root()) };
        // The frames outlive the test that happens to need them first, and are no leak of it.
        kharness::ledger::permanent(|| {
            while *mapped < STACK_SIZE {
                let page = self.top() - *mapped - PAGE_SIZE;
                tables.map(page, Frame::dirty()?, Access::ReadWrite)?;
                *mapped += PAGE_SIZE;
            }
            Ok(())
        })
    }
}

/// Whether `address` lies in the guard under a stack.
pub fn is_guard(address: usize) -> bool {
    kharness_boot::STACK_GUARD.contains(&address)
        || AREA.contains(&address) && address % STRIDE < STRIDE - STACK_SIZE
}
