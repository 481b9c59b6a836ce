//! Time since boot, from the time-stamp counter, and an alarm for each CPU.

use core::arch::x86_64::_rdtsc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use x86_64::instructions::port::Port;

use super::{apic, cpu};

static BOOT_CYCLES: AtomicU64 = AtomicU64::new(0);
/// In units of 2^-32.
static MICROS_PER_CYCLE: AtomicU64 = AtomicU64::new(0);
static COUNTS_PER_MILLI: AtomicU64 = AtomicU64::new(0);

/// Microseconds since the kernel was entered.
pub fn micros() -> u64 {
    let elapsed = cycles().saturating_sub(BOOT_CYCLES.load(Relaxed));
    ((u128::from(elapsed) * u128::from(MICROS_PER_CYCLE.load(Relaxed))) >> 32) as u64
}

/// Interrupts the calling CPU once, after `micros`. This replaces its earlier alarm.
pub(crate) fn set_alarm(micros: u32) {
    let counts = u64::from(micros) * COUNTS_PER_MILLI.load(Relaxed) / 1000;
    apic::start_timer(counts.clamp(1, u32::MAX.into()) as u32);
}

fn cycles() -> u64 {
    // SAFETY: Each x86_64 CPU has this instruction.
    unsafe { _rdtsc() }
}

/// Measures the time-stamp counter against the APIC timer while the boot does its other work.
pub(crate) struct Calibration(Reading);

impl Calibration {
    pub(crate) fn begin() -> Self {
        BOOT_CYCLES.store(cycles(), Relaxed);
        // QEMU and KVM drive the APIC timer at 1 GHz.
        let rate = match cpu::is_virtual() {
            true => 1_000_000 / apic::TIMER_DIVISOR,
            false => measure_counts_per_milli(),
        };
        COUNTS_PER_MILLI.store(rate, Relaxed);
        apic::start_timer(u32::MAX);
        Self(Reading::take())
    }

    pub(crate) fn finish(self) {
        let rate = COUNTS_PER_MILLI.load(Relaxed);
        // A tenth of a millisecond is enough, and has passed already unless the CPU is fast.
        let (counts, cycles) = loop {
            let now = Reading::take();
            let counts = u64::from(self.0.count.wrapping_sub(now.count));
            if counts >= rate / 10 {
                break (counts, now.cycles.wrapping_sub(self.0.cycles));
            }
        };
        apic::start_timer(0);
        let scaled_millis = (counts << 32) / rate;
        MICROS_PER_CYCLE.store(scaled_millis * 1000 / cycles, Relaxed);
    }
}

/// Both counters at one moment.
struct Reading {
    cycles: u64,
    count: u32,
}

impl Reading {
    /// The quickest of a few tries, since a host can stop a virtual CPU between two reads.
    #[inline(never)]
    fn take() -> Self {
        let mut best = Self {
            cycles: 0,
            count: 0,
        };
        let mut shortest = u64::MAX;
        for _ in 0..core::hint::black_box(4) {
            let (before, count, after) = (cycles(), apic::timer_count(), cycles());
            let took = after.wrapping_sub(before);
            if took < shortest {
                shortest = took;
                best = Self {
                    cycles: after,
                    count,
                };
            }
        }
        best
    }
}

/// The APIC timer's rate on real hardware, from 10 ms of the PC's interval timer.
#[cold]
fn measure_counts_per_milli() -> u64 {
    const TEN_MILLIS: u16 = 11_932;
    let (mut channel, mut command) = (Port::<u8>::new(0x40), Port::<u8>::new(0x43));
    // SAFETY: The interval timer touches no memory, and its interrupt is masked.
    unsafe {
        command.write(0x30); // Channel 0 counts down once, then raises its output.
        for byte in TEN_MILLIS.to_le_bytes() {
            channel.write(byte);
        }
        apic::start_timer(u32::MAX);
        loop {
            command.write(0xe2); // Read channel 0's status.
            if channel.read() & 0x80 != 0 {
                break;
            }
        }
    }
    u64::from((u32::MAX - apic::timer_count()) / 10).max(1)
}
