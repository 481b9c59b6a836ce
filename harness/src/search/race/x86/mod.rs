//! The x86_64 source of events: it single-steps the sides, and tells the scheduler what each
//! instruction is about to do.
//!
//! Each side has a stack in the arena. Interrupts stay off throughout, while each side sees an
//! interrupt flag of its own, so turning it off holds up nobody else.

mod cpu;
mod decode;
mod operands;
mod paging;
mod second_cpu;

use core::cell::UnsafeCell;
use core::ops::Range;

pub use decode::Instruction;
pub use second_cpu::SecondCpu;

use self::cpu::{INTERRUPT_FLAG, Identity, Idt, RDI, RSI, Registers, TRAP_FLAG};
use self::decode::{Kind, LONGEST};
use self::operands::SplitUpdate;
use self::paging::Translations;
use super::request::SideFn;
use super::scheduler::{Access, SIDES, Scheduler, Stuck, mix};
use crate::base::arch::InterruptsOff;
use crate::base::arena::{self, Region};

/// The least arena that a search can work in.
pub const LEAST_BYTES: usize = 256 * 1024;

const LARGEST_STACK: usize = 128 * 1024;

/// The bottom of a stack is kept for traps, the harness's own code and crash reports.
const STACK_RESERVE: usize = 12 * 1024;

const WORD: usize = size_of::<usize>();

/// What is to happen next.
enum Next {
    Step(*mut Registers),
    StepOnSecondCpu(*mut Registers),
    Done,
}

/// A side's part of the CPU.
#[derive(Clone, Copy, Default)]
struct Context {
    registers: *mut Registers,
    identity: Identity,
    interrupt_flag: usize,
    /// The update inside which it is preempted.
    split: Option<SplitUpdate>,
}

pub struct Stepper {
    pub scheduler: Scheduler<Instruction>,
    pub translations: Translations,
    /// Whether the sides have one identity between them.
    pub one_cpu: bool,
    idt: Idt,
    /// See [`cpu::stack_selector`].
    ss: usize,
    stacks: [Range<usize>; SIDES],
    contexts: [Context; SIDES],
    /// The side whose identity the CPU has.
    loaded: usize,
    /// The address and size of what the instruction being stepped writes.
    writing: Option<(usize, u8)>,
    /// The access of that instruction, if it is going to fault.
    faulting: Option<Access>,
    /// Whether that instruction depends on which CPU runs it.
    needs_own_cpu: bool,
}

/// Runs the planned schedule of `sides` on `state`. Side b has the identity `borrowed`, if any.
///
/// # Safety
/// Each side takes `state`. `borrowed` comes from [`SecondCpu::borrow`], and has not been given
/// back. Nothing else borrows the stepper, except a crash report while a side runs.
#[inline]
pub unsafe fn run_sides(
    cell: &UnsafeCell<Stepper>,
    sides: &[SideFn; SIDES],
    state: *const (),
    borrowed: Option<Identity>,
) -> Result<(), Stuck> {
    let off = InterruptsOff::new();
    let own = Identity::current();
    // SAFETY: interrupts are off and our table is loaded, as stepping requires. Each borrow of the
    // stepper ends before a side runs.
    unsafe {
        let idt = (*cell.get()).idt;
        let kernels = idt.load();
        (*cell.get()).begin(sides, state, [own, borrowed.unwrap_or(own)]);
        let mut stepped = core::ptr::null_mut();
        let outcome = loop {
            stepped = match (*cell.get()).advance(stepped) {
                Ok(Next::Step(registers)) => cpu::step(registers),
                Ok(Next::StepOnSecondCpu(registers)) => second_cpu::step(idt, registers),
                end => break end.map(drop),
            };
        };
        (*cell.get()).load_identity(0);
        kernels.load();
        if outcome.is_err() {
            // A side may hold a lock that an interrupt handler takes.
            core::mem::forget(off);
        }
        outcome
    }
}

