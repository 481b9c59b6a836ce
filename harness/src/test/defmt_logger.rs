//! defmt's global logger: each log frame travels on the line, and the host decodes it.
//!
//! The bytes go in our own frames, so defmt's encoding features make no difference.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicUsize, Ordering};

use kharness_protocol::event::Event;

use crate::base::arch::InterruptsOff;
use crate::test::platform;
use crate::test::report::wire;

const NOBODY: usize = usize::MAX;

/// The CPU that is writing a log frame.
static OWNER: AtomicUsize = AtomicUsize::new(NOBODY);
static PENDING: Owned = Owned(UnsafeCell::new(None));

struct Owned(UnsafeCell<Option<Pending>>);

// SAFETY: only the CPU in `OWNER` touches it, with interrupts off.
unsafe impl Sync for Owned {}

struct Pending {
    bytes: heapless::Vec<u8, 64>,
    _off: InterruptsOff,
}

impl Pending {
    fn send(&mut self, last: bool) {
        if let Some(mut wire) = wire::lock() {
            let bytes = &self.bytes;
            wire.send(Event::Defmt { bytes, last });
            if last && !wire.has_host() {
                wire.print("(a defmt line, which `kharness run` would decode)\n");
            }
        }
        self.bytes.clear();
    }
}

#[defmt::global_logger]
struct Logger;

// SAFETY: `acquire` excludes other CPUs and interrupts until `release`, and refuses to nest.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        let _off = InterruptsOff::new();
        let cpu = platform::current_cpu();
        while let Err(owner) =
            OWNER.compare_exchange(NOBODY, cpu, Ordering::Acquire, Ordering::Relaxed)
        {
            assert!(
                owner != cpu || !platform::knows_cpus(),
                "a defmt `Format` impl must not log"
            );
            core::hint::spin_loop();
        }
        let bytes = heapless::Vec::new();
        // SAFETY: this CPU is the owner.
        unsafe { *PENDING.0.get() = Some(Pending { bytes, _off }) };
    }

    unsafe fn write(bytes: &[u8]) {
        // SAFETY: defmt calls this between `acquire` and `release`, so this CPU is the owner.
        let Some(pending) = (unsafe { &mut *PENDING.0.get() }) else {
            return;
        };
        for &byte in bytes {
            while pending.bytes.push(byte).is_err() {
                pending.send(false);
            }
        }
    }

    unsafe fn flush() {}

    unsafe fn release() {
        // SAFETY: defmt calls this after `acquire`, so this CPU is the owner.
        if let Some(mut pending) = unsafe { (*PENDING.0.get()).take() } {
            pending.send(true);
            OWNER.store(NOBODY, Ordering::Release);
        }
    }
}
