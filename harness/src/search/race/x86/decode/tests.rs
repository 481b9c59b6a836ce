//! Holds the decoder against examples, and against iced-x86 for every opcode and the usual prefixes.

extern crate std;
use std::collections::BTreeMap;
use std::vec::Vec;
use std::{format, vec};

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

use super::*;
use kharness_protocol::event::Action::*;

const PC: usize = 0x7000_0000;
const IDENTITY: Identity = Identity {
    fs: 3 << 40,
    gs: 5 << 40,
};

type Touch = (usize, u8, Action);

/// Register `n` holds `5 GiB * n + 0x1000`. The bit that `bt` picks with rax is in the first word.
fn registers() -> [usize; 16] {
    core::array::from_fn(|number| {
        if number == 0 {
            0
        } else {
            (5 << 30) * number + 0x1000
        }
    })
}

/// What the search takes the instruction to touch.
fn ours(instruction: &Instruction) -> Vec<Touch> {
    let operands = instruction.memory.into_iter().flatten();
    let memory = operands.filter(|memory| memory.segment != Segment::Port);
    Vec::from_iter(memory.map(|m| (m.address(&registers(), &IDENTITY), m.size, m.action)))
}

/// What iced-x86 says that it touches, apart from the words that it pushes or pops.
fn theirs(instruction: &iced_x86::Instruction, factory: &mut InstructionInfoFactory) -> Vec<Touch> {
    let value = |register: Register, _, _| {
        Some(match register {
            Register::FS => IDENTITY.fs as usize,
            Register::GS => IDENTITY.gs as usize,
            _ if register.is_segment_register() => 0,
            _ => registers()[register.full_register().number()],
        } as u64)
    };
    let is_stack =
        |register: Register| matches!(register.full_register(), Register::RSP | Register::RBP);
    let is_locked = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg;
    let used = factory.info(instruction).used_memory().iter();
    let operands =
        used.filter(|memory| !(instruction.is_stack_instruction() && is_stack(memory.base())));
    Vec::from_iter(operands.filter_map(|memory| {
        let action = match memory.access() {
            OpAccess::Read | OpAccess::CondRead => Action::Reads,
            OpAccess::Write | OpAccess::CondWrite => Action::Writes,
            OpAccess::ReadWrite | OpAccess::ReadCondWrite if is_locked => Action::UpdatesAtomically,
            OpAccess::ReadWrite | OpAccess::ReadCondWrite => Action::Updates,
            _ => return None,
        };
        // A search steps a `rep` one round at a time.
        let size = match instruction.is_string_instruction() {
            true => instruction.memory_size(),
            false => memory.memory_size(),
        };
        Some((
            memory.virtual_address(0, value)? as usize,
            size.size() as u8,
            action,
        ))
    }))
}

fn encodings() -> impl Iterator<Item = Vec<u8>> {
    const PREFIXES: [&[u8]; 14] = [
        b"",
        b"\x48",
        b"\x66",
        b"\x67",
        b"\x65",
        b"\xf0",
        b"\xf0\x48",
        b"\xf2",
        b"\xf2\x48",
        b"\xf3",
        b"\xf3\x48",
        b"\x66\xf2",
        b"\x66\xf3",
        b"\x43",
    ];
    // The last two are VEX, for the integer instructions of BMI.
    const MAPS: [&[u8]; 6] = [
        b"",
        b"\x0f",
        b"\x0f\x38",
        b"\x0f\x3a",
        b"\xc4\xe2\x78",
        b"\xc4\xe2\xfb",
    ];
    // [rdi], [rip+disp32], [rbx+4*rcx+disp8] and then each register, for each value of `reg`.
    let forms = || (0..8).flat_map(|reg| [0x07, 0x05, 0x44].map(|form| form | reg << 3));
    let heads = PREFIXES
        .into_iter()
        .flat_map(|prefix| MAPS.map(|map| [prefix, map].concat()));
    heads.flat_map(move |head| {
        // A second REX prefix is an encoding that no assembler writes.
        let has_rex = head.last().is_some_and(|byte| byte >> 4 == 4);
        let opcodes = (0..=255)
            .filter(move |opcode| !has_rex || opcode >> 4 != 4)
            .flat_map(move |opcode| {
                let registers = (0xc0..=0xff).step_by(if opcode == 1 { 1 } else { 9 });
                forms()
                    .chain(registers)
                    .map(move |form| vec![opcode, form, 0x8b, 0xfc, 1, 2, 3, 4, 5, 6, 7])
            });
        opcodes.map(move |tail| [&head[..], &tail].concat())
    })
}

