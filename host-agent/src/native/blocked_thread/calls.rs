//! Reads from a 64-bit kernel's machine code where its calls and tail calls go.

use std::collections::{BTreeMap, HashMap};

use object::{Object, ObjectSymbol, SymbolKind};

use crate::config::Arch;
use crate::image::elf::Elf;

/// How many functions are followed through tail calls.
const MOST_REACHED: usize = 16;

pub struct Code<'a> {
    elf: &'a Elf<'a>,
    arch: Arch,
    /// The end of each function, by its start.
    functions: BTreeMap<u64, u64>,
    pointers: HashMap<u64, u64>,
}

/// An instruction that leaves its function.
enum Branch {
    Call {
        target: u64,
        length: u64,
    },
    Jump(u64),
    /// A jump through a register.
    ComputedJump,
}

impl<'a> Code<'a> {
    pub fn new(elf: &'a Elf<'a>, arch: Arch) -> Self {
        let functions = (elf.file.symbols()).filter(|it| it.kind() == SymbolKind::Text);
        let span = |it: object::Symbol| (it.address(), it.address().saturating_add(it.size()));
        Self {
            elf,
            arch,
            functions: functions.map(span).collect(),
            pointers: elf.relocated_pointers(),
        }
    }

    /// The start of the function that `address` lies in. A pointer to a function gives `None`.
    pub fn function_returned_to(&self, address: u64) -> Option<u64> {
        let (&start, &end) = self.functions.range(..=address).next_back()?;
        (start.saturating_add(1) < address && address <= end).then_some(start)
    }

    /// The function that was called, if the call that returns to `address` names one.
    pub fn called_before(&self, address: u64) -> Option<u64> {
        [4, 5, 6, 8].into_iter().find_map(|back| {
            match self.branch_at(address.checked_sub(back)?)? {
                Branch::Call { target, length } if length == back => {
                    self.functions.contains_key(&target).then_some(target)
                }
                _ => None,
            }
        })
    }

    /// `function` and those that it may leave its frame to, and whether there can be no others.
    pub fn reached_from(&self, function: u64) -> (Vec<u64>, bool) {
        let (mut reached, mut is_all, mut next) = (vec![function], true, 0);
        let alignment = match self.arch {
            Arch::Aarch64 => 4,
            Arch::Riscv64 => 2,
            _ => 1,
        };
        while let Some(&start) = reached.get(next).filter(|_| next < MOST_REACHED) {
            let end = self.functions.get(&start).copied().unwrap_or(start);
            let addresses = (start..end).step_by(alignment);
            for address in addresses.take_while(|&it| self.elf.read(it, 1).is_some()) {
                match self.branch_at(address) {
                    Some(Branch::Jump(to)) if self.functions.contains_key(&to) => {
                        reached.extend((!reached.contains(&to)).then_some(to));
                    }
                    Some(Branch::ComputedJump) => is_all = false,
                    _ => {}
                }
            }
            next += 1;
        }
        (reached, is_all)
    }

    fn branch_at(&self, address: u64) -> Option<Branch> {
        let word = |offset| {
            let bytes = self.elf.read(address.checked_add(offset)?, 4)?;
            Some(i32::from_le_bytes(bytes.try_into().ok()?))
        };
        let relative = |distance: i32| address.wrapping_add_signed(distance.into());
        let branch = |links: bool, target, length| match links {
            true => Branch::Call { target, length },
            false => Branch::Jump(target),
        };
        let first = word(0)?;
        match self.arch {
            Arch::X86_64 => match first.to_le_bytes() {
                [code @ (0xe8 | 0xe9), ..] => {
                    Some(branch(code == 0xe8, relative(word(1)?).wrapping_add(5), 5))
                }
                // Position-independent code calls other crates through a table.
                [0xff, mode @ (0x15 | 0x25), ..] => {
                    let slot = relative(word(2)?).wrapping_add(6);
                    let stored = || {
                        self.elf
                            .read(slot, 8)?
                            .try_into()
                            .ok()
                            .map(u64::from_le_bytes)
                    };
                    let target = self.pointers.get(&slot).copied().or_else(stored)?;
                    Some(branch(mode == 0x15, target, 6))
                }
                // `pop rbp; jmp` with any operand, and with or without a prefix for r8 to r15.
                [0x5d, 0xff, mode, _] | [0x5d, 0x41, 0xff, mode] if mode & 0x38 == 0x20 => {
                    (mode != 0x25).then_some(Branch::ComputedJump)
                }
                _ => None,
            },
            // `b` and `bl`, then `br`.
            Arch::Aarch64 if first & 0x7c00_0000 == 0x1400_0000 => {
                Some(branch(first < 0, relative(first << 6 >> 4), 4))
            }
            Arch::Aarch64 if first as u32 & 0xffff_fc1f == 0xd61f_0000 => {
                Some(Branch::ComputedJump)
            }
            // `jal`.
            Arch::Riscv64 if first & 0x7f == 0x6f => {
                let distance =
                    first >> 31 << 20 | first & 0xf_f000 | first >> 9 & 0x800 | first >> 20 & 0x7fe;
                Some(branch(first & 0xf80 != 0, relative(distance), 4))
            }
            // `auipc`, then `jalr`.
            Arch::Riscv64 if first & 0x7f == 0x17 => {
                let second = word(4).filter(|second| second & 0x707f == 0x67)?;
                let distance = (first & !0xfff).wrapping_add(second >> 20);
                Some(branch(second & 0xf80 != 0, relative(distance), 8))
            }
            // `c.j`, which a linker makes of a near tail call.
            Arch::Riscv64 if first & 0xe003 == 0xa001 => {
                let bits = [5, 1, 2, 3, 7, 6, 10, 8, 9, 4, 11].into_iter().zip(2..);
                let distance = bits.fold(0, |sum, (to, from)| sum | (first >> from & 1) << to);
                Some(Branch::Jump(relative(distance << 20 >> 20)))
            }
            // `c.jr`, unless it is `ret`.
            Arch::Riscv64 if first & 0xf07f == 0x8002 && first >> 7 & 0x1f > 1 => {
                Some(Branch::ComputedJump)
            }
            _ => None,
        }
    }
}
