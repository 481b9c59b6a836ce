//! Reports panics and CPU faults. The report needs nothing that may be broken, and never returns.

use core::panic::PanicInfo;

use kharness_protocol::event::{Cause, NoteKind};

use super::expected_fault;
use crate::base::backtrace::{DEPTH, StackWalk};
use crate::detect::{All, Crash, Detector};
use crate::search::rounds::explain_crash;
use crate::search::sweep::infallible;
use crate::test::phase::Phase;
use crate::test::report::{self, Note, Phrase, Place};
use crate::test::{halt, platform};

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
        super::early_panic::record_panic(info);
    }
}

/// Reports a CPU exception. Like [`on_panic`], it returns only when no run is active.
#[inline(always)]
pub fn on_fault(fault: Fault) {
    if crate::ENABLED {
        super::early_panic::reset_if_stack_is_gone();
    }
    if crate::ENABLED && platform::active().is_some() {
        report_fault(fault);
    } else if crate::ENABLED {
        super::early_panic::record_fault(fault.name, fault.pc, fault.address);
    }
}

#[inline(never)]
fn report_panic(info: &PanicInfo) -> ! {
    // SAFETY: this function ends with `finish`.
    let first = unsafe { halt::begin() };
    if first && !is_panic_expected() {
        infallible::on_panic(info);
    }
    let place = info.location().map_or(Place::UNKNOWN, Place::from);
    let mut note = Note::open(NoteKind::Panic, place);
    // Formatting the message may be what panicked.
    match info.message().as_str() {
        None if !first => note.say(Phrase::FormattedMessage),
        _ => note.text(format_args!("{}", info.message())),
    };
    note.frames(StackWalk::here().take(DEPTH));
    if !first {
        halt::finish(Cause::Panic);
    }
    expected_fault::on_crash(None);
    if is_panic_expected() {
        All::on_crash(Crash::Expected);
        if !report::standing().is_red() {
            halt::finish(Cause::PanicInBody);
        }
    }
    explain_crash(match halt::is_out_of_memory(info) {
        true => Crash::OutOfMemory,
        false => Crash::Other,
    });
    halt::finish(Cause::Panic)
}

fn report_fault(fault: Fault) -> ! {
    // SAFETY: this function ends with `finish`.
    let first = unsafe { halt::begin() };
    if first {
        expected_fault::on_crash(Some(fault.name));
    }
    let mut note = Note::context();
    match fault.address {
        Some(address) => note.text(format_args!("{} at address {address:#x}", fault.name)),
        None => note.text(format_args!("{}", fault.name)),
    };
    // The first address goes out alone, in case a wild frame pointer makes the walk fault too.
    note.frames([fault.pc].into_iter());
    if first {
        note.frames(StackWalk::from_frame(fault.frame_pointer).take(DEPTH));
        explain_crash(Crash::Other);
    }
    halt::finish(Cause::Fault)
}

/// Whether a panic of the caller is what the running test asks for.
fn is_panic_expected() -> bool {
    Phase::BodyThatShouldPanic.is_current() && !platform::in_interrupt() && super::is_runner_task()
}
