//! The tables that tell a CPU where each trap enters the kernel, and on which stack.

use x86_64::instructions::tables::{lgdt, lidt, load_tss};
use x86_64::structures::{DescriptorTablePointer, gdt::SegmentSelector, tss::TaskStateSegment};
use x86_64::{PrivilegeLevel, VirtAddr};

use super::cpu::MAX_CPUS;
use super::traps::{self, vector};
use crate::mm::stack::Stack;

/// The code segment has the same selector here as in the boot code's table.
pub(super) const CODE_SELECTOR: u64 = 8;
pub(super) const CODE_SEGMENT: u64 = 0x00af_9b00_0000_ffff;

/// Entries are pairs of words: first the null and code segments, then each CPU's task state.
static mut SEGMENTS: [[u64; 2]; 1 + MAX_CPUS] = {
    let mut segments = [[0; 2]; 1 + MAX_CPUS];
    segments[0][1] = CODE_SEGMENT;
    segments
};
static mut TASK_STATES: [TaskStateSegment; MAX_CPUS] = [TaskStateSegment::new(); MAX_CPUS];
static mut GATES: [[u64; 2]; 256] = [[0; 2]; 256];

/// Fills the table of trap gates, and loads the tables on the first CPU.
pub(crate) fn init() {
    const INTERRUPT_GATE: u64 = 0x8e << 40;
    const ON_FAULT_STACK: u64 = 1 << 32;
    let gates = &raw mut GATES;
    // SAFETY: No other CPU runs yet, and this one has not loaded the table.
    let gates = unsafe { &mut *gates };
    for (vector, gate) in gates.iter_mut().enumerate() {
        // The kernel lies below 4 GiB, so the gate's second word stays zero.
        let entry = traps::entry_address(vector as u8);
        gate[0] = entry & 0xffff | CODE_SELECTOR << 16 | INTERRUPT_GATE | (entry >> 16) << 48;
    }
    // These two must be reported even when the thread's own stack has overflowed.
    gates[usize::from(vector::PAGE_FAULT)][0] |= ON_FAULT_STACK;
    gates[usize::from(vector::DOUBLE_FAULT)][0] |= ON_FAULT_STACK;

    Stack::for_faults(0).map().expect("memory for a stack");
    load(0);
}

/// Loads the tables on the calling CPU, whose fault stack must be mapped.
pub(super) fn load(cpu: usize) {
    const AVAILABLE_TASK_STATE: u64 = 0x89 << 40;
    const LIMIT: u64 = size_of::<TaskStateSegment>() as u64 - 1;
    // SAFETY: Each CPU writes only its own entries, once, and the tables are never freed.
    unsafe {
        let state = &raw mut TASK_STATES[cpu];
        (*state).interrupt_stack_table[0] =
            VirtAddr::new_truncate(Stack::for_faults(cpu).top() as u64);
        let base = state as u64;
        SEGMENTS[1 + cpu][0] =
            LIMIT | (base & 0xff_ffff) << 16 | AVAILABLE_TASK_STATE | (base >> 24) << 56;
        lgdt(&pointer_to(&raw const SEGMENTS));
        lidt(&pointer_to(&raw const GATES));
        load_tss(SegmentSelector::new(
            2 + 2 * cpu as u16,
            PrivilegeLevel::Ring0,
        ));
    }
}

fn pointer_to<T>(table: *const T) -> DescriptorTablePointer {
    DescriptorTablePointer {
        limit: size_of::<T>() as u16 - 1,
        base: VirtAddr::new_truncate(table as u64),
    }
}
