//! What an instruction means to a search: how to step it, and which memory it touches.
//!
//! The stack words of `push`, `pop`, `call` and `ret` are left out, since they belong to one side.

use kharness_protocol::event::Action;
use yaxpeax_x86::long_mode::{self as x86, Opcode, Operand, RegSpec, register_class as class};

use super::cpu::{Identity, RCX, Registers};
use crate::base::race_markers;

/// The most bytes in an instruction.
pub const LONGEST: usize = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    /// It reads a clock or a random number, so a loop around it may end by itself.
    Input,
    /// It drops translations from the TLB.
    FlushTlb,
    /// It asks or tells the CPU something that differs between CPUs.
    OwnCpu,
    /// These three are the harness's own [`race_markers`].
    Hide,
    EnterHeap,
    LeaveHeap,
    /// Its effect cannot be kept to one side, or is not known.
    #[default]
    Refused,
}

impl Kind {
    /// Whether the stepper acts for the instruction, and skips it.
    #[inline(always)]
    pub fn is_emulated(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Pause | Halt | DisableInterrupts | EnableInterrupts | EnterHeap | LeaveHeap
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Flat,
    Fs,
    Gs,
    /// No memory at all, but an I/O port.
    Port,
}

/// A memory operand.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub action: Action,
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

#[derive(Clone, Copy, Debug, Default)]
pub struct Instruction {
    pub kind: Kind,
    pub length: u8,
    /// A string instruction with `rep`. Each of its rounds is a step.
    repeated: bool,
    /// The second is for `movs`, `cmps`, `ins` and `outs`.
    pub memory: [Option<Memory>; 2],
}

impl Instruction {
    /// Decodes the instruction that begins `bytes` and lies at `pc`.
    pub fn decode(bytes: &[u8], pc: usize) -> Self {
        let mut decoded = Self::default();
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
        self.memory[0] = match opcode {
            IN | INS => Some(Memory::port(Action::Reads)),
            OUT | OUTS => Some(Memory::port(Action::Writes)),
            _ => None,
        };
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
            let action = match (access?.is_read(), writes) {
                (_, false) => Action::Reads,
                // The decoder has these write, though they leave memory as it is.
                _ if matches!(opcode, CMPS | SCAS | CLFLUSH | CLFLUSHOPT | CLWB) => Action::Reads,
                (false, true) => Action::Writes,
                // The decoder has `mov` read its destination, which holds for registers only.
                _ if opcode == MOV => Action::Writes,
                _ if instruction.prefixes.lock() || opcode == XCHG => Action::UpdatesAtomically,
                _ => Action::Updates,
            };
            let next = pc + usize::from(self.length);
            let memory = Memory::new(instruction, number, action, next)?;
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
            Operand::Disp { disp, .. } if disp == race_markers::HIDE => Kind::Hide,
            Operand::Disp { disp, .. } if disp == race_markers::ENTER_HEAP => Kind::EnterHeap,
            Operand::Disp { disp, .. } if disp == race_markers::LEAVE_HEAP => Kind::LeaveHeap,
            _ => Kind::Plain,
        },
        JMP | JECXZ | JRCXZ | LOOP | LOOPZ | LOOPNZ => Kind::Jump,
        opcode if opcode.is_jcc() => Kind::Jump,
        CALL => Kind::Call,
        RETURN => Kind::Return,
        HLT | MWAIT => Kind::Halt,
        CLI => Kind::DisableInterrupts,
        STI => Kind::EnableInterrupts,
        PUSHF => Kind::PushFlags,
        POPF => Kind::PopFlags,
        RDTSC | RDRAND | RDSEED => Kind::Input,
        INVLPG | INVPCID => Kind::FlushTlb,
        CPUID | RDMSR | WRMSR | RDTSCP | RDPID => Kind::OwnCpu,
        INT | IRET | IRETD | IRETQ | SYSCALL | SYSRET | SYSENTER | SYSEXIT | CALLF | JMPF
        | RETF | SWAPGS | WRFSBASE | WRGSBASE | LIDT | LGDT | XLAT | RSM | UIRET | LLDT | LTR
        | LMSW | CLTS | XSETBV | WRPKRU => Kind::Refused,
        // These touch memory that is no operand, or let a hypervisor or a guest do so.
        MOVDIR64B | ENQCMD | ENQCMDS | UMONITOR | RMPUPDATE | VMCALL | VMMCALL | TDCALL
        | SEAMCALL | SEAMRET | SKINIT | VMLAUNCH | VMRESUME | VMRUN => Kind::Refused,
        // No compiler writes these with a size prefix, and the decoder misreads it.
        ADOX | MOVSXD if instruction.prefixes.operand_size() => Kind::Refused,
        // The decoder gives the segment to the wrong operand.
        CMPS if instruction.prefixes.fs() || instruction.prefixes.gs() => Kind::Refused,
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

/// The size of the instruction's memory operands, which the decoder gets wrong for a few.
fn operand_size(instruction: &x86::Instruction) -> Option<u8> {
    use Opcode::*;
    let (size, prefixes) = (instruction.mem_size()?.bytes_size()?, &instruction.prefixes);
    Some(match instruction.opcode() {
        CLFLUSH | CLFLUSHOPT | CLWB => 1,
        BT | BTS | BTR | BTC | CRC32 if size > 1 => match prefixes.rex().is_some_and(|rex| rex.w())
        {
            true => 8,
            false if prefixes.operand_size() => 2,
            false => 4,
        },
        _ => size,
    })
}

impl Memory {
    fn port(action: Action) -> Self {
        Self {
            action,
            size: 1,
            segment: Segment::Port,
            base: None,
            index: None,
            scale: 0,
            bit: None,
            narrow: false,
            displacement: 0,
        }
    }

    /// Operand `number` of an instruction that ends at `next`.
    fn new(
        instruction: &x86::Instruction,
        number: u8,
        action: Action,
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
            action,
            size: operand_size(instruction)?,
            segment: match instruction.segment_override_for_op(number) {
                _ if instruction.opcode() == Opcode::INS => Segment::Flat,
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
            Segment::Flat | Segment::Port => address,
            Segment::Fs => address.wrapping_add(identity.fs as usize),
            Segment::Gs => address.wrapping_add(identity.gs as usize),
        }
    }
}

#[cfg(test)]
mod tests;