impl Stepper {
    /// `region` has at least [`LEAST_BYTES`]. `lent` is as for [`Scheduler::new`].
    pub fn new(mut region: Region, lent: Region, one_cpu: bool) -> Self {
        let size = region.len();
        let idt = Idt::for_stepping(arena::carve(&mut region, Idt::BYTES));
        let stacks = [(); SIDES].map(|()| {
            let stack = arena::carve::<u128>(&mut region, (size / 8).min(LARGEST_STACK));
            let Range { start, end } = stack.as_mut_ptr_range();
            start as usize..end as usize
        });
        Self {
            translations: Translations::new(arena::carve(&mut region, Translations::BYTES), idt),
            scheduler: Scheduler::new(region, lent),
            one_cpu,
            idt,
            stacks,
            ss: cpu::stack_selector(),
            contexts: Default::default(),
            loaded: 0,
            writing: None,
            faulting: None,
            needs_own_cpu: false,
        }
    }

    /// Puts each side at its beginning. The first of `identities` is this CPU's.
    #[inline]
    fn begin(&mut self, sides: &[SideFn; SIDES], state: *const (), identities: [Identity; SIDES]) {
        for (index, SideFn { entry, closure }) in sides.iter().enumerate() {
            let (top, arguments) = (self.stacks[index].end, [*closure as usize, state as usize]);
            self.contexts[index] = Context {
                // SAFETY: the stack is this side's alone, and is made of aligned `u128`s.
                registers: unsafe { Registers::for_call(top, *entry as usize, arguments, self.ss) },
                identity: identities[index],
                interrupt_flag: INTERRUPT_FLAG,
                split: None,
            };
        }
        self.translations.flush();
        self.scheduler.begin();
    }

    #[inline(always)]
    fn context(&mut self) -> &mut Context {
        &mut self.contexts[self.scheduler.current()]
    }

    #[inline(always)]
    fn load_identity(&mut self, side: usize) {
        if self.loaded != side {
            let loaded = self.contexts[self.loaded % SIDES].identity;
            // SAFETY: this runs only inside `run_sides`, with interrupts off, and no other CPU is
            // using either identity.
            unsafe { loaded.change_to(self.contexts[side].identity) };
            self.loaded = side;
        }
    }

    /// Takes the `stepped` registers, or null at the start, and decides what runs next.
    #[inline(always)]
    fn advance(&mut self, stepped: *mut Registers) -> Result<Next, Stuck> {
        if !stepped.is_null() {
            self.after_step(stepped)?;
        }
        loop {
            if let Some(next) = self.before_step()? {
                return Ok(next);
            }
        }
    }

    /// Looks at the current side's next instruction. Gives `None` if it needs no step, or if the
    /// turn has passed to the other side.
    #[inline(always)]
    fn before_step(&mut self) -> Result<Option<Next>, Stuck> {
        let own = self.scheduler.current();
        self.load_identity(own);
        (self.writing, self.faulting, self.needs_own_cpu) = (None, None, false);
        // SAFETY: the side is stopped, so nothing else uses its registers.
        let registers = unsafe { &mut *self.context().registers };
        let pc = registers.rip;
        // SAFETY: the side is about to execute these bytes, and the decoder reads no others.
        let bytes = || unsafe { &*core::ptr::slice_from_raw_parts(pc as *const u8, LONGEST) };
        let decode = || Instruction::decode(bytes(), pc);
        self.scheduler.reach(pc, decode)?;
        let (_, instruction) = self.scheduler.decoded();
        let (kind, next_pc) = (instruction.kind, pc.wrapping_add(instruction.length.into()));
        let has_operands = instruction.memory[0].is_some() && !instruction.is_spent(registers);
        if has_operands && !self.touch_operands(registers)? {
            return Ok(None);
        }
        let (scheduler, context) = (&mut self.scheduler, &mut self.contexts[own]);
        let (block, size) = (registers.general[RDI], registers.general[RSI]);
        match kind {
            Kind::Plain | Kind::Jump | Kind::PushFlags => {}
            Kind::Call => scheduler.enter_call(pc, registers.rsp - WORD)?,
            Kind::Return if registers.rsp + WORD == self.stacks[own].end => {
                if context.interrupt_flag == 0 {
                    return Err(Stuck::InterruptsOff);
                }
                return Ok(scheduler.finish_side().then_some(Next::Done));
            }
            Kind::Return => {}
            Kind::Input => scheduler.unknown_effect(false),
            Kind::FlushTlb => self.translations.flush(),
            Kind::OwnCpu => self.needs_own_cpu = true,
            Kind::Halt if self.one_cpu => return Err(Stuck::Blocks),
            Kind::Pause | Kind::Halt => scheduler.pause(kind == Kind::Halt)?,
            Kind::DisableInterrupts => context.interrupt_flag = 0,
            Kind::EnableInterrupts => context.interrupt_flag = INTERRUPT_FLAG,
            Kind::PopFlags => {
                // SAFETY: it is the top of the side's stack, which the side is about to read.
                let flags = unsafe { &mut *(registers.rsp as *mut usize) };
                context.interrupt_flag = *flags & INTERRUPT_FLAG;
                *flags = *flags & !INTERRUPT_FLAG | TRAP_FLAG;
            }
            Kind::Hide => {
                // The harness adds rax to the flags that it saves, and so brings the trap back.
                registers.flags &= !TRAP_FLAG;
                registers.general[0] = TRAP_FLAG;
                scheduler.unknown_effect(false);
            }
            Kind::EnterHeap if !scheduler.enter_heap(block, size)? => return Ok(None),
            Kind::EnterHeap => {}
            Kind::LeaveHeap => scheduler.leave_heap(block, size),
            Kind::Refused => return Err(Stuck::Refused),
        }
        if kind.is_emulated() {
            registers.rip = next_pc;
            return Ok(None);
        }
        if !self.needs_own_cpu {
            return Ok(Some(Next::Step(registers)));
        }
        scheduler.uses_own_cpu();
        Ok(Some(match own > 0 && !self.one_cpu {
            true => Next::StepOnSecondCpu(registers),
            false => Next::Step(registers),
        }))
    }

