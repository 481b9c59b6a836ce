//! What an instruction means to a search: how to step it, and which memory it touches.
//!
//! The stack words of `push`, `pop`, `call` and `ret` are left out, since they belong to one side.

use yaxpeax_x86::long_mode::{self as x86, Opcode, Operand, RegSpec, register_class as class};

use super::cpu::{Identity, RCX, Registers};
use crate::base::signal;

/// The most bytes in an instruction.
pub const LONGEST: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Jump,
    Call,
    Return,
    Pause,
    Halt,
    DisableInterrupts,
    EnableInterrupts,
    PushFlags,
    PopFlags,
    /// It reads a device or a clock, so a loop around it may end by itself.
    Input,
    /// It asks or tells the CPU something that differs between CPUs.
    OwnCpu,
    Hide,
    EnterHeap,
    LeaveHeap,
    /// Its effect cannot be kept to one side, or is not known.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
    /// A read and then a write, between which another CPU can act.
    Update,
    LockedUpdate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Flat,
    Fs,
    Gs,
}

/// A memory operand.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub effect: Effect,
    pub size: u8,
    pub segment: Segment,
    base: Option<u8>,
    index: Option<u8>,
    scale: u8,
    /// The register that picks a bit for `bt` and its kin, perhaps far from the address.
    bit: Option<u8>,
    /// The address has 32 bits.
    narrow: bool,
    displacement: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub kind: Kind,
    pub length: u8,
    /// A string instruction with `rep`. Each of its rounds is a step.
    repeated: bool,
    /// The second is for `movs` and `cmps`.
    pub memory: [Option<Memory>; 2],
}

impl Instruction {
    /// Decodes the instruction that begins `bytes` and lies at `pc`.
    pub fn decode(bytes: &[u8], pc: usize) -> Self {
        let mut decoded = Self {
            kind: Kind::Refused,
            length: 0,
            repeated: false,
            memory: [None; 2],
        };
        let Ok(instruction) = x86::InstDecoder::default().decode_slice(bytes) else {
            return decoded;
        };
        decoded.length = yaxpeax_arch::LengthedInstruction::len(&instruction).to_const() as u8;
        decoded.kind = kind_of(&instruction);
        if decoded.add_operands(&instruction, pc).is_none() {
            decoded.kind = Kind::Refused;
        }
        decoded
    }

    fn add_operands(&mut self, instruction: &x86::Instruction, pc: usize) -> Option<()> {
        use Opcode::*;
        let opcode = instruction.opcode();
        let prefetches = matches!(opcode, PREFETCHNTA | PREFETCH0 | PREFETCH1 | PREFETCH2);
        if prefetches || matches!(opcode, NOP | LEA | PREFETCHW | INVLPG | UD0 | UD1) {
            return Some(());
        }
        self.repeated = instruction.prefixes.rep_any()
            && matches!(opcode, MOVS | STOS | LODS | CMPS | SCAS | INS | OUTS);
        let behavior = instruction.behavior();
        for number in 0..instruction.operand_count() {
            let operand = instruction.operand(number);
            let access = behavior.operand_access(number);
            let writes = access.is_some_and(|access| access.is_write());
            if let Operand::Register { reg } = operand {
                is_private(reg, writes).then_some(())?;
            }
            if !operand.is_memory() {
                continue;
            }
            let effect = match (access?.is_read(), writes) {
                (_, false) => Effect::Read,
                (false, true) => Effect::Write,
                // The decoder has `mov` read its destination, which holds for registers only.
                _ if opcode == MOV => Effect::Write,
                _ if instruction.prefixes.lock() || opcode == XCHG => Effect::LockedUpdate,
                _ => Effect::Update,
            };
            let next = pc + usize::from(self.length);
            let memory = Memory::new(instruction, number, effect, next)?;
            *self.memory.iter_mut().find(|place| place.is_none())? = Some(memory);
        }
        Some(())
    }

    /// Whether it is a `rep` with no round left.
    #[inline(always)]
    pub fn is_spent(&self, registers: &Registers) -> bool {
        self.repeated && registers.general[RCX] == 0
    }
}

