//! Ports and device memory. A case `unlocked` has a race, and its twin `locked` has none.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use kernel_example::sched::Lock;
use kharness::race::explore;
use kharness::{check_eq, check_ne};
use x86_64::instructions::port::Port;

const SELECT: *mut u32 = 0xfec0_0000_usize as _;
const WINDOW: *mut u32 = 0xfec0_0010_usize as _;

/// The I/O APIC's register for the destination of its last line, which is masked.
const DESTINATION: u32 = 0x3f;

fn maybe_locked(locked: bool, lock: &Lock<()>, work: impl FnOnce()) {
    let _held = locked.then(|| lock.lock());
    work();
}

/// Selects a byte of the CMOS, and gives the port through which to reach it.
fn cmos(index: u8) -> Port<u8> {
    // SAFETY: The kernel does not use the CMOS.
    unsafe { Port::new(0x70).write(index) };
    Port::new(0x71)
}

fn io_apic(register: u32) -> *mut u32 {
    // SAFETY: The boot page tables map the I/O APIC, which the kernel does not use.
    unsafe { SELECT.write_volatile(register) };
    WINDOW
}

#[kharness::test(cases(unlocked = false, locked = true))]
fn an_index_port(locked: bool) {
    let setup = || {
        // SAFETY: These two bytes mean nothing to the firmware.
        _ = [0x44, 0x45].map(|index| unsafe { cmos(index).write(!index) });
        Lock::new(())
    };
    let read = |index: u8| {
        // SAFETY: Reading them has no effect.
        let check = move || check_eq!(unsafe { cmos(index).read() }, !index);
        move |lock: &Lock<()>| maybe_locked(locked, lock, check)
    };
    explore(setup, read(0x44), read(0x45), |_| ());
}

#[kharness::test(cases(unlocked = false, locked = true))]
fn an_index_register(locked: bool) {
    // SAFETY: Reading the id or the version has no effect.
    let value = |register| unsafe { io_apic(register).read_volatile() };
    check_ne!(value(0), value(1));
    let read = |register: u32| {
        let expected = value(register);
        move |lock: &Lock<()>| maybe_locked(locked, lock, || check_eq!(value(register), expected))
    };
    explore(|| Lock::new(()), read(0), read(1), |_| ());
}

/// The device ignores a write of any other size than four bytes.
#[kharness::test(cases(unlocked = false, locked = true))]
fn an_update_of_a_register(locked: bool) {
    let setup = || {
        // SAFETY: The line stays masked.
        unsafe { io_apic(DESTINATION).write_volatile(0) };
        Lock::new(())
    };
    // SAFETY: As above, and `setup` has selected the register.
    let add = || unsafe { core::arch::asm!("add dword ptr [{}], 1 << 24", in(reg) WINDOW) };
    let side = |lock: &Lock<()>| maybe_locked(locked, lock, add);
    // SAFETY: Reading it has no effect.
    let sum = || unsafe { WINDOW.read_volatile() } >> 24;
    explore(setup, side, side, |_| check_eq!(sum(), 2));
}

/// Correct: only the other side's write to the device ends the loop.
#[kharness::test]
fn a_side_can_poll_a_register() {
    // SAFETY: The line stays masked.
    let set = |value: u32| unsafe { io_apic(DESTINATION).write_volatile(value << 24) };
    let poll = |seen: &AtomicU32| {
        // SAFETY: Reading it has no effect.
        while unsafe { WINDOW.read_volatile() } == 0 {}
        seen.fetch_add(1, SeqCst);
    };
    let setup = || {
        set(0);
        AtomicU32::new(0)
    };
    explore(
        setup,
        poll,
        |_| set(1),
        |seen| check_eq!(seen.load(SeqCst), 1),
    );
}
