//! Each way to take the kernel down at once.

use core::arch::asm;
use core::fmt;
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use kernel_example::arch::{self, traps};
use kernel_example::mm::heap;
use kernel_example::sched::thread;
use kharness::{check, defer, fault, println};
use x86_64::instructions::tables::{lidt, sidt};
use x86_64::registers::control::{Cr0, Cr0Flags};

static DIRTY: AtomicBool = AtomicBool::new(false);

#[inline(never)]
fn give_up(code: u32) {
    assert!(code == 0, "gave up with code {code}"); // at: the panic
}

#[kharness::test]
fn panics() {
    DIRTY.store(true, SeqCst);
    println!("last words");
    give_up(black_box(7)); // at: the call that panics
    DIRTY.store(false, SeqCst);
}

#[kharness::test]
fn gets_a_fresh_kernel() {
    check!(!DIRTY.load(SeqCst));
}

#[kharness::test]
fn page_fault() {
    // SAFETY: None. The page is unmapped, and the fault is the point.
    unsafe { asm!("mov byte ptr [8], 1") }; // at: the page fault
}

#[kharness::test]
fn protection_fault() {
    // SAFETY: None. The address is not canonical.
    unsafe { asm!("mov byte ptr [{}], 1", in(reg) 1usize << 63) }; // at: the protection fault
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    match black_box(depth) {
        u64::MAX => 0,
        _ => black_box(recurse(depth + 1)) + 1,
    }
}

#[kharness::test]
fn stack_overflow() {
    black_box(recurse(0));
}

#[kharness::test]
fn double_fault() {
    let mut table = sidt();
    // The table now ends after the double fault's entry, and before the page fault's.
    table.limit = 9 * 16 - 1;
    x86_64::instructions::interrupts::disable();
    // SAFETY: None.
    unsafe { lidt(&table) };
    page_fault();
}

#[kharness::test]
fn calls_a_null_pointer() {
    // SAFETY: None.
    unsafe { asm!("call {}", in(reg) 0usize, clobber_abi("C")) };
}

#[kharness::test]
fn triple_fault() {
    let mut table = sidt();
    table.limit = 0;
    x86_64::instructions::interrupts::disable();
    // SAFETY: None. No exception can be delivered.
    unsafe {
        lidt(&table);
        asm!("mov byte ptr [0x18], 1"); // at: the first exception
    }
}

#[kharness::test]
fn exits_with_the_success_code() {
    arch::exit(true);
}

#[kharness::test]
fn panics_while_cleaning_up() {
    defer(|| panic!("in a cleanup action"));
}

struct Unprintable;

impl fmt::Display for Unprintable {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("cannot be printed")
    }
}

#[kharness::test]
fn panics_inside_the_panic_handler() {
    panic!("{Unprintable}"); // at: the outer panic
}

#[kharness::test]
fn panics_while_logging() {
    kernel_example::log!("trial", "{Unprintable}");
}

#[kharness::test]
fn panics_with_the_heap_locked() {
    heap::with_usage(|used| panic!("holding the heap, {used} bytes used"));
}

#[kharness::test]
fn panics_in_an_interrupt() {
    traps::run_in_interrupt(|| panic!("in a handler"));
}

#[kharness::test(requires = "smp")]
fn panics_on_another_cpu() -> kharness::Result {
    thread::spawn_on(1, || give_up(black_box(9)))?.join();
    Ok(())
}

#[kharness::test(requires = "smp")]
fn panics_on_both_cpus() -> kharness::Result {
    Ok(thread::in_parallel::<2>(|_| give_up(black_box(2)))?)
}

#[kharness::test]
#[should_panic(expected = "code 7")]
fn panics_as_expected() {
    give_up(black_box(7));
}

#[kharness::test]
#[should_panic(expected = "code 7")]
fn panics_with_another_message() {
    give_up(black_box(8));
}

#[kharness::test]
#[should_panic]
fn should_have_panicked() {}

#[kharness::test]
#[should_panic]
fn fails_before_it_panics() {
    check!(black_box(false));
    give_up(black_box(1));
}

#[kharness::test]
#[should_panic]
fn faults_in_place_of_a_panic() {
    page_fault();
}

#[kharness::test]
#[should_panic]
fn panics_only_on_another_thread() {
    drop(thread::spawn(|| give_up(black_box(1))));
}

#[kharness::test]
#[should_panic]
fn panics_before_its_fault_fires() {
    fault::FRAMES.fail_next();
    give_up(black_box(1));
}

#[inline(never)]
extern "C" fn answer() -> u32 {
    black_box(42)
}

#[kharness::test]
fn overwrites_its_own_code() {
    // SAFETY: None. This turns off write protection, and plants an invalid instruction.
    unsafe {
        Cr0::update(|flags| flags.remove(Cr0Flags::WRITE_PROTECT));
        (answer as *mut [u8; 2]).write_volatile([0x0f, 0x0b]);
    }
    black_box(answer());
}

#[kharness::test]
fn comes_last() {
    check!(answer() == 42);
}

/// These need a PC's chipset.
mod chipset {
    use x86_64::instructions::port::Port;

    fn wait() {
        loop {
            x86_64::instructions::hlt();
        }
    }

    #[kharness::test(category = "chipset")]
    fn powers_off() {
        // SAFETY: This is ACPI's sleep register, where the firmware puts it.
        unsafe { Port::<u16>::new(0x604).write(0x2000) };
        wait();
    }

    #[kharness::test(category = "chipset")]
    fn resets() {
        // SAFETY: This is the reset control register.
        unsafe { Port::<u8>::new(0xcf9).write(6) };
        wait();
    }

    #[kharness::test(category = "chipset")]
    fn comes_after_them() {}
}

#[path = "harness/src/own_folder.rs"]
mod own_folder;