fn kind_of(instruction: &x86::Instruction) -> Kind {
    use Opcode::*;
    match instruction.opcode() {
        NOP if instruction.operand_count() == 0 && instruction.prefixes.rep() => Kind::Pause,
        NOP if instruction.operand_count() == 1 => match instruction.operand(0) {
            Operand::Disp { disp, .. } if disp == signal::HIDE => Kind::Hide,
            Operand::Disp { disp, .. } if disp == signal::ENTER_HEAP => Kind::EnterHeap,
            Operand::Disp { disp, .. } if disp == signal::LEAVE_HEAP => Kind::LeaveHeap,
            _ => Kind::Plain,
        },
        JMP | JRCXZ | LOOP | LOOPZ | LOOPNZ => Kind::Jump,
        opcode if opcode.is_jcc() => Kind::Jump,
        CALL => Kind::Call,
        RETURN => Kind::Return,
        HLT | MWAIT => Kind::Halt,
        CLI => Kind::DisableInterrupts,
        STI => Kind::EnableInterrupts,
        PUSHF => Kind::PushFlags,
        POPF => Kind::PopFlags,
        IN | INS | RDTSC | RDRAND | RDSEED => Kind::Input,
        CPUID | RDMSR | WRMSR | RDTSCP | RDPID => Kind::OwnCpu,
        INT | IRET | IRETD | IRETQ | SYSCALL | SYSRET | SYSENTER | SYSEXIT | CALLF | JMPF
        | RETF | SWAPGS | WRFSBASE | WRGSBASE | LIDT | LGDT | XLAT => Kind::Refused,
        _ => Kind::Plain,
    }
}

/// Whether each side has its own `register`, or only looks at one that both share.
fn is_private(register: RegSpec, writes: bool) -> bool {
    match register.class() {
        class::Q | class::D | class::W | class::B | class::RB => true,
        class::CR | class::DR | class::S => !writes,
        _ => false,
    }
}

impl Memory {
    /// Operand `number` of an instruction that ends at `next`.
    fn new(
        instruction: &x86::Instruction,
        number: u8,
        effect: Effect,
        next: usize,
    ) -> Option<Self> {
        let (base, index, scale, displacement) = match instruction.operand(number) {
            Operand::AbsoluteU32 { addr } => (None, None, 0, addr as i32 as isize),
            Operand::AbsoluteU64 { addr } => (None, None, 0, addr as isize),
            Operand::MemDeref { base } => (Some(base), None, 0, 0),
            Operand::Disp { base, disp } => (Some(base), None, 0, disp as isize),
            Operand::MemIndexScale { index, scale } => (None, Some(index), scale, 0),
            Operand::MemIndexScaleDisp { index, scale, disp } => {
                (None, Some(index), scale, disp as isize)
            }
            Operand::MemBaseIndexScale { base, index, scale } => {
                (Some(base), Some(index), scale, 0)
            }
            Operand::MemBaseIndexScaleDisp {
                base,
                index,
                scale,
                disp,
            } => (Some(base), Some(index), scale, disp as isize),
            _ => return None,
        };
        let relative = base.is_some_and(|base| matches!(base.class(), class::RIP | class::EIP));
        let picks_bit = matches!(
            instruction.opcode(),
            Opcode::BT | Opcode::BTS | Opcode::BTR | Opcode::BTC
        );
        Some(Self {
            effect,
            size: instruction.mem_size()?.bytes_size()?,
            segment: match instruction.segment_override_for_op(number) {
                Some(x86::Segment::FS) => Segment::Fs,
                Some(x86::Segment::GS) => Segment::Gs,
                _ => Segment::Flat,
            },
            base: base.filter(|_| !relative).map(|base| base.num()),
            index: index.map(|index| index.num()),
            scale,
            bit: match picks_bit.then(|| instruction.operand(1)) {
                Some(Operand::Register { reg }) => Some(reg.num()),
                _ => None,
            },
            narrow: instruction.prefixes.address_size(),
            displacement: if relative { next } else { 0 }.wrapping_add_signed(displacement),
        })
    }

