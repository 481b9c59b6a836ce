//! What each CPU keeps for itself. The GS segment points to it, so a look costs one instruction.

use core::arch::{asm, x86_64::__cpuid};
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;

use x86_64::{VirtAddr, registers::model_specific::GsBase};

/// The most CPUs that the kernel uses. Any others stay halted.
pub const MAX_CPUS: usize = 8;

/// Only its own CPU touches this, and only through GS.
#[repr(C, align(64))]
struct Local {
    index: AtomicU64,
    task: AtomicU64,
    interrupt_depth: AtomicU64,
    preemption_holds: AtomicU64,
    preemption_due: AtomicU64,
}

// SAFETY: Zero is a valid value for each field.
static LOCALS: [Local; MAX_CPUS] = unsafe { core::mem::zeroed() };

macro_rules! load {
    ($field:ident) => {{
        let value: u64;
        // SAFETY: `init` has pointed GS at a `Local`.
        unsafe {
            asm!("mov {}, gs:[{}]", out(reg) value, const offset_of!(Local, $field),
                options(nostack, readonly, preserves_flags));
        }
        value
    }};
}

/// One instruction, which an interrupt cannot split, and a barrier for the compiler.
macro_rules! modify {
    ($instruction:literal, $field:ident, $value:expr) => {{
        let value: u64 = $value;
        // SAFETY: `init` has pointed GS at a `Local`.
        unsafe {
            asm!(concat!($instruction, " gs:[{}], {}"), const offset_of!(Local, $field),
                in(reg) value, options(nostack));
        }
    }};
}

/// Makes the calling CPU number `index`. Locks and threads need this first.
pub(crate) fn init(index: usize) {
    GsBase::write(VirtAddr::new_truncate(&raw const LOCALS[index] as u64));
    modify!("mov", index, index as u64);
    set_task(index as u64);
}

/// The calling CPU's number, from 0.
#[inline]
pub fn index() -> usize {
    load!(index) as usize % MAX_CPUS
}

/// The id of the running thread. No two threads ever have the same.
#[inline]
pub fn task() -> u64 {
    load!(task)
}

#[inline]
pub(crate) fn set_task(task: u64) {
    modify!("mov", task, task);
}

/// Whether the caller is an interrupt handler.
#[inline]
#[kharness::mockable]
pub fn in_interrupt() -> bool {
    load!(interrupt_depth) != 0
}

pub(super) fn as_interrupt(handler: impl FnOnce()) {
    modify!("add", interrupt_depth, 1);
    handler();
    modify!("sub", interrupt_depth, 1);
}

/// How many reasons there are not to preempt the running thread, such as locks that it holds.
#[inline]
pub fn preemption_holds() -> u64 {
    load!(preemption_holds)
}

#[inline]
pub(crate) fn hold_preemption() {
    modify!("add", preemption_holds, 1);
}

#[inline]
pub(crate) fn release_preemption() {
    modify!("sub", preemption_holds, 1);
}

/// Whether an interrupt has asked for the scheduler since it last ran.
#[inline]
pub(crate) fn preemption_due() -> bool {
    load!(preemption_due) != 0
}

#[inline]
pub(crate) fn set_preemption_due(due: bool) {
    modify!("mov", preemption_due, due.into());
}

/// Whether the CPU has the `rdrand` instruction.
pub fn has_rdrand() -> bool {
    __cpuid(1).ecx & 1 << 30 != 0
}

pub(super) fn is_virtual() -> bool {
    __cpuid(1).ecx & 1 << 31 != 0
}
