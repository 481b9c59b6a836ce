//! Records a panic or a fault that comes before the run, for the host to read from memory.
//!
//! The kernel may be anywhere in its boot, so this touches one static and nothing else: no device,
//! no lock, no stack walk, and no atomic update, which needs the MMU on AArch64.

use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use kharness_protocol::early_crash::{COMPLETE, FILE, LENGTH, PLACE, STATE, TEXT, WORDS};

#[repr(C)]
struct Record {
    words: [AtomicUsize; TEXT],
    text: [AtomicU8; (WORDS - TEXT) * size_of::<usize>()],
}

// Exported, so that the host finds it and the compiler keeps what nothing in the kernel reads.
#[cfg_attr(feature = "enabled", unsafe(no_mangle))]
static KHARNESS_EARLY_CRASH: Record = Record {
    words: [const { AtomicUsize::new(0) }; _],
    text: [const { AtomicU8::new(0) }; _],
};

impl Write for &Record {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let length = self.words[LENGTH].load(Ordering::Relaxed);
        let room = self.text.get(length..).unwrap_or_default();
        for (place, byte) in room.iter().zip(text.bytes()) {
            place.store(byte, Ordering::Relaxed);
        }
        self.words[LENGTH].store(length.saturating_add(text.len()), Ordering::Relaxed);
        Ok(())
    }
}

/// Resets a Cortex-M whose stack has overflowed out of RAM, so that the host can look at it.
/// No call could return, and the fault that follows would end QEMU with all that is in its memory.
#[inline(always)]
pub fn reset_if_stack_is_gone() {
    #[cfg(all(target_os = "none", target_arch = "arm"))]
    {
        let mut word = 0u32;
        let probe = &raw mut word;
        // SAFETY: `probe` points at a local variable that nothing else uses.
        let kept = unsafe {
            probe.write_volatile(1);
            probe.read_volatile()
        };
        if kept != 1 {
            crate::test::qemu::reset_exit(false);
        }
    }
}

/// Records a panic, unless there has been a crash already.
#[cold]
pub fn record_panic(info: &PanicInfo) {
    let (file, line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
    let file = [file.as_ptr().addr(), file.len()];
    record(file, line as usize, format_args!("{}", info.message()));
}

/// Records the exception `name` of the instruction at `pc`, unless there has been a crash already.
#[cold]
pub fn record_fault(name: &str, pc: usize, address: Option<usize>) {
    match address {
        Some(address) => record([0; 2], pc, format_args!("{name} at address {address:#x}")),
        None => record([0; 2], pc, format_args!("{name}")),
    }
}

#[inline(never)]
fn record(file: [usize; 2], place: usize, message: fmt::Arguments) {
    const BEGUN: usize = 1;
    let mut record = core::hint::black_box(&KHARNESS_EARLY_CRASH);
    let words = &record.words;
    if words[STATE].load(Ordering::Relaxed) == 0 {
        words[STATE].store(BEGUN, Ordering::Relaxed);
        words[FILE].store(file[0], Ordering::Relaxed);
        words[FILE + 1].store(file[1], Ordering::Relaxed);
        words[PLACE].store(place, Ordering::Relaxed);
        _ = record.write_fmt(message);
    }
    // If formatting the message panics, the second call completes the first one's record.
    words[STATE].store(COMPLETE as usize, Ordering::Release);
}