    #[inline(always)]
    pub fn address(&self, general: &[usize; 16], identity: &Identity) -> usize {
        let value = |register: Option<u8>| register.map_or(0, |n| general[usize::from(n) % 16]);
        let scaled = value(self.index).wrapping_mul(self.scale.into());
        let mut address = (self.displacement.wrapping_add(value(self.base))).wrapping_add(scaled);
        if self.bit.is_some() {
            let (size, unused) = (isize::from(self.size), 64 - 8 * u32::from(self.size));
            let bit = (value(self.bit) << unused) as isize >> unused;
            address = address.wrapping_add_signed(bit.div_euclid(8 * size) * size);
        }
        if self.narrow {
            address &= u32::MAX as usize;
        }
        match self.segment {
            Segment::Flat => address,
            Segment::Fs => address.wrapping_add(identity.fs),
            Segment::Gs => address.wrapping_add(identity.gs),
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use super::Effect::*;
    use super::*;

    const PC: usize = 0x7000_0000;

    /// Register `n` holds `0x1000 * (n + 1)`, and GS begins at 5 GiB.
    fn touches(bytes: &[u8]) -> Vec<(Effect, usize, u8)> {
        let general = core::array::from_fn(|number| 0x1000 * (number + 1));
        let identity = Identity { fs: 0, gs: 5 << 30 };
        let instruction = Instruction::decode(bytes, PC);
        assert_ne!(instruction.kind, Kind::Refused, "{bytes:x?}");
        let operands = instruction.memory.into_iter().flatten();
        Vec::from_iter(operands.map(|m| (m.effect, m.address(&general, &identity), m.size)))
    }

    #[test]
    fn operands_have_their_effect_address_and_size() {
        let one = |bytes: &[u8], expected| assert_eq!(touches(bytes), [expected], "{bytes:x?}");
        one(b"\x8b\x44\x8b\xfc", (Read, 0x4000 + 4 * 0x2000 - 4, 4)); // mov eax, [rbx+4*rcx-4]
        one(b"\x41\x88\x00", (Write, 0x9000, 1)); // mov [r8], al
        one(b"\x0f\xb7\x07", (Read, 0x8000, 2)); // movzx eax, word [rdi]
        one(b"\x48\xff\x05\x10\0\0\0", (Update, PC + 7 + 0x10, 8)); // inc qword [rip+16]
        one(b"\xf0\xff\x07", (LockedUpdate, 0x8000, 4)); // lock inc dword [rdi]
        one(b"\x87\x07", (LockedUpdate, 0x8000, 4)); // xchg [rdi], eax
        one(b"\xf0\x0f\xb0\x0f", (LockedUpdate, 0x8000, 1)); // lock cmpxchg [rdi], cl
        one(b"\xf0\x48\x0f\xc7\x0f", (LockedUpdate, 0x8000, 16)); // lock cmpxchg16b [rdi]
        one(b"\x0f\xc1\x07", (Update, 0x8000, 4)); // xadd [rdi], eax
        one(b"\x83\x3f\x00", (Read, 0x8000, 4)); // cmp dword [rdi], 0
        one(b"\x0f\x94\x07", (Write, 0x8000, 1)); // sete [rdi]
        one(b"\xff\x17", (Read, 0x8000, 8)); // call [rdi]
        one(b"\xff\x37", (Read, 0x8000, 8)); // push [rdi]
        one(b"\x65\x8b\x04\x25\x08\0\0\0", (Read, (5 << 30) + 8, 4)); // mov eax, gs:[8]
        one(b"\x48\x0f\xab\x07", (Update, 0x8000 + 0x1000 / 8, 8)); // bts [rdi], rax
        one(b"\xf3\x48\xab", (Write, 0x8000, 8)); // rep stosq
        let copy = [(Write, 0x8000, 1), (Read, 0x7000, 1)];
        assert_eq!(touches(b"\xf3\xa4"), copy); // rep movsb
        assert_eq!(touches(b"\x48\x8d\x07"), []); // lea rax, [rdi]
        assert_eq!(touches(b"\x0f\x1f\x40\x00"), []); // nop dword [rax]
    }

    #[test]
    fn instructions_that_need_care_are_told_apart() {
        for (bytes, kind) in [
            (&b"\xf3\x90"[..], Kind::Pause),
            (b"\x90", Kind::Plain),
            (b"\xf4", Kind::Halt),
            (b"\x9c", Kind::PushFlags),
            (b"\x75\xfe", Kind::Jump),
            (b"\x0f\x1f\x80\x00\x72\x68\x6b", Kind::Hide),
            (b"\x0f\x20\xd8", Kind::Plain),   // mov rax, cr3
            (b"\x0f\x22\xd8", Kind::Refused), // mov cr3, rax
            (b"\x0f\x10\x07", Kind::Refused), // movups xmm0, [rdi]
            (b"\xcd\x22", Kind::Refused),
            (b"\x48\xcf", Kind::Refused),
        ] {
            assert_eq!(Instruction::decode(bytes, PC).kind, kind, "{bytes:x?}");
        }
    }
}
