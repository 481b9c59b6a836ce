//! The local interrupt controller of each CPU: its timer, and interrupts between CPUs.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use x86_64::{instructions::port::Port, registers::model_specific::Msr};

use super::cpu::{self, MAX_CPUS};
use super::traps::vector;

const BASE: usize = 0xfee0_0000;
const MASKED: u32 = 1 << 16;

/// The timer counts once in this many cycles of its input.
pub(super) const TIMER_DIVISOR: u64 = 16;

#[derive(Clone, Copy)]
enum Register {
    Id = 0x20,
    TaskPriority = 0x80,
    EndOfInterrupt = 0xb0,
    Spurious = 0xf0,
    Command = 0x300,
    Destination = 0x310,
    Timer = 0x320,
    LegacyLine = 0x350,
    InitialCount = 0x380,
    CurrentCount = 0x390,
    Divide = 0x3e0,
}

impl Register {
    fn read(self) -> u32 {
        // SAFETY: The boot page tables map the controller, and reading has no effect on it.
        unsafe { ((BASE + self as usize) as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: The boot page tables map the controller, which touches no memory.
        unsafe { ((BASE + self as usize) as *mut u32).write_volatile(value) }
    }
}

/// The `Id` register of each CPU with bit 0 set, or 0 until that CPU has started.
static ADDRESSES: [AtomicU32; MAX_CPUS] = [const { AtomicU32::new(0) }; MAX_CPUS];

/// Takes the calling CPU's controller over, in whatever state the firmware left it.
pub(crate) fn init() {
    const ENABLED: u64 = 1 << 11;
    const X2APIC: u64 = 1 << 10;
    let mut mode = Msr::new(0x1b);
    // SAFETY: These only route interrupts, which are off.
    unsafe {
        let old = mode.read();
        if old & (ENABLED | X2APIC) != ENABLED {
            // The only way out of x2APIC mode is through the disabled state.
            mode.write(old & !(ENABLED | X2APIC));
            mode.write(old & !X2APIC | ENABLED);
        }
        // Mask both legacy controllers.
        Port::<u8>::new(0x21).write(0xff);
        Port::<u8>::new(0xa1).write(0xff);
    }
    Register::Spurious.write(1 << 8 | u32::from(vector::SPURIOUS));
    Register::TaskPriority.write(0);
    Register::LegacyLine.write(MASKED);
    Register::Divide.write(0b0011);
    Register::InitialCount.write(0);
    Register::Timer.write(vector::TIMER.into());
    ADDRESSES[cpu::index()].store(Register::Id.read() | 1, SeqCst);
}

pub(super) fn end_of_interrupt() {
    Register::EndOfInterrupt.write(0);
}

/// Has the timer count down once from `count`, and interrupt at zero. A count of 0 stops it.
pub(super) fn start_timer(count: u32) {
    Register::InitialCount.write(count);
}

pub(super) fn timer_count() -> u32 {
    Register::CurrentCount.read()
}

/// Makes another CPU run its scheduler. One that is still starting will do so anyway.
/// The caller must hold off preemption, as a command takes two writes.
pub(crate) fn wake(cpu: usize) {
    let address = ADDRESSES[cpu].load(SeqCst);
    if address != 0 {
        Register::Destination.write(address & !1);
        send(vector::WAKE.into());
    }
}

/// Resets all other CPUs and starts them in real mode at the page `entry`, below 1 MiB.
pub(super) fn start_others(entry: usize) {
    const TO_ALL_OTHERS: u32 = 0b11 << 18 | 1 << 14;
    const INIT: u32 = 0b101 << 8;
    const STARTUP: u32 = 0b110 << 8;
    send(TO_ALL_OTHERS | INIT);
    send(TO_ALL_OTHERS | STARTUP | (entry >> 12) as u32);
}

fn send(command: u32) {
    const PENDING: u32 = 1 << 12;
    Register::Command.write(command);
    while Register::Command.read() & PENDING != 0 {}
}
