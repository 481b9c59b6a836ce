//! Finds the last fault of a RISC-V or AArch64 guest, in the log of QEMU's `-d int`.
//!
//! A CPU with no handler traps again at its vector, for ever, and so overwrites the registers that
//! describe the first trap. Only the log still has them.

use super::inspect::number_after;
use crate::machine::{LastFault, Trap};

/// The last trap that was neither an interrupt nor a call, with the one before it.
pub fn last_fault(log: impl std::io::BufRead) -> Option<LastFault> {
    let (mut found, mut previous) = (None::<LastFault>, None::<Trap>);
    let mut arm_record = String::new();
    for line in log.lines().map_while(Result::ok) {
        if line.starts_with("Taking exception") {
            arm_record.clear();
        }
        let is_arm = line.starts_with("Taking exception") || line.starts_with("...");
        arm_record.extend([&*line, "\n"].into_iter().filter(|_| is_arm));
        let parsed = match line.starts_with("...with ELR") {
            true => aarch64_trap(&arm_record),
            false => riscv_trap(&line),
        };
        let Some((trap, is_fault)) = parsed else {
            continue;
        };
        let before = previous.replace(trap.clone());
        match &mut found {
            _ if !is_fault => {}
            Some(found) if before.as_ref() == Some(&trap) => found.repeats = true,
            _ => {
                let repeats = false;
                found = Some(LastFault {
                    before,
                    trap,
                    repeats,
                });
            }
        }
    }
    found
}

/// The trap on this line, and whether it is a fault.
fn riscv_trap(line: &str) -> Option<(Trap, bool)> {
    let line = line
        .strip_prefix("riscv_cpu_do_interrupt:")?
        .replace(',', " ");
    let [is_interrupt, cause, pc, value] =
        ["async:", "cause:", "epc:", "tval:"].map(|label| number_after(&line, label));
    let (is_interrupt, cause, pc) = (is_interrupt? != 0, cause?, pc?);
    let name = match cause {
        _ if is_interrupt => "interrupt",
        0 => "instruction address misaligned",
        1 => "instruction access fault",
        2 => "illegal instruction",
        3 => "breakpoint",
        4 => "load address misaligned",
        5 => "load access fault",
        6 => "store address misaligned",
        7 => "store access fault",
        8..=11 => "environment call",
        12 => "instruction page fault",
        13 => "load page fault",
        15 => "store page fault",
        _ => "exception",
    };
    let registers = vec![("cause", cause), ("tval", value?), ("epc", pc)];
    let is_fault = !is_interrupt && !(8..=11).contains(&cause);
    let name = name.into();
    Some((
        Trap {
            name,
            pc,
            registers,
        },
        is_fault,
    ))
}

/// The trap in these lines, and whether it is a fault.
fn aarch64_trap(record: &str) -> Option<(Trap, bool)> {
    let kind = record.split_once('[')?.1.split_once(']')?.0;
    let pc = number_after(record, "with ELR")?;
    // The exception's class stands before a slash, and the whole register after it.
    let syndrome = record
        .split_once("with ESR")
        .and_then(|it| number_after(it.1, "/"));
    let is_abort = kind.ends_with("Abort");
    let is_fault = is_abort || ["Undefined Instruction", "Breakpoint"].contains(&kind);
    let detail = match syndrome.map(|syndrome| (syndrome >> 26, syndrome & 0x3f)) {
        Some((0x07, _)) => ": floating point and SIMD are off",
        Some((0x18, _)) => ": access to a system register",
        Some((0x22 | 0x26, _)) => ": misaligned PC or stack pointer",
        Some((_, 0x04..=0x07)) if is_abort => ": translation fault",
        Some((_, 0x08..=0x0b)) if is_abort => ": access flag fault",
        Some((_, 0x0c..=0x0f)) if is_abort => ": permission fault",
        Some((_, 0x10)) if is_abort => ": external abort",
        Some((_, 0x21)) if is_abort => ": alignment fault",
        _ => "",
    };
    let address = number_after(record, "with FAR");
    let registers = [("ESR", syndrome), ("FAR", address), ("ELR", Some(pc))].into_iter();
    let registers = registers
        .filter_map(|(name, value)| Some((name, value?)))
        .collect();
    let name = kind.to_lowercase() + detail;
    Some((
        Trap {
            name,
            pc,
            registers,
        },
        is_fault,
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn riscv(is_interrupt: u8, cause: u64, pc: u64) -> String {
        format!(
            "riscv_cpu_do_interrupt: hart:0, async:{is_interrupt}, cause:{cause:016x}, epc:{pc:#018x}, tval:0x8, desc=x\n"
        )
    }

    #[test]
    fn an_interrupt_with_no_handler_is_the_trap_before_the_loop() {
        let log = riscv(1, 5, 0x1000) + &riscv(0, 1, 0).repeat(3);
        let fault = last_fault(log.as_bytes()).unwrap();
        assert!(fault.repeats);
        assert_eq!(fault.trap.name, "instruction access fault");
        assert_eq!(
            fault.before.map(|it| (it.name, it.pc)),
            Some(("interrupt".into(), 0x1000))
        );
    }

    #[test]
    fn an_aarch64_record_that_was_cut_off_is_left_out() {
        let log = "Taking exception 4 [Data Abort] on CPU 0\n...from EL1 to EL1\n\
            ...with ESR 0x25/0x96000045\n...with FAR 0x8\n...with ELR 0x40080010\n\
            ...to EL1 PC 0x200 PSTATE 0x3c5\n\
            Taking exception 1 [Undefined Instruction] on CPU 0\n...with ESR 0x0/0x2000000\n";
        let trap = last_fault(log.as_bytes()).unwrap().trap;
        assert_eq!(trap.name, "data abort: translation fault");
        assert_eq!(
            trap.registers,
            [("ESR", 0x9600_0045), ("FAR", 8), ("ELR", 0x4008_0010)]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn calls_interrupts_and_other_lines_hide_no_fault(
            pc: u64,
            later in prop::collection::vec((0..2u8, 8..12u64, any::<u64>(), "[ -~]{0,40}"), 0..20),
        ) {
            let later = later.iter().map(|(kind, cause, pc, noise)| riscv(*kind, *cause, *pc) + noise + "\n");
            let log = riscv(0, 13, pc) + &String::from_iter(later);
            let fault = last_fault(log.as_bytes()).unwrap();
            prop_assert_eq!((&*fault.trap.name, fault.trap.pc, fault.repeats), ("load page fault", pc, false));
        }
    }
}
