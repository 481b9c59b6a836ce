//! Runs one schedule: steps the sides, records what they touch, and switches between them.
//!
//! Each side has a stack in the arena. Interrupts stay off throughout, while each side sees an
//! interrupt flag of its own, so turning it off holds up nobody else.
//!
//! A side is preempted only at a *shared* instruction: one that has been seen to conflict in any
//! schedule. Instructions, unlike heap addresses, are the same in every schedule.

mod memory;
mod turns;

use core::ops::Range;

use kharness_protocol::event::Action;

use super::cpu::{self, Gates, INTERRUPT_FLAG, Identity, RDI, RSI, Registers, TRAP_FLAG};
use super::decode::{Instruction, Kind, LONGEST};
use super::list::List;
use super::plan::{Plan, Preemption};
use super::trace::{Call, Entry, NO_CALL, Trace};
use super::waiting::{Lap, Moment, Wait, Writes};
use crate::base::arena::{self, Region};
use crate::base::table::Table;
use crate::search::race::explorer::Code;

/// The most instructions in one schedule.
pub const MOST_STEPS: u64 = 500_000;

/// The least arena that a search can work in.
pub const LEAST_BYTES: usize = 256 * 1024;

const LARGEST_STACK: usize = 128 * 1024;

/// The bottom of a stack is kept for traps, the harness's own code and crash reports.
const STACK_RESERVE: usize = 12 * 1024;

/// The pass of something that no pass has found. A replay takes even that as shared.
const NEVER: u32 = u32::MAX - 1;

/// Why a schedule cannot go on. The sides may hold locks, so neither can the kernel.
#[derive(Clone, Copy)]
pub enum Stop {
    Deadlock,
    Endless,
    UseAfterFree { free: Entry, offset: usize },
    Blocks,
    Overflow,
    Refused,
    NoRoom,
}

/// What the caller of [`Engine::advance`] is to do.
pub enum Next {
    Step(*mut Registers),
    StepOnLender(*mut Registers),
    Done,
    Stop(Stop),
}

/// An instruction that a side has executed.
#[derive(Clone, Copy)]
struct Site {
    pc: usize,
    instruction: Instruction,
    /// The pass in which it first conflicted. Later passes preempt here.
    shared_in: u32,
    /// The site that came next last time, which saves most look-ups.
    successor: u32,
    /// For each side, when it last executed this.
    last: [u64; 2],
    /// For each side, how often this has touched memory in the schedule.
    count: [u32; 2],
    lap: Lap,
}

/// What changes about a side during a schedule.
pub struct Side {
    registers: *mut Registers,
    identity: Identity,
    finished: bool,
    interrupt_flag: usize,
    /// How many calls of the allocator it is in.
    heap_depth: u32,
    /// The instruction that it is at, and the innermost call around that.
    site: u32,
    call: u32,
    /// What an update read before it was preempted.
    stale: Option<[u8; 16]>,
    pub wait: Option<Wait>,
    /// How often it has been found waiting.
    waits: u32,
}

/// What lasts for as long as one side runs.
#[derive(Default)]
struct Turn {
    began: u64,
    /// The least `shared_in` of its shared accesses. Before one, a preemption would only undo the
    /// last.
    active_in: Option<u32>,
    /// The pauses since it last reached new code, and the moment of the second.
    pauses: u32,
    pausing_since: Moment,
    /// It waits, and hands over after this many more writes.
    linger: u32,
}

pub struct Engine {
    pub gates: Gates,
    apic_page: u32,
    stacks: [Range<usize>; 2],
    /// The pass in which the other side first touched each stack. Until then it is not traced.
    lent_in: [u32; 2],
    sites: Table<Site>,
    time: u64,
    pass: u32,
    /// Whether this pass has found more to be shared.
    pub learned: bool,
    /// Whether a loop was taken to wait without proof.
    pub presumed_wait: bool,
    /// Whether the sides have one identity between them.
    pub one_cpu: bool,

