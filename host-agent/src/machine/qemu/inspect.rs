//! Reads a guest's registers and memory through the monitor, and walks each CPU's stack.

use std::io;

use serde_json::json;

use super::monitor::Monitor;
use crate::machine::CpuState;

const MOST_FRAMES: usize = 32;
const LARGEST_FRAME: u64 = 64 * 1024;

/// How one architecture's registers read in `info registers`, and how its frames are laid out.
struct Registers {
    pc: &'static str,
    frame_pointer: &'static str,
    stack_pointer: &'static str,
    link: Link,
    word: u64,
    /// From a frame pointer to the caller's, in words. The return address follows it.
    record: i64,
}

/// Where a call leaves its return address.
enum Link {
    OnStack,
    InRegister(&'static str),
}

const ARCHITECTURES: [Registers; 5] = [
    Registers {
        pc: "RIP=",
        frame_pointer: "RBP=",
        stack_pointer: "RSP=",
        link: Link::OnStack,
        word: 8,
        record: 0,
    },
    Registers {
        pc: "EIP=",
        frame_pointer: "EBP=",
        stack_pointer: "ESP=",
        link: Link::OnStack,
        word: 4,
        record: 0,
    },
    Registers {
        pc: " PC=",
        frame_pointer: "X29=",
        stack_pointer: " SP=",
        link: Link::InRegister("X30="),
        word: 8,
        record: 0,
    },
    Registers {
        pc: "R15=",
        frame_pointer: "R07=",
        stack_pointer: "R13=",
        link: Link::InRegister("R14="),
        word: 4,
        record: 0,
    },
    Registers {
        pc: " pc ",
        frame_pointer: "x8/s0",
        stack_pointer: "x2/sp",
        link: Link::InRegister("x1/ra"),
        word: 8,
        record: -2,
    },
];

/// The hexadecimal number that follows `label`.
pub fn number_after(text: &str, label: &str) -> Option<u64> {
    let digits = text.split_once(label)?.1.split_whitespace().next()?;
    u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
}

/// Pauses the guest, and gives the state of each CPU.
pub fn cpus(monitor: &mut Monitor) -> io::Result<Vec<CpuState>> {
    monitor.pause()?;
    let count = monitor
        .execute("query-cpus-fast", json!({}))?
        .as_array()
        .map_or(0, Vec::len);
    (0..count).map(|cpu| cpu_state(monitor, cpu)).collect()
}

/// The CPU whose registers QEMU printed before it aborted, as it does when a Cortex-M locks up.
pub fn cpu_at_abort(stderr: &str) -> Option<CpuState> {
    let registers = stderr.split_once("qemu: fatal:")?.1;
    ARCHITECTURES.iter().find_map(|names| {
        Some(CpuState {
            stack: vec![number_after(registers, names.pc)?],
            stack_pointer: number_after(registers, names.stack_pointer),
            ..CpuState::default()
        })
    })
}

/// Where the first CPU is, which runs on.
pub fn program_counter(monitor: &mut Monitor) -> Option<u64> {
    let registers = monitor.human_command("info registers", 0).ok()?;
    ARCHITECTURES
        .iter()
        .find_map(|it| number_after(&registers, it.pc))
}

/// Whether the first CPU of a RISC-V or AArch64 guest has trapped to a vector that holds no handler.
pub fn is_in_trap_loop(monitor: &mut Monitor, in_first_boot: bool) -> bool {
    /// Where an AArch64 kernel's own exception goes while VBAR is 0. Nothing there can run.
    const UNSET_VECTOR: u64 = 0x200;
    /// OpenSBI leaves the kernel's entry in `stvec`, so a trap starts the kernel again.
    const KERNEL_ENTRIES: [u64; 2] = [0x8020_0000, 0x8040_0000];
    /// The bit of `mstatus` that a trap from supervisor mode sets, and its return clears.
    const SPP: u64 = 1 << 8;
    let registers = monitor
        .human_command("info registers", 0)
        .unwrap_or_default();
    let read = |name: &str| number_after(&registers, &format!(" {name} "));
    let faults_at_vector = |[cause, pc, vector]: [&str; 3]| {
        // An instruction access fault, an illegal instruction or an instruction page fault.
        matches!(read(cause), Some(1 | 2 | 12)) && read(pc) == read(vector).map(|it| it & !3)
    };
    let has_restarted = in_first_boot
        && read("stvec").is_some_and(|vector| KERNEL_ENTRIES.contains(&vector))
        && read("scause").is_some_and(|cause| cause != 0)
        && read("mstatus").is_some_and(|status| status & SPP != 0);
    number_after(&registers, " PC=") == Some(UNSET_VECTOR)
        || faults_at_vector(["scause", "sepc", "stvec"])
        || faults_at_vector(["mcause", "mepc", "mtvec"])
        || has_restarted
}

/// Up to `count` words of `size` bytes, at an address as `cpu` sees it.
pub fn words(monitor: &mut Monitor, cpu: usize, address: u64, count: usize, size: u64) -> Vec<u64> {
    let size = if size == 8 { 'g' } else { 'w' };
    let dump = monitor.human_command(&format!("x /{count}{size}x {address:#x}"), cpu);
    let dump = dump.unwrap_or_default();
    let words = dump
        .split_whitespace()
        .filter_map(|word| word.strip_prefix("0x"));
    Vec::from_iter(words.filter_map(|digits| u64::from_str_radix(digits, 16).ok()))
}

fn cpu_state(monitor: &mut Monitor, cpu: usize) -> io::Result<CpuState> {
    const INTERRUPT_FLAG: u64 = 1 << 9;
    let registers = monitor.human_command("info registers", cpu)?;
    let mut state = CpuState::default();
    let halted = number_after(&registers, "HLT=") == Some(1);
    state.remarks.extend(halted.then_some("halted"));
    let masked = number_after(&registers, "FL=").is_some_and(|flags| flags & INTERRUPT_FLAG == 0);
    state.remarks.extend(masked.then_some("interrupts off"));
    let mut architectures = ARCHITECTURES.iter();
    let Some((names, pc)) = architectures.find_map(|a| Some((a, number_after(&registers, a.pc)?)))
    else {
        return Ok(state);
    };
    // A halted CPU is already past its instruction.
    state.stack.push(pc.wrapping_sub(halted.into()));
    state.stack_pointer = number_after(&registers, names.stack_pointer);
    let mut read_pair = |address| match words(monitor, cpu, address, 2, names.word)[..] {
        [first, second] => Some((first, second)),
        _ => None,
    };
    let returns_to = match names.link {
        Link::OnStack => state
            .stack_pointer
            .and_then(&mut read_pair)
            .map(|pair| pair.0),
        Link::InRegister(label) => number_after(&registers, label),
    };
    state.caller_at_entry = returns_to.map(|address| address.wrapping_sub(2));
    let mut frame = number_after(&registers, names.frame_pointer).unwrap_or(0);
    while frame != 0 && state.stack.len() < MOST_FRAMES {
        let record = frame.wrapping_add_signed(names.record * names.word as i64);
        let Some((caller, returns_to @ 2..)) = read_pair(record) else {
            break;
        };
        state.stack.push(returns_to - 2);
        let is_plausible = caller > frame && caller - frame <= LARGEST_FRAME;
        frame = if is_plausible { caller } else { 0 };
    }
    Ok(state)
}
