//! Panics and CPU faults. The report needs nothing that may be broken, and never returns.

use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicU8, Ordering};

use kharness_protocol::event::{Cause, NoteKind};

use crate::base::arch;
use crate::base::backtrace::{FATAL_DEPTH, Walk};
use crate::search::round;
use crate::test::platform;
use crate::test::report::wire::{self, Wire};
use crate::test::report::{self, Note, Phrase, Place};
use crate::{fault, ledger, runner, scratch};

/// How many crashes the dying CPU has begun to report.
static DEPTH: AtomicU8 = AtomicU8::new(0);

/// A CPU exception that the kernel cannot handle.
#[derive(Clone, Copy, Debug)]
pub struct Fault<'a> {
    /// What happened, such as "page fault" or "stack overflow".
    pub name: &'a str,
    /// The instruction that faulted.
    pub pc: usize,
    /// The frame pointer at that instruction, or 0.
    pub frame_pointer: usize,
    /// The address that it touched.
    pub address: Option<usize>,
}

/// Reports a panic. Call it first in the panic handler: it returns only when no run is active.
#[inline(always)]
pub fn on_panic(info: &PanicInfo) {
    if crate::ENABLED && platform::active().is_some() {
        report_panic(info);
    } else if crate::ENABLED {
        runner::early_panic::record_panic(info);
    }
}

/// Reports a CPU exception. Like [`on_panic`], it returns only when no run is active.
#[inline(always)]
pub fn on_fault(fault: Fault) {
    if crate::ENABLED {
        runner::early_panic::reset_if_stack_is_gone();
    }
    if crate::ENABLED && platform::active().is_some() {
        report_fault(fault);
    } else if crate::ENABLED {
        runner::early_panic::record_fault(fault.name, fault.pc, fault.address);
    }
}

#[inline(never)]
fn report_panic(info: &PanicInfo) -> ! {
    let first = begin();
    let place = info.location().map_or(Place::UNKNOWN, Place::from);
    let mut note = Note::open(NoteKind::Panic, place);
    // Formatting the message may be what panicked.
    match info.message().as_str() {
        None if !first => note.say(Phrase::FormattedMessage),
        _ => note.text(format_args!("{}", info.message())),
    };
    note.frames(Walk::here().take(FATAL_DEPTH));
    if !first {
        halt(Cause::Panic);
    }
    if runner::expects_panic_here() {
        fault::disarm_all();
        ledger::check_in_crash();
        scratch::check_in_crash();
        if !report::standing().is_red() {
            halt(Cause::PanicInBody);
        }
    }
    explain(is_allocation_failure(info));
    halt(Cause::Panic)
}

fn report_fault(fault: Fault) -> ! {
    let first = begin();
    let mut note = Note::context();
    match fault.address {
        Some(address) => note.text(format_args!("{} at address {address:#x}", fault.name)),
        None => note.text(format_args!("{}", fault.name)),
    };
    // The first address goes out alone, in case a wild frame pointer makes the walk fault too.
    note.frames([fault.pc].into_iter());
    if first {
        note.frames(Walk::from_frame(fault.frame_pointer).take(FATAL_DEPTH));
        explain(false);
    }
    halt(Cause::Fault)
}

/// Ends a failed test that cannot go on, because it has left the kernel in the middle of something.
#[cfg(all(feature = "races", target_arch = "x86_64"))]
pub fn abandon_test() -> ! {
    begin();
    explain(false);
    halt(Cause::Abandoned)
}

/// Takes the machine over, and says whether this is the first crash.
fn begin() -> bool {
    core::mem::forget(arch::InterruptsOff::new());
    wire::reserve_for_crash();
    match DEPTH.fetch_add(1, Ordering::Relaxed) {
        0 => return true,
        1 => Note::context().say(Phrase::CrashedAgain),
        2 => halt(Cause::Panic),
        _ => arch::halt(),
    };
    false
}

/// Says what the harness was doing to the kernel.
fn explain(allocation_failed: bool) {
    let cpu = platform::current_cpu();
    if cpu != 0 {
        Note::context().say(Phrase::OnCpu).number(cpu);
    }
    runner::describe_stage();
    round::describe();
    fault::describe_fired(allocation_failed);
}

fn halt(cause: Cause) -> ! {
    match wire::lock() {
        Some(wire) => Wire::halt(wire, cause),
        None => arch::halt(),
    }
}

/// Whether this is the panic that `alloc` raises when an infallible allocation fails.
fn is_allocation_failure(info: &PanicInfo) -> bool {
    struct Opening(bool);

    impl Write for Opening {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            const OPENING: &str = "memory allocation of ";
            // `starts_with` would link `memcmp` into a microcontroller.
            self.0 = text.bytes().take(OPENING.len()).eq(OPENING.bytes());
            Err(fmt::Error)
        }
    }

    let mut opening = Opening(false);
    _ = write!(opening, "{}", info.message());
    opening.0
}
