//! Describes a kernel that crashed or hung without reporting it, from what the machine shows.

use std::time::Duration;

use kharness_protocol::event::Part;

use super::note::{Note, NotePiece};
use super::{stack_overflow, traps};
use crate::config::Arch;
use crate::image::elf::Elf;
use crate::machine::{FirstException, Machine, Stop};
use crate::symbols;

/// However much progress a test makes, it ends after this many times its timeout.
pub const TIMEOUT_FACTOR: u32 = 30;

/// Why a boot ended, when the kernel did not report it.
#[derive(Clone, Copy, Debug)]
pub enum Death {
    /// The machine stopped.
    Stopped(Stop),
    /// Nothing happened for this long.
    TimedOut(Duration),
    /// A test with this timeout went on making progress for [`TIMEOUT_FACTOR`] times as long.
    Endless(Duration),
    /// It has recorded a crash that came before the run, and its handler has not ended the machine.
    EarlyCrash,
    /// Its CPU takes one trap after another, since it has no handler.
    TrapLoop,
    /// The run was cancelled.
    Interrupted,
}

/// Says how the kernel died, `when` that was, and where each CPU stood.
pub fn describe(
    death: Death,
    when: &str,
    machine: &mut dyn Machine,
    elf: &Elf,
    slide: u64,
) -> Note {
    let cpus = machine.inspector().map(|inspector| inspector.cpus());
    let cpus = cpus.unwrap_or_default();
    let stack_pointer = cpus.first().and_then(|cpu| cpu.stack_pointer);
    if let Some(stack_pointer) = stack_pointer
        && let Some(inspector) = machine.inspector()
        && let Some(overflow) = stack_overflow::find(inspector, elf, stack_pointer)
    {
        return overflow;
    }
    let mut note = Note::problem(&match death {
        Death::Interrupted => format!("the run was interrupted {when}"),
        Death::TimedOut(limit) => format!("timed out: no progress for {limit:?} {when}"),
        Death::Endless(timeout) => format!(
            "timed out: the test still makes progress after {TIMEOUT_FACTOR} times its timeout of {timeout:?}; if it needs that long, raise its `timeout_ms`"
        ),
        Death::TrapLoop => {
            format!("the CPU trapped {when}, and the kernel has no handler for that")
        }
        Death::EarlyCrash => "this happened before the call of `kharness::run`".into(),
        Death::Stopped(stop @ Stop::Reset) if elf.arch().is_some_and(Arch::is_x86) => {
            format!("{stop} {when} (a triple fault, or a reset on request)")
        }
        Death::Stopped(stop) => format!("{stop} {when}"),
    });
    if let Some(stack_pointer) = stack_pointer.filter(|_| elf.is_thumb())
        && let Some(inspector) = machine.inspector()
    {
        let fault = traps::of_cortex_m(inspector, elf, stack_pointer);
        note.pieces
            .extend(fault.into_iter().flat_map(|it| it.pieces));
    }
    for (number, mut cpu) in cpus.into_iter().enumerate() {
        let pc = cpu.stack.first().map(|pc| pc.wrapping_sub(slide));
        if pc.is_some_and(|pc| symbols::has_no_frame_yet(elf, pc)) {
            cpu.stack.splice(1..1, cpu.caller_at_entry);
        }
        let remarks = match cpu.remarks.join(", ") {
            remarks if remarks.is_empty() => remarks,
            remarks => format!(" ({remarks})"),
        };
        note.add(Part::Text(&format!("\nCPU {number}{remarks} was in:")), 0);
        note.add_frames(&cpu.stack, slide);
    }
    let stderr = machine.stderr();
    if !stderr.trim().is_empty() {
        note.pieces
            .push(NotePiece::EmulatorOutput(stderr.trim().into()));
    }
    note
}

/// Names the exception that began a triple fault.
pub fn triple_fault(exception: &FirstException, slide: u64) -> Note {
    let FirstException { name, pc, address } = exception;
    let address = address.map_or_else(String::new, |address| format!(" at address {address:#x}"));
    let mut note = Note::problem(&format!(
        "triple fault: the first exception was: {name}{address}, by the instruction at {pc:#x}"
    ));
    note.add_frames(&[*pc], slide);
    note
}