    pub plan: Plan,
    /// Whether to collect the points after the plan's last preemption.
    pub collects: bool,
    pub points: List<Preemption>,
    pub trace: Trace,
    pub sides: [Side; 2],
    pub current: usize,
    began: u64,
    turn: Turn,
    /// How many of the plan's preemptions have happened.
    taken: usize,
    history: u64,
    /// Whether an instruction that is not shared has been traced.
    traced_private: bool,
    writes: Writes,
    /// Whether written values are read back, which only a loop's verdict needs.
    probing: bool,
    /// What the instruction being stepped writes.
    writing: Option<(usize, u8)>,
    /// How many waits in a row have changed nothing.
    fruitless: u32,
}

impl Side {
    const FINISHED: Self = Self {
        registers: core::ptr::null_mut(),
        identity: Identity { fs: 0, gs: 0 },
        finished: true,
        interrupt_flag: INTERRUPT_FLAG,
        heap_depth: 0,
        site: 0,
        call: NO_CALL,
        stale: None,
        wait: None,
        waits: 0,
    };
}

impl Engine {
    /// `region` has at least [`LEAST_BYTES`].
    pub fn new(mut region: Region, one_cpu: bool) -> Self {
        let size = region.len();
        let mut stack = || {
            let stack = arena::carve::<u128>(&mut region, (size / 8).min(LARGEST_STACK));
            let Range { start, end } = stack.as_mut_ptr_range();
            start as usize..end as usize
        };
        Self {
            stacks: [stack(), stack()],
            gates: Gates::for_stepping(arena::carve(&mut region, Gates::BYTES)),
            sites: Table::new(arena::carve(&mut region, size / 4)),
            points: List::new(arena::carve(&mut region, size / 16)),
            trace: Trace::new(region),
            apic_page: cpu::apic_page(),
            lent_in: [NEVER; 2],
            time: 1,
            pass: 0,
            learned: false,
            presumed_wait: false,
            one_cpu,
            plan: Plan::default(),
            collects: false,
            sides: [Side::FINISHED; 2],
            current: 0,
            began: 0,
            turn: Turn::default(),
            taken: 0,
            history: 0,
            traced_private: false,
            writes: Writes::default(),
            probing: false,
            writing: None,
            fruitless: 0,
        }
    }

    /// Puts what has been learned in force. Within a pass the shared instructions stay the same.
    pub fn begin_pass(&mut self) {
        self.pass += 1;
        self.learned = false;
    }

    /// Whether the pass before this one, if it was as deep, had the plan too and traced as much.
    pub fn last_pass_had_plan(&self) -> bool {
        let last = self.pass - 1;
        let is_old = |preemption: &Preemption| preemption.learned_in < last;
        !self.lent_in.contains(&last) && self.plan.preemptions.iter().all(is_old)
    }

    /// Takes every instruction as shared, so that any plan can be followed.
    pub fn share_everything(&mut self) {
        self.pass = u32::MAX;
    }

    /// Prepares to follow the plan.
    ///
    /// # Safety
    /// Interrupts are off. Side a's identity is this CPU's, and no CPU uses side b's.
    #[inline]
    pub unsafe fn begin(&mut self, code: &[Code; 2], state: *const (), identities: [Identity; 2]) {
        for (index, Code { entry, closure }) in code.iter().enumerate() {
            let (top, arguments) = (self.stacks[index].end, [*closure as usize, state as usize]);
            self.sides[index] = Side {
                // SAFETY: the stack is this side's alone.
                registers: unsafe { Registers::for_call(top, *entry as usize, arguments) },
                identity: identities[index],
                finished: false,
                ..Side::FINISHED
            };
        }
        self.time += 1;
        (self.began, self.taken, self.history, self.fruitless) = (self.time, 0, 0, 0);
        (self.traced_private, self.probing, self.current) = (false, false, 0);
        self.give_turn_to(self.plan.first);
    }

    /// Whether every preemption happened, after the same shared accesses as when it was planned.
    pub fn followed_plan(&self) -> bool {
        self.taken == self.plan.preemptions.len()
    }

    /// Where side `index` stands, innermost call first.
    pub fn backtrace(&self, index: usize) -> impl Iterator<Item = usize> {
        let side = &self.sides[index];
        self.frames(side.site, side.call)
    }