#[test]
fn an_instruction_is_refused_or_decoded_as_iced_x86_does() {
    let mut factory = InstructionInfoFactory::new();
    let (mut differences, mut agreed) = (BTreeMap::new(), 0);
    for bytes in encodings() {
        let instruction = Instruction::decode(&bytes, PC);
        let iced = Decoder::with_ip(64, &bytes, PC as u64, DecoderOptions::NONE).decode();
        // What is invalid faults when it is stepped.
        if instruction.kind == Kind::Refused || iced.is_invalid() {
            continue;
        }
        let (mut ours, mut theirs) = (ours(&instruction), theirs(&iced, &mut factory));
        if instruction.memory[0].is_some_and(|memory| memory.bit.is_some_and(|bit| bit != 0)) {
            // iced-x86 leaves the bit's offset out of the address.
            ours[0].0 = theirs[0].0;
        }
        ours.sort_by_key(|touch| touch.0);
        theirs.sort_by_key(|touch| touch.0);
        let flows_alike = match iced.flow_control() {
            FlowControl::Next => {
                !matches!(instruction.kind, Kind::Jump | Kind::Call | Kind::Return)
            }
            FlowControl::Call | FlowControl::IndirectCall => instruction.kind == Kind::Call,
            FlowControl::Return => instruction.kind == Kind::Return,
            FlowControl::Exception => true,
            FlowControl::Interrupt | FlowControl::XbeginXabortXend => false,
            _ => instruction.kind == Kind::Jump,
        };
        if ours == theirs && flows_alike && iced.len() == instruction.length.into() {
            agreed += 1;
        } else {
            let (bytes, kind, length) =
                (&bytes[..iced.len()], instruction.kind, instruction.length);
            let text =
                format!("{bytes:x?}: {kind:?} of {length} bytes, {ours:x?} and not {theirs:x?}");
            differences
                .entry(format!("{:?}", iced.code()))
                .or_insert(text);
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(agreed > 50_000, "only {agreed} were compared");
}

/// Register `n` holds `0x1000 * (n + 1)`, and GS begins at 5 GiB.
fn touches(bytes: &[u8]) -> Vec<(Action, usize, u8)> {
    let general = core::array::from_fn(|number| 0x1000 * (number + 1));
    let identity = Identity { fs: 0, gs: 5 << 30 };
    let instruction = Instruction::decode(bytes, PC);
    assert_ne!(instruction.kind, Kind::Refused, "{bytes:x?}");
    let operands = instruction.memory.into_iter().flatten();
    Vec::from_iter(operands.map(|m| (m.action, m.address(&general, &identity), m.size)))
}

#[test]
fn operands_have_their_effect_address_and_size() {
    let one = |bytes: &[u8], expected| assert_eq!(touches(bytes), [expected], "{bytes:x?}");
    one(b"\x8b\x44\x8b\xfc", (Reads, 0x4000 + 4 * 0x2000 - 4, 4)); // mov eax, [rbx+4*rcx-4]
    one(b"\x41\x88\x00", (Writes, 0x9000, 1)); // mov [r8], al
    one(b"\x0f\xb7\x07", (Reads, 0x8000, 2)); // movzx eax, word [rdi]
    one(b"\x48\xff\x05\x10\0\0\0", (Updates, PC + 7 + 0x10, 8)); // inc qword [rip+16]
    one(b"\xf0\xff\x07", (UpdatesAtomically, 0x8000, 4)); // lock inc dword [rdi]
    one(b"\x87\x07", (UpdatesAtomically, 0x8000, 4)); // xchg [rdi], eax
    one(b"\xf0\x0f\xb0\x0f", (UpdatesAtomically, 0x8000, 1)); // lock cmpxchg [rdi], cl
    one(b"\xf0\x48\x0f\xc7\x0f", (UpdatesAtomically, 0x8000, 16)); // lock cmpxchg16b [rdi]
    one(b"\x0f\xc1\x07", (Updates, 0x8000, 4)); // xadd [rdi], eax
    one(b"\x83\x3f\x00", (Reads, 0x8000, 4)); // cmp dword [rdi], 0
    one(b"\x0f\x94\x07", (Writes, 0x8000, 1)); // sete [rdi]
    one(b"\xff\x17", (Reads, 0x8000, 8)); // call [rdi]
    one(b"\xff\x37", (Reads, 0x8000, 8)); // push [rdi]
    one(b"\x65\x8b\x04\x25\x08\0\0\0", (Reads, (5 << 30) + 8, 4)); // mov eax, gs:[8]
    one(b"\x48\x0f\xab\x07", (Updates, 0x8000 + 0x1000 / 8, 8)); // bts [rdi], rax
    one(b"\xf3\x48\xab", (Writes, 0x8000, 8)); // rep stosq
    let copy = [(Writes, 0x8000, 1), (Reads, 0x7000, 1)];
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
