//! Where exceptions and interrupts enter the kernel. All of them arrive in `dispatch`.

use core::arch::{asm, global_asm};

use x86_64::registers::control::Cr2;

use super::{apic, cpu, guarded_copy};
use crate::{log, mm::stack, sched};

/// The vectors that the kernel treats specially.
pub(super) mod vector {
    pub const DOUBLE_FAULT: u8 = 8;
    pub const PAGE_FAULT: u8 = 14;
    pub const TIMER: u8 = 32;
    pub const WAKE: u8 = 33;
    pub const CALL: u8 = 34;
    pub const SPURIOUS: u8 = 255;
}

/// The interrupted code's registers, as the entry code and the CPU pushed them.
#[repr(C)]
struct Registers {
    rax: usize,
    /// rcx, rdx, rsi, rdi and r8 to r11. The handler itself preserves the rest.
    scratch: [usize; 8],
    rbp: usize,
    vector: usize,
    error_code: usize,
    rip: usize,
    cs: usize,
    rflags: usize,
    rsp: usize,
    ss: usize,
}

const ENTRY_SIZE: u64 = 16;

global_asm!(
    ".pushsection .text.trap_entries, \"ax\"",
    ".balign {size}",
    ".globl trap_entries",
    "trap_entries:",
    ".set .Lvector, 0",
    ".rept 256",
    // The CPU pushes an error code for the exceptions in this mask. Make up one for the others.
    ".if .Lvector >= 32 || ((0x60227d00 >> (.Lvector & 31)) & 1) == 0",
    "    push $0",
    ".endif",
    "    push $.Lvector",
    "    jmp 2f",
    "    .balign {size}",
    "    .set .Lvector, .Lvector + 1",
    ".endr",
    "2:",
    ".irp register, rbp, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax",
    "    push %\\register",
    ".endr",
    "    mov %rsp, %rdi",
    "    sub $8, %rsp", // Seventeen words were pushed, and calls need an even number.
    "    cld",
    "    call {dispatch}",
    "    add $8, %rsp",
    ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp",
    "    pop %\\register",
    ".endr",
    "    add $16, %rsp",
    "    iretq",
    ".popsection",
    size = const ENTRY_SIZE,
    dispatch = sym dispatch,
    options(att_syntax),
);

#[inline]
pub(super) fn entry_address(vector: u8) -> u64 {
    unsafe extern "C" {
        static trap_entries: u8;
    }
    (&raw const trap_entries as u64).wrapping_add(u64::from(vector) * ENTRY_SIZE)
}

/// Runs `handler` as an interrupt handler on the calling CPU. It must not block.
pub fn run_in_interrupt(mut handler: impl FnMut()) {
    let mut handler: &mut dyn FnMut() = &mut handler;
    // SAFETY: `dispatch` expects this pointer in rax, and restores every register.
    unsafe { asm!("int {}", const vector::CALL, in("rax") &raw mut handler) };
}

extern "C" fn dispatch(registers: &mut Registers) {
    match registers.vector as u8 {
        vector::PAGE_FAULT => match guarded_copy::recovery_for(registers.rip) {
            Some(recovery) => registers.rip = recovery,
            None => fatal(registers),
        },
        0..32 => fatal(registers),
        vector::TIMER => {
            apic::end_of_interrupt();
            cpu::as_interrupt(sched::on_tick);
            sched::preempt();
        }
        vector::WAKE => {
            apic::end_of_interrupt();
            sched::preempt();
        }
        vector::CALL => {
            // SAFETY: Only `run_in_interrupt` raises this vector, and it waits for us.
            cpu::as_interrupt(unsafe { &mut *(registers.rax as *mut &mut dyn FnMut()) })
        }
        vector::SPURIOUS => {}
        // The firmware may have left an interrupt pending.
        _ => apic::end_of_interrupt(),
    }
}

#[cold]
fn fatal(registers: &Registers) -> ! {
    let vector = registers.vector as u8;
    let address = (vector == vector::PAGE_FAULT).then(|| Cr2::read_raw() as usize);
    let name = match address {
        Some(address) if stack::is_guard(address) => "stack overflow",
        _ => exception_name(vector),
    };
    kharness::on_fault(kharness::Fault {
        name,
        pc: registers.rip,
        frame_pointer: registers.rbp,
        address,
    });
    log::emergency(format_args!(
        "{name} at {:#x}, error code {:#x}, address {address:x?}",
        registers.rip, registers.error_code
    ));
    super::exit(false)
}

fn exception_name(vector: u8) -> &'static str {
    match vector {
        0 => "divide error",
        1 => "debug exception",
        2 => "non-maskable interrupt",
        3 => "breakpoint",
        6 => "invalid opcode",
        7 => "device not available",
        vector::DOUBLE_FAULT => "double fault",
        10 => "invalid task state segment",
        11 => "segment not present",
        12 => "stack segment fault",
        13 => "general protection fault",
        vector::PAGE_FAULT => "page fault",
        16 | 19 => "floating-point exception",
        17 => "alignment check",
        18 => "machine check",
        _ => "unexpected exception",
    }
}