    pub fn frames(&self, site: u32, call: u32) -> impl Iterator<Item = usize> {
        core::iter::once(self.sites[site as usize].pc).chain(self.trace.callers(call))
    }

    /// Takes the `stepped` registers, or null at the start, and decides what runs next.
    #[inline(always)]
    pub fn advance(&mut self, stepped: *mut Registers) -> Next {
        if !stepped.is_null()
            && let Err(stop) = self.after_step(stepped)
        {
            return Next::Stop(stop);
        }
        loop {
            match self.before_step() {
                Ok(Some(next)) => return next,
                Ok(None) => {}
                Err(stop) => return Next::Stop(stop),
            }
        }
    }

    #[inline(always)]
    fn side(&mut self) -> &mut Side {
        &mut self.sides[self.current % 2]
    }

    #[inline(always)]
    fn site(&mut self) -> &mut Site {
        let index = self.side().site;
        &mut self.sites[index as usize]
    }

    /// Moves the current side to the instruction at `pc`.
    #[inline(always)]
    fn arrive_at(&mut self, pc: usize) -> Result<(), Stop> {
        let guess = self.sites.get(self.sides[self.current % 2].site as usize);
        let guess = guess.map_or(0, |site| site.successor);
        self.side().site = match self.sites.get(guess as usize) {
            Some(site) if site.pc == pc => guess,
            _ => self.look_up(pc).ok_or(Stop::NoRoom)?,
        };
        Ok(())
    }

    #[inline(never)]
    fn look_up(&mut self, pc: usize) -> Option<u32> {
        let index = self.sites.find(pc as u64, |_| true).or_else(|| {
            // SAFETY: the side is about to execute these bytes, and the decoder reads no others.
            let bytes = unsafe { &*core::ptr::slice_from_raw_parts(pc as *const u8, LONGEST) };
            let site = Site {
                pc,
                instruction: Instruction::decode(bytes, pc),
                shared_in: NEVER,
                successor: 0,
                last: [0; 2],
                count: [0; 2],
                lap: Lap::default(),
            };
            self.sites.insert(pc as u64, site)
        })? as u32;
        self.site().successor = index;
        Some(index)
    }

    /// Looks at the current side's next instruction. Gives `None` if it needs no step, or if the
    /// turn has passed to the other side.
    #[inline(always)]
    fn before_step(&mut self) -> Result<Option<Next>, Stop> {
        // SAFETY: the side is stopped, so nothing else uses its registers.
        let registers = unsafe { &mut *self.side().registers };
        self.arrive_at(registers.rip)?;
        self.note_progress()?;
        let instruction = &self.site().instruction;
        let (kind, length) = (instruction.kind, instruction.length);
        let mut own_cpu = false;
        if instruction.memory[0].is_some() && !instruction.is_spent(registers) {
            match self.touch_operands(registers)? {
                memory::Touch::Preempted => return Ok(None),
                touch => own_cpu = touch == memory::Touch::OwnCpu,
            }
        }
        match kind {
            Kind::Plain | Kind::Jump | Kind::PushFlags => {}
            Kind::Call => self.enter_call(registers.rip, registers.rsp - size_of::<usize>())?,
            Kind::Return
                if registers.rsp + size_of::<usize>() == self.stacks[self.current % 2].end =>
            {
                return Ok(self.finish_side());
            }
            Kind::Return => {}
            Kind::Input => self.change_unseen(),
            Kind::OwnCpu => own_cpu = true,
            Kind::Halt if self.one_cpu => return Err(Stop::Blocks),
            Kind::Pause | Kind::Halt => {
                registers.rip += usize::from(length);
                return self.pause().map(|()| None);
            }
            Kind::DisableInterrupts | Kind::EnableInterrupts => {
                let enables = kind == Kind::EnableInterrupts;
                self.side().interrupt_flag = if enables { INTERRUPT_FLAG } else { 0 };
                registers.rip += usize::from(length);
                return Ok(None);
            }
            Kind::PopFlags => {
                // SAFETY: it is the top of the side's stack.
                let flags = unsafe { &mut *(registers.rsp as *mut usize) };
                self.side().interrupt_flag = *flags & INTERRUPT_FLAG;
                *flags = *flags & !INTERRUPT_FLAG | TRAP_FLAG;
            }
            Kind::Hide => {
                // The harness adds rax to the flags that it saves, and so brings the trap back.
                registers.flags &= !TRAP_FLAG;
                registers.general[0] = TRAP_FLAG;
                self.change_unseen();
            }
            Kind::EnterHeap | Kind::LeaveHeap => {
                let (block, size) = (registers.general[RDI], registers.general[RSI]);
                if kind == Kind::LeaveHeap {
                    self.leave_heap(block, size);
                } else if !self.enter_heap(block, size)? {
                    return Ok(None);
                }
                registers.rip += usize::from(length);
                return Ok(None);
            }
            Kind::Refused => return Err(Stop::Refused),
        }
        Ok(Some(match own_cpu && self.current == 1 && !self.one_cpu {
            true => Next::StepOnLender(registers),
            false => Next::Step(registers),
        }))
    }

