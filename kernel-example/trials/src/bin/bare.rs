//! A kernel that is nothing but the harness's hooks, and whose hooks misbehave: `boot.conf` says
//! how. It has no heap, no threads and no clock.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::SeqCst};

use kharness::check;
use kharness_boot::BootInfo;
use x86_64::instructions::port::Port;

const COM1: u16 = 0x3f8;
const DELIMITER: u8 = 0xf7;

/// What happens to the next frames, and to how many.
static MISHAP: AtomicU8 = AtomicU8::new(Mishap::Nothing as u8);
static FRAMES_LEFT: AtomicU32 = AtomicU32::new(0);
/// The frame that is being written.
static FRAME: [AtomicU8; 256] = [const { AtomicU8::new(0) }; 256];
static SIZE: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy)]
enum Mishap {
    Nothing,
    Drop,
    Damage,
    Repeat,
    Panic,
}

kharness_boot::entry!(start);

fn start(boot: BootInfo) -> ! {
    let boot_conf = boot.boot_conf();
    let wants = |word: &str| boot_conf.windows(word.len()).any(|w| w == word.as_bytes());
    if wants("die_at_boot") || wants("hang_at_boot") {
        b"no root device\n".iter().copied().for_each(put);
        while wants("hang_at_boot") {
            x86_64::instructions::hlt();
        }
        exit(true);
    }
    let exit: fn(bool) -> ! = match () {
        () if wants("panic_at_exit") => |_| panic!("while shutting down"),
        () if wants("fault_at_exit") => |_| fault(),
        () if wants("never_exit") => |_| loop {
            x86_64::instructions::hlt();
        },
        () => exit,
    };
    let platform = kharness::Platform {
        read: if wants("no_input") { None } else { Some(read) },
        heap: wants("untracked_heap"),
        boot_conf,
        ..kharness::Platform::new(write, exit)
    };
    kharness::run(platform, kharness::arena!(4096))
}

fn fault() -> ! {
    // SAFETY: None. There is no interrupt table, so this is a triple fault.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}

fn line_status() -> u8 {
    // SAFETY: This is COM1's line status register.
    unsafe { Port::new(COM1 + 5).read() }
}

fn put(byte: u8) {
    while line_status() & 0x20 == 0 {}
    // SAFETY: This is COM1's data register.
    unsafe { Port::new(COM1).write(byte) }
}

fn read() -> Option<u8> {
    // SAFETY: As in `put`.
    (line_status() & 1 != 0).then(|| unsafe { Port::new(COM1).read() })
}

fn write(byte: u8) {
    if FRAMES_LEFT.load(SeqCst) == 0 {
        return put(byte);
    }
    let size = usize::from(SIZE.fetch_add(1, SeqCst)) + 1;
    FRAME[size - 1].store(byte, SeqCst);
    if byte != DELIMITER || size == 1 {
        return;
    }
    SIZE.store(0, SeqCst);
    FRAMES_LEFT.fetch_sub(1, SeqCst);
    let send = || FRAME[..size].iter().for_each(|byte| put(byte.load(SeqCst)));
    match MISHAP.load(SeqCst) {
        mishap if mishap == Mishap::Damage as u8 => {
            FRAME[size / 2].fetch_xor(0x10, SeqCst);
            send();
        }
        mishap if mishap == Mishap::Repeat as u8 => (0..2).for_each(|_| send()),
        mishap if mishap == Mishap::Panic as u8 => panic!("in the console driver"),
        _ => {}
    }
}

fn exit(passed: bool) -> ! {
    // SAFETY: This is QEMU's `isa-debug-exit` device.
    unsafe { Port::<u8>::new(0xf4).write(if passed { 0x10 } else { 0x11 }) };
    // QEMU 10 lets the guest run on for a moment.
    loop {
        x86_64::instructions::hlt();
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    kharness::on_panic(info);
    exit(false)
}

/// The test's result is the next frame. When the host runs it again, it is the next two.
fn mangle(mishap: Mishap, frames: u32) {
    MISHAP.store(mishap as u8, SeqCst);
    FRAMES_LEFT.store(frames, SeqCst);
}

#[kharness::test]
fn result_is_damaged_once() {
    mangle(Mishap::Damage, 1);
}

#[kharness::test]
fn result_is_always_damaged() {
    mangle(Mishap::Damage, 2);
}

#[kharness::test]
fn result_is_always_missing() {
    mangle(Mishap::Drop, 2);
}

#[kharness::test]
fn result_is_repeated() {
    mangle(Mishap::Repeat, 1);
}

#[kharness::test]
fn whole_failure_is_missing() {
    mangle(Mishap::Drop, 3);
    check!(black_box(false));
}

#[kharness::test]
fn panics_with_the_console_locked() {
    mangle(Mishap::Panic, 1);
    check!(black_box(false));
}

#[kharness::test]
fn sound_but_panics() {
    panic!("on a bare kernel");
}

#[kharness::test]
fn sound_and_passes() {}

#[kharness::test(requires = "threads")]
fn sound_and_needs_threads() {}
