//! Starts the other CPUs. The boot does not wait for them: a thread on one runs once it is up.

use core::arch::global_asm;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use x86_64::instructions::port::Port;

use super::cpu::{self, MAX_CPUS};
use super::{apic, descriptors};
use crate::mm::{paging, stack::Stack};
use crate::sched;

/// A CPU starts in real mode, so its first instructions must lie in a page below 1 MiB.
const TRAMPOLINE: usize = 0x8000;

/// The start of the trampoline's page, which `init` fills in.
#[repr(C)]
struct Trampoline {
    code: [u8; 120],
    page_table: usize,
}

static COUNT: AtomicUsize = AtomicUsize::new(1);
static NEXT_INDEX: AtomicUsize = AtomicUsize::new(1);
static STACK_TOPS: [AtomicUsize; MAX_CPUS] = [const { AtomicUsize::new(0) }; MAX_CPUS];

global_asm!(
    ".pushsection .rodata.trampoline, \"a\"",
    ".globl trampoline_code",
    ".code16",
    "trampoline_code:",
    "    lgdtl %cs:3f - trampoline_code",
    "    mov $0x20, %eax", // PAE
    "    mov %eax, %cr4",
    "    mov %cs:{page_table}, %eax",
    "    mov %eax, %cr3",
    "    mov $0xc0000080, %ecx", // EFER
    "    mov $0x900, %eax", // Long mode, no-execute
    "    xor %edx, %edx",
    "    wrmsr",
    "    mov $0x80010033, %eax", // Paging, write protection, protected mode
    "    mov %eax, %cr0",
    "    ljmpl ${code_selector}, $secondary_start",
    "2:  .quad 0, {code_segment}",
    "3:  .word 15",
    "    .long 2b",
    "    .org trampoline_code + {page_table}",
    ".code64",
    ".popsection",
    ".pushsection .text.secondary_start, \"ax\"",
    "secondary_start:",
    "    mov $1, %edi",
    "    lock xadd %rdi, {next_index}(%rip)",
    "    cmp {count}(%rip), %rdi",
    "    jae 4f",
    "    mov {stack_tops}(, %rdi, 8), %rsp",
    "    xor %ebp, %ebp",
    "    call {main}",
    "4:  hlt",
    "    jmp 4b",
    ".popsection",
    page_table = const core::mem::offset_of!(Trampoline, page_table),
    code_selector = const descriptors::CODE_SELECTOR,
    code_segment = const descriptors::CODE_SEGMENT,
    next_index = sym NEXT_INDEX,
    count = sym COUNT,
    stack_tops = sym STACK_TOPS,
    main = sym secondary_main,
    options(att_syntax),
);

/// How many CPUs run threads.
pub fn cpu_count() -> usize {
    COUNT.load(Relaxed)
}

pub(crate) fn init() {
    unsafe extern "C" {
        safe static trampoline_code: [u8; 120];
    }
    let count = cpus_present().min(MAX_CPUS);
    if count <= 1 {
        return;
    }
    COUNT.store(count, Relaxed);
    for (index, top) in STACK_TOPS.iter().enumerate().take(count).skip(1) {
        let stack = Stack::for_thread(index);
        stack.map().expect("memory for a stack");
        Stack::for_faults(index).map().expect("memory for a stack");
        top.store(stack.top(), Relaxed);
    }
    let trampoline = Trampoline {
        code: trampoline_code,
        page_table: paging::kernel_root(),
    };
    // SAFETY: This page is RAM on every PC, and the kernel hands out nothing below its image.
    unsafe { (TRAMPOLINE as *mut Trampoline).write(trampoline) };
    core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
    apic::start_others(TRAMPOLINE);
}

/// Asks QEMU's configuration device, which needs no ACPI. Any other machine counts as one CPU.
fn cpus_present() -> usize {
    const SIGNATURE: u16 = 0;
    const CPU_COUNT: u16 = 5;
    let first_two_bytes = |item: u16| {
        let mut data = Port::<u8>::new(0x511);
        // SAFETY: Reading the device's items has no effect, and other hypervisors ignore the ports.
        unsafe {
            Port::new(0x510).write(item);
            [data.read(), data.read()]
        }
    };
    if cpu::is_virtual() && first_two_bytes(SIGNATURE) == *b"QE" {
        u16::from_le_bytes(first_two_bytes(CPU_COUNT)).into()
    } else {
        1
    }
}

extern "C" fn secondary_main(index: usize) -> ! {
    cpu::init(index);
    descriptors::load(index);
    apic::init();
    sched::init();
    x86_64::instructions::interrupts::enable();
    sched::idle()
}
