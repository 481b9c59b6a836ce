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

use super::cpu::{Gates, INTERRUPT_FLAG, Identity, RDI, RSI, Registers, TRAP_FLAG};
use super::decode::{Instruction, Kind, LONGEST};
use super::first_use::PlaceSet;
use super::list::List;
use super::paging::Translations;
use super::plan::{Plan, Preemption, place_of};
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
    /// The address that it last touched.
    address: usize,
    /// Whether it was first seen inside the allocator.
    in_heap: bool,
    /// Whether a second run of its first schedule left it out.
    vanished: bool,
    /// In how many runs of a side it has been executed.
    runs: u8,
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
    /// The update inside which it is preempted.
    split: Option<memory::SplitUpdate>,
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
    /// In a long spin: a hash of its backtrace, and the time until which it is followed.
    spin: (u64, u64),
    /// Whether it has read a device since its last lap ended.
    polled: bool,
    /// It waits, and hands over after this many more writes.
    linger: u32,
}

pub struct Engine {
    pub gates: Gates,
    pub translations: Translations,
    /// The pass in which a side first changed a mapping that the other uses. Until then only the
    /// first access to a page records its page table entries.
    remapped_in: u32,
    stacks: [Range<usize>; 2],
    /// The pass in which the other side first touched each stack. Until then it is not traced.
    lent_in: [u32; 2],
    sites: Table<Site>,
    time: u64,
    pass: u32,
    /// Whether this pass has found more to be shared.
    pub learned: bool,
    /// The instructions that are shared from the start.
    pub known_shared: PlaceSet,
    /// The long spins that were followed and did not end, by the hash of their backtrace.
    pub endless_spins: heapless::Vec<u64, 16>,
    /// The fewest pauses for which one of those was followed.
    pub spins_followed: u32,
    /// Whether laps of a long spin have gone unrecorded.
    pub skipped_laps: bool,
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
    /// The time at which the schedule has too many instructions.
    deadline: u64,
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
    /// The access of the instruction being stepped, if it is going to fault.
    faulting: Option<memory::Access>,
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
        split: None,
        wait: None,
        waits: 0,
    };
}

impl Engine {
    /// `region` has at least [`LEAST_BYTES`].
    pub fn new(mut region: Region, one_cpu: bool) -> Self {
        let size = region.len();
        let gates = Gates::for_stepping(arena::carve(&mut region, Gates::BYTES));
        let mut stack = || {
            let stack = arena::carve::<u128>(&mut region, (size / 8).min(LARGEST_STACK));
            let Range { start, end } = stack.as_mut_ptr_range();
            start as usize..end as usize
        };
        Self {
            stacks: [stack(), stack()],
            gates,
            translations: Translations::new(arena::carve(&mut region, Translations::BYTES), gates),
            sites: Table::new(arena::carve(&mut region, size / 4)),
            points: List::new(arena::carve(&mut region, size / 16)),
            trace: Trace::new(region),
            remapped_in: NEVER,
            lent_in: [NEVER; 2],
            time: 1,
            pass: 0,
            learned: false,
            known_shared: PlaceSet::default(),
            endless_spins: heapless::Vec::new(),
            spins_followed: u32::MAX,
            skipped_laps: false,
            deadline: 0,
            faulting: None,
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
        let origins = &self.plan.origins[..self.plan.schedule.points.len()];
        !self.lent_in.contains(&last)
            && self.remapped_in != last
            && origins.iter().all(|origin| origin.learned_in < last)
    }

    /// Takes every instruction as shared, so that any plan can be followed.
    pub fn share_everything(&mut self) {
        self.pass = u32::MAX;
    }

    /// Whether each side's stack, and then each page walk, is traced.
    pub fn traced_extras(&self) -> [bool; 3] {
        [self.lent_in[0], self.lent_in[1], self.remapped_in].map(|pass| pass != NEVER)
    }

    /// Starts with what [`Self::traced_extras`] gave on an earlier boot.
    pub fn trace_extras(&mut self, extras: [bool; 3]) {
        [self.lent_in[0], self.lent_in[1], self.remapped_in] =
            extras.map(|traced| if traced { 0 } else { NEVER });
    }

    /// The places of the shared instructions.
    pub fn shared_places(&self) -> impl Iterator<Item = u32> {
        let sites = (0..self.sites.len()).map(|index| &self.sites[index]);
        sites
            .filter(|site| site.shared_in != NEVER)
            .map(|site| place_of(site.pc))
    }

    /// How many instructions the sides have been seen to execute.
    pub fn site_count(&self) -> usize {
        self.sites.len()
    }

    /// Notes which of `sites` the last schedule did not execute.
    pub fn note_vanished(&mut self, sites: Range<usize>) {
        for index in sites {
            let site = &mut self.sites[index];
            site.vanished = site.last.iter().all(|&time| time < self.began);
        }
    }

    /// An instruction that runs only on first use. Code that keeps coming back depends on something
    /// else, such as where a block lies. A few statics may share theirs.
    pub fn first_use(&self) -> Option<usize> {
        const MOST_RUNS: u8 = 6;
        let mut sites = (0..self.sites.len()).map(|index| &self.sites[index]);
        let site = sites.find(|site| site.vanished && !site.in_heap && site.runs <= MOST_RUNS)?;
        Some(site.pc)
    }

    /// Makes the plan preempt at the last of the collected points. Gives `false` if none is left.
    pub fn take_next_point(&mut self) -> bool {
        let Some(&next) = self.points.last() else {
            return false;
        };
        self.points.truncate(self.points.len() - 1);
        self.plan.origins[usize::from(next.level)] = next.origin;
        self.plan.schedule.points.truncate(next.level.into());
        self.plan.schedule.points.push(next.point).is_ok()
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
        self.deadline = self.time + MOST_STEPS;
        self.translations.flush();
        self.give_turn_to(self.plan.schedule.first.into());
    }

    /// Whether every preemption happened, after the same shared accesses as when it was planned.
    pub fn followed_plan(&self) -> bool {
        self.taken == self.plan.schedule.points.len()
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
                shared_in: match self.known_shared.contains(place_of(pc)) {
                    true => 0,
                    false => NEVER,
                },
                address: 0,
                vanished: false,
                runs: 0,
                in_heap: self.side().heap_depth > 0,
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
            Kind::FlushTlb => self.translations.flush(),
            Kind::OwnCpu => own_cpu = true,
            Kind::Halt if self.one_cpu => return Err(Stop::Blocks),
            Kind::Pause | Kind::Halt => {
                registers.rip += usize::from(length);
                return self.pause(kind == Kind::Halt).map(|()| None);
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
        if let Some(access) = self.faulting.take() {
            self.after_fault(access)?;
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
            location: address,
            is_walk: false,
            size,
            site: side.site,
            call: side.call,
            side: self.current as u8,
            action,
            again: side.wait.is_some(),
        }
    }
}
