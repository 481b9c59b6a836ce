//! The CPU's tables, traps and protection.

use core::arch::asm;
use core::hint::black_box;

use kernel_example::arch::{cpu, traps};
use kernel_example::mm::stack::{self, STACK_SIZE};
use kernel_example::mm::{Frame, PAGE_SIZE, paging};
use kernel_example::sched::thread;
use kharness::{Result, check, check_eq, check_ne, fault};
use x86_64::instructions::interrupts;
use x86_64::registers::control::{Cr0, Cr0Flags};
use x86_64::registers::model_specific::{Efer, EferFlags};

#[kharness::test]
fn the_null_page_is_unmapped() {
    check!(!paging::is_readable(0));
    check!(!paging::is_readable(PAGE_SIZE - 1));
    check!(paging::is_readable(PAGE_SIZE));
}

/// Walks down the calling thread's stack to the first page that faults, and counts the bytes.
fn room_above_the_guard() -> usize {
    let local = 0u8;
    let here = black_box(&raw const local).addr();
    let mut page = here / PAGE_SIZE * PAGE_SIZE;
    while paging::is_readable(page) {
        page -= PAGE_SIZE;
    }
    check!(stack::is_guard(page), "{page:#x} faults");
    check!(!stack::is_guard(page + PAGE_SIZE));
    here - page - PAGE_SIZE
}

#[kharness::test]
fn the_boot_stack_has_a_guard() {
    check!(room_above_the_guard() > STACK_SIZE);
}

#[kharness::test]
fn a_thread_stack_has_a_guard() -> Result {
    let room = thread::spawn(room_above_the_guard)?.join();
    check_eq!(room.next_multiple_of(PAGE_SIZE), STACK_SIZE);
    Ok(())
}

#[kharness::test]
fn protection_is_on_for_every_cpu() -> Result {
    thread::in_parallel::<4>(|_| {
        check!(Cr0::read().contains(Cr0Flags::WRITE_PROTECT));
        check!(!Cr0::read().contains(Cr0Flags::CACHE_DISABLE));
        check!(Efer::read().contains(EferFlags::NO_EXECUTE_ENABLE));
        check!(!paging::is_readable(0));
    })?;
    Ok(())
}

#[kharness::test]
fn a_handler_knows_that_it_is_one() {
    let mut inside = false;
    traps::run_in_interrupt(|| inside = cpu::in_interrupt() && !interrupts::are_enabled());
    check!(inside);
    check!(!cpu::in_interrupt() && interrupts::are_enabled());
}

#[kharness::test]
fn a_handler_leaves_an_armed_fault_to_its_thread() {
    fault::FRAMES.fail_next();
    traps::run_in_interrupt(|| check!(Frame::dirty().is_ok()));
    check!(Frame::dirty().is_err());
}

#[kharness::test]
fn an_interrupt_preserves_registers() {
    let mut values: [u64; 4] = [1, 2, 3, 4];
    // SAFETY: The kernel ignores the spurious vector, 255.
    unsafe {
        asm!("int 255", inout("rax") values[0], inout("rcx") values[1],
            inout("rdi") values[2], inout("r11") values[3]);
    }
    check_eq!(values, [1, 2, 3, 4]);
}

#[kharness::test]
fn the_interrupt_flag_belongs_to_its_thread() -> Result {
    let other = thread::spawn_on(0, interrupts::are_enabled)?;
    interrupts::without_interrupts(|| {
        check!(other.join());
        check!(!interrupts::are_enabled());
    });
    Ok(())
}

#[kharness::test(requires = "rdrand")]
fn random_numbers_differ() {
    let source = kharness::require_some!(x86_64::instructions::random::RdRand::new());
    check_ne!(source.get_u64(), source.get_u64());
}
