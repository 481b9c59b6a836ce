//! Describes the trap of a RISC-V or Arm kernel that had no handler to report it.

use super::note::Note;
use crate::config::Arch;
use crate::image::elf::Elf;
use crate::machine::{Inspector, LastFault, Trap};

/// Where a RISC-V `virt` starts: in its firmware, or else in a kernel for machine mode.
const RISCV_FIRMWARE: std::ops::Range<u64> = 0x8000_0000..0x8020_0000;

/// Names the fault and its registers. One that repeats is often only the vector's own, so the trap
/// that led there comes first.
pub fn describe(fault: LastFault, elf: &Elf, slide: u64) -> Vec<Note> {
    let is_riscv = matches!(elf.arch(), Some(Arch::Riscv64 | Arch::Riscv32));
    let has_firmware = is_riscv && !elf.is_loaded_at(RISCV_FIRMWARE.start);
    let prefix = match (is_riscv, has_firmware) {
        (true, true) => "s",
        (true, false) => "m",
        (false, _) => "",
    };
    let is_kernels = |trap: &Trap| !(has_firmware && RISCV_FIRMWARE.contains(&trap.pc));
    let note = |opening: &str, trap: &Trap| {
        let registers = trap.registers.iter();
        let registers = registers.map(|(name, value)| format!("{prefix}{name} {value:#x}"));
        let registers = Vec::from_iter(registers).join(", ");
        let mut note = Note::problem(&format!("{opening}: {} ({registers})", trap.name));
        note.add_frames(&[trap.pc], slide);
        note
    };
    match fault.before.filter(is_kernels) {
        _ if !is_kernels(&fault.trap) => Vec::new(),
        Some(first) if fault.repeats => vec![
            note("the first trap was", &first),
            note("then this one repeated", &fault.trap),
        ],
        _ => vec![note("the last trap was", &fault.trap)],
    }
}

/// The fault that a Cortex-M is handling, from its fault status registers and its stack.
/// The text continues another note.
pub fn of_cortex_m(inspector: &mut dyn Inspector, elf: &Elf, stack_pointer: u64) -> Option<Note> {
    /// ICSR, whose low bits are the number of the active exception.
    const ACTIVE: u64 = 0xe000_ed04;
    /// CFSR, which HFSR, DFSR, MMFAR and BFAR follow.
    const STATUS: u64 = 0xe000_ed28;
    const CAUSES: [(u32, &str); 12] = [
        (0, "instruction access violation"),
        (1, "data access violation"),
        (4, "access violation while stacking"),
        (8, "instruction bus error"),
        (9, "data bus error"),
        (12, "bus error while stacking"),
        (16, "undefined instruction"),
        (17, "invalid state"),
        (18, "invalid exception return"),
        (19, "no coprocessor"),
        (24, "unaligned access"),
        (25, "division by zero"),
    ];
    let name = match inspector.words(ACTIVE, 1, 4).first()? & 0x1ff {
        3 => "hard fault",
        4 => "memory management fault",
        5 => "bus fault",
        6 => "usage fault",
        _ => return None,
    };
    let [status, hard, _, protected, bus] = inspector.words(STATUS, 5, 4).try_into().ok()?;
    let has = |bit: u32| status >> bit & 1 == 1;
    let causes = CAUSES.iter().filter(|(bit, _)| has(*bit));
    let causes = String::from_iter(causes.map(|(_, cause)| format!(": {cause}")));
    let addresses = [(7, "MMFAR", protected), (15, "BFAR", bus)].into_iter();
    let addresses = addresses.filter(|(valid, ..)| has(*valid));
    let addresses = String::from_iter(addresses.map(|(_, name, at)| format!(", {name} {at:#x}")));
    let mut note = Note::problem(&format!(
        "\nthe CPU is handling a {name}{causes} (CFSR {status:#x}, HFSR {hard:#x}{addresses})"
    ));
    // The CPU has pushed the PC and then an xPSR: the Thumb bit, and none of the reserved ones.
    let stack = inspector.words(stack_pointer, 128, 4);
    let is_frame = |&&[pc, xpsr]: &&[u64; 2]| {
        xpsr & 0x01f0_0000 == 0x0100_0000 && pc % 2 == 0 && elf.read(pc, 2).is_some()
    };
    if let Some(&[pc, _]) = stack.array_windows().find(is_frame) {
        note.add_frames(&[pc], 0);
    }
    Some(note)
}