    #[inline(always)]
    fn after_step(&mut self, stepped: *mut Registers) -> Result<(), Stuck> {
        self.context().registers = stepped;
        // SAFETY: the side is stopped, so nothing else uses its registers.
        let registers = unsafe { &mut *stepped };
        let stack = &self.stacks[self.scheduler.current()];
        if !(stack.start.wrapping_add(STACK_RESERVE)..stack.end).contains(&registers.rsp) {
            return Err(match stack.contains(&registers.rsp) {
                true => Stuck::StackOverflow,
                false => Stuck::Blocks,
            });
        }
        if let Some(access) = self.faulting {
            self.after_fault(access)?;
        }
        let (pc, &Instruction { kind, .. }) = self.scheduler.decoded();
        match kind {
            Kind::Jump if self.is_tail_call(pc, registers) => {
                self.scheduler.enter_call(pc, registers.rsp)?
            }
            Kind::Jump if registers.rip <= pc => {
                let state = registers.general.iter().chain([&registers.flags]);
                return (self.scheduler)
                    .end_lap(state.fold(0, |hash, &value| mix(hash, value as u64)));
            }
            Kind::Return | Kind::Hide => self.scheduler.leave_calls(registers.rsp),
            // SAFETY: the side has just pushed this word.
            Kind::PushFlags => unsafe {
                *(registers.rsp as *mut usize) |= self.context().interrupt_flag;
            },
            _ => {}
        }
        if let Some((address, size)) = self.writing {
            let has_faulted = registers.rip.wrapping_sub(pc) > LONGEST;
            // SAFETY: the side has just written these bytes of RAM.
            let byte = |offset| unsafe { ((address + offset) as *const u8).read_volatile() };
            let hash = || (0..size.into()).fold(0, |hash, offset| mix(hash, byte(offset).into()));
            self.scheduler.wrote(address, || (!has_faulted).then(hash));
        }
        Ok(())
    }

    /// Whether the jump at `pc` has left its function, whose line a report should still show.
    #[inline(always)]
    fn is_tail_call(&self, pc: usize, registers: &Registers) -> bool {
        const POP_RBP: u8 = 0x5d;
        let outermost = self.stacks[self.scheduler.current()].end - WORD;
        registers.rsp == self.scheduler.innermost_call().map_or(outermost, |call| call.stack)
            && !pc.is_multiple_of(4096)
            // SAFETY: the byte is on the page of the jump, which is mapped.
            && unsafe { *((pc - 1) as *const u8) } == POP_RBP
            && registers.rip.wrapping_sub(pc) > LONGEST
    }
}