    #[inline(always)]
    fn after_step(&mut self, stepped: *mut Registers) -> Result<(), Stop> {
        self.side().registers = stepped;
        // SAFETY: the side is stopped, so nothing else uses its registers.
        let registers = unsafe { &mut *stepped };
        let stack = &self.stacks[self.current % 2];
        if !(stack.start.wrapping_add(STACK_RESERVE)..stack.end).contains(&registers.rsp) {
            let overflowed = stack.contains(&registers.rsp);
            return Err(if overflowed {
                Stop::Overflow
            } else {
                Stop::Blocks
            });
        }
        let site = self.site();
        let (pc, kind) = (site.pc, site.instruction.kind);
        match kind {
            Kind::Jump if self.is_tail_call(pc, registers) => self.enter_call(pc, registers.rsp)?,
            Kind::Jump if registers.rip <= pc => return self.end_lap(registers),
            Kind::Return | Kind::Hide => self.leave_calls(registers.rsp),
            // SAFETY: the side has just pushed this word.
            Kind::PushFlags => unsafe {
                *(registers.rsp as *mut usize) |= self.side().interrupt_flag;
            },
            _ => {}
        }
        if let Some((address, size)) = self.writing.take() {
            self.wrote(address, size, registers.rip.wrapping_sub(pc) <= LONGEST);
        }
        Ok(())
    }

    #[inline]
    fn enter_call(&mut self, pc: usize, stack: usize) -> Result<(), Stop> {
        let caller = self.side().call;
        let call = Call { pc, stack, caller };
        let index = self.trace.calls.len() as u32;
        self.trace
            .calls
            .push(call)
            .ok_or_else(|| self.overrun(Stop::NoRoom))?;
        self.side().call = index;
        Ok(())
    }

    /// Whether the jump at `pc` has left its function, whose line a report should still show.
    #[inline(always)]
    fn is_tail_call(&self, pc: usize, registers: &Registers) -> bool {
        const POP_RBP: u8 = 0x5d;
        let own = self.current % 2;
        let call = self.trace.calls.get(self.sides[own].call as usize);
        let frame_is_gone = registers.rsp
            == call.map_or(self.stacks[own].end - size_of::<usize>(), |call| call.stack);
        // SAFETY: it is code, and on the page of the jump.
        frame_is_gone
            && !pc.is_multiple_of(4096)
            && unsafe { *((pc - 1) as *const u8) } == POP_RBP
            && registers.rip.wrapping_sub(pc) > LONGEST
    }

    /// Goes by the stack pointer, because unwatched code calls and returns too.
    #[inline]
    fn leave_calls(&mut self, rsp: usize) {
        let side = &mut self.sides[self.current % 2];
        while let Some(call) = self.trace.calls.get(side.call as usize)
            && call.stack < rsp
        {
            side.call = call.caller;
        }
    }

    /// What the current side does at its instruction.
    #[inline(always)]
    fn entry(&self, action: Action, address: usize, size: u32) -> Entry {
        let side = &self.sides[self.current % 2];
        Entry {
            address,
            size,
            site: side.site,
            call: side.call,
            side: self.current as u8,
            action,
            again: side.wait.is_some(),
        }
    }
}
