//! Ends a boot in the middle of a test. It needs nothing that the crash may have broken.

use core::fmt::Write;
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicU8, Ordering};

use kharness_protocol::event::Cause;

use super::report::wire::{self, Wire};
use super::report::{Note, Phrase};
use super::{phase, platform};
use crate::base::arch;
use crate::base::own_stack::OffStack;

/// How many crashes the reporting CPU has begun to report.
static CRASHES: AtomicU8 = AtomicU8::new(0);

/// Keeps interrupts off and other CPUs off the serial line from now on. Says whether this is the
/// first crash, and not one in the report of another.
///
/// # Safety
/// The caller never returns: it ends with [`finish`].
pub unsafe fn begin() -> bool {
    core::mem::forget(arch::InterruptsOff::new());
    // SAFETY: the caller never returns, so code that it has interrupted never goes on.
    unsafe { wire::reserve_for_crash() };
    match CRASHES.fetch_add(1, Ordering::Relaxed) {
        0 => return true,
        1 => Note::context().say(Phrase::CrashedAgain),
        2 => finish(Cause::Panic),
        _ => arch::halt(),
    };
    false
}

/// Says on which CPU and in which part of the test the crash was.
pub fn describe_place() {
    let cpu = platform::current_cpu();
    if cpu != 0 {
        Note::context().say(Phrase::OnCpu).number(cpu);
    }
    phase::describe();
}

/// Whether this is the panic that follows when an allocation that cannot fail has failed. `alloc`
/// raises it, or the kernel's own handler, which shows the layout.
pub fn is_out_of_memory(info: &PanicInfo) -> bool {
    static ROOM: OffStack<heapless::Vec<u8, 80>> = OffStack::new();
    ROOM.with(|room| {
        let opening = room.write(heapless::Vec::new());
        _ = write!(opening, "{}", info.message());
        tells_of_no_memory(opening)
    })
}

#[cfg_attr(target_pointer_width = "64", inline(never))]
fn tells_of_no_memory(opening: &[u8]) -> bool {
    // `contains` would link a searcher of 1 KiB into a microcontroller.
    let has = |words: &str| {
        (opening.windows(words.len())).any(|part| part.iter().copied().eq(words.bytes()))
    };
    // `AllocError` is in the error of `try_reserve`, which a test may have asserted on.
    has("memory allocation of ") || has("Layout { size") && !has("AllocError")
}

/// Tells the host why the boot is over, and halts.
pub fn finish(cause: Cause) -> ! {
    match wire::lock() {
        Some(wire) => Wire::halt(wire, cause),
        None => arch::halt(),
    }
}
