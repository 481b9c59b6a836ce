//! The portable scheduler: it decides which side runs, and learns where a preemption can matter.
//!
//! A *source* runs the sides' code, and tells the [`Scheduler`] of each event before it happens:
//! the side reaches an instruction, accesses memory, calls, spins or ends. After each event the
//! source goes on with [`Scheduler::current`]. Nothing here knows a processor or the kernel.
//!
//! - A *side* is one of the racing closures, and a *turn* lasts while one side runs.
//! - A *schedule* is one run of all sides. Its *plan* says where they are preempted.
//! - An instruction is *shared* once it has been seen to conflict in any schedule, and a side is
//!   preempted only there. Instructions, unlike heap addresses, are the same in every schedule.
//! - A *pass* runs every schedule with a given number of preemptions. What it learns is used from
//!   the next pass on.
//! - *Time* is counted in instructions, from the start of the search.

mod accesses;
mod first_use;
mod list;
mod log;
mod passes;
mod plan;
mod spin;
#[cfg(test)]
mod tests;
mod turns;

pub use accesses::{Access, Permit};
pub use first_use::Progress;
use kharness_protocol::event::Action;
pub use list::List;
pub use log::{DEVICES, Entry};
pub use passes::{Cut, Passes, Source};
pub use plan::{MOST_PREEMPTIONS, Schedule};
pub use spin::{RECORDED_LAPS, mix};

use self::first_use::PlaceSet;
use self::log::{Call, Log, NO_CALL};
use self::plan::{Candidate, Plan, place_of};
use self::spin::{Lap, Moment, Wait, Writes};
use crate::base::arena::{self, Region};
use crate::base::table::Table;

pub const SIDES: usize = 2;
pub const SIDE_NAMES: [char; SIDES] = ['a', 'b'];

/// The most instructions in one schedule.
pub const MOST_STEPS: u64 = 500_000;

/// The pass of something that no pass has found. A replay takes even that as shared.
const NEVER: u32 = u32::MAX - 1;

/// Why a schedule cannot go on. The sides may hold locks, so neither can the kernel.
#[derive(Clone, Copy, Debug)]
pub enum Stuck {
    Deadlock,
    Endless,
    UseAfterFree {
        free: Entry,
        offset: usize,
    },
    Blocks,
    StackOverflow,
    /// A side has ended with interrupts off.
    InterruptsOff,
    Refused,
    NoRoom,
}

/// Accesses that are many and rarely conflict. A source leaves them out until one is seen to.
#[derive(Clone, Copy)]
pub enum Detail {
    /// This side's accesses to its own stack.
    Stack(usize),
    /// The page table entries behind each access, and not only behind the first to its page.
    PageWalks,
}

/// What is known of an instruction that a side has executed. `T` is the source's own part.
#[derive(Clone, Copy, Default)]
struct Instruction<T> {
    pc: usize,
    decoded: T,
    /// The pass in which it first conflicted. Later passes preempt here.
    shared_in: u32,
    /// The index of the instruction that came next last time, which saves most look-ups.
    successor: u32,
    /// For each side, when it last executed this.
    last: [u64; SIDES],
    /// For each side, how often this has accessed memory in the schedule.
    count: [u32; SIDES],
    /// The address that it last accessed.
    address: usize,
    /// Whether it was first seen inside the allocator.
    in_heap: bool,
    /// Whether a second run of its first schedule left it out.
    vanished: bool,
    /// Whether it has written what another side could see, and whether it has used its own CPU's
    /// devices, such as the timer.
    writes: bool,
    is_cpu_local: bool,
    /// In how many runs of a side it has been executed.
    runs: u8,
    lap: Lap,
}

/// What changes about a side during a schedule.
#[derive(Clone, Copy, Default)]
struct Side {
    finished: bool,
    /// How many calls of the allocator it is in.
    heap_depth: u32,
    /// The indices of the instruction that it is at, and of the innermost call around that.
    instruction: u32,
    call: u32,
    /// Whether it is preempted between the read and the write of an update.
    is_split: bool,
    wait: Option<Wait>,
    /// How often it has been found waiting.
    waits: u32,
}

/// What lasts for one turn.
#[derive(Default)]
struct Turn {
    began: u64,
    /// The least `shared_in` of its shared accesses. Before the first of those, a preemption would
    /// only undo the last one.
    active_in: Option<u32>,
    /// The pauses since it last reached new code, and the moment of the second.
    pauses: u32,
    pausing_since: Moment,
    /// In a long spin: a hash of its backtrace, and the time until which it is followed.
    spin: (u64, u64),
    /// Whether it has read a device since its last lap ended.
    polled: bool,
    /// It waits, and hands over after this many more writes.
    writes_left: u32,
}

/// What lasts for one schedule.
#[derive(Default)]
struct Run {
    began: u64,
    /// The time at which it has too many instructions.
    deadline: u64,
    /// How many of the plan's preemptions have happened.
    taken: usize,
    /// A hash of its shared accesses so far.
    history: u64,
    /// Whether an access of an instruction that is not shared has been recorded.
    has_private_access: bool,
    /// Whether written values are wanted. Only a loop whose registers repeat needs them.
    wants_values: bool,
    /// How many waits in a row have changed nothing.
    idle_waits: u32,
}

pub struct Scheduler<T: 'static> {
    instructions: Table<Instruction<T>>,
    time: u64,
    pass: u32,
    /// Whether this pass has found more to be shared.
    learned: bool,
    /// For each [`Detail`], the pass that found it to be needed.
    needed_in: [u32; SIDES + 1],
    /// The instructions that are shared from the start.
    known_shared: PlaceSet,
    /// The long spins that were followed and did not end, by the hash of their backtrace.
    endless_spins: heapless::Vec<u64, 16>,
    /// The fewest pauses for which one of those was followed.
    pub spins_followed: Option<u32>,
    /// Whether laps of a spin have gone unrecorded.
    pub skipped_laps: bool,

    plan: Plan,
    /// Whether to collect candidates after the plan's last preemption.
    collects: bool,
    candidates: List<Candidate>,
    pub log: Log,
    sides: [Side; SIDES],
    current: usize,
    run: Run,
    turn: Turn,
    writes: Writes,
}

impl<T: Copy + Default> Scheduler<T> {
    /// `lent` is more room, of any size, for the instructions. Unoptimised code has thousands.
    pub fn new(mut region: Region, mut lent: Region) -> Self {
        let size = region.len();
        if lent.len() < size / 3 {
            lent = arena::carve(&mut region, size / 3);
        }
        Self {
            instructions: Table::new(lent),
            candidates: List::new(arena::carve(&mut region, size / 12)),
            log: Log::new(region),
            time: 1,
            pass: 0,
            learned: false,
            needed_in: [NEVER; _],
            known_shared: PlaceSet::default(),
            endless_spins: heapless::Vec::new(),
            spins_followed: None,
            skipped_laps: false,
            plan: Plan::default(),
            collects: false,
            sides: Default::default(),
            current: 0,
            run: Run::default(),
            turn: Turn::default(),
            writes: Writes::default(),
        }
    }

    /// Starts the planned schedule, with every side at its beginning.
    #[inline]
    pub fn begin(&mut self) {
        self.sides = [Side {
            call: NO_CALL,
            ..Side::default()
        }; _];
        self.time += 1;
        self.run = Run {
            began: self.time,
            deadline: self.time + MOST_STEPS,
            ..Run::default()
        };
        self.give_turn_to(self.plan.schedule.first.into());
    }

    /// The side whose turn it is.
    #[inline(always)]
    pub fn current(&self) -> usize {
        self.current % SIDES
    }

    pub fn schedule(&self) -> &Schedule {
        &self.plan.schedule
    }

    pub fn is_waiting(&self, side: usize) -> bool {
        self.sides[side].wait.is_some()
    }

    /// An instruction that runs only on first use. Code that keeps coming back depends on something
    /// else, such as where a block lies. A few statics may share theirs. Code that only sets its
    /// CPU's timer is no first use either: it comes back once that CPU has taken the interrupt.
    pub fn first_use(&self) -> Option<usize> {
        const MOST_RUNS: u8 = 6;
        let is_first_use = |i: &&Instruction<T>| i.vanished && !i.in_heap && i.runs <= MOST_RUNS;
        let code = || self.instructions().filter(is_first_use);
        let only_sets_timer = code().any(|i| i.is_cpu_local) && !code().any(|i| i.writes);
        code().next().filter(|_| !only_sets_timer).map(|i| i.pc)
    }

    /// Event: the current side's instruction uses a device or register of its own CPU.
    #[cold]
    pub fn uses_own_cpu(&mut self) {
        self.instruction().is_cpu_local = true;
    }

    /// Where `side` stands, innermost call first.
    pub fn backtrace(&self, side: usize) -> impl Iterator<Item = usize> {
        self.frames(self.sides[side].instruction, self.sides[side].call)
    }

    /// The backtrace of an [`Entry`] with these indices.
    pub fn frames(&self, instruction: u32, call: u32) -> impl Iterator<Item = usize> {
        core::iter::once(self.instructions[instruction as usize].pc).chain(self.log.callers(call))
    }

    /// Event: the current side is about to execute the instruction at `pc`. `decode` runs the first
    /// time only.
    #[inline(always)]
    pub fn reach(&mut self, pc: usize, decode: impl FnOnce() -> T) -> Result<(), Stuck> {
        let last = self
            .instructions
            .get(self.sides[self.current()].instruction as usize);
        let guess = last.map_or(0, |instruction| instruction.successor);
        self.side().instruction = match self.instructions.get(guess as usize) {
            Some(instruction) if instruction.pc == pc => guess,
            // After a preemption the side is still at its last instruction.
            _ if last.is_some_and(|last| last.pc == pc) => self.side().instruction,
            _ => self.look_up(pc, decode).ok_or(Stuck::NoRoom)?,
        };
        self.count_step()
    }

    /// The address of the current side's instruction, and what `decode` gave for it.
    #[inline(always)]
    pub fn decoded(&mut self) -> (usize, &T) {
        let instruction = self.instruction();
        (instruction.pc, &instruction.decoded)
    }

    /// Event: the current side calls at `pc`, and leaves its return address at `stack`.
    #[inline]
    pub fn enter_call(&mut self, pc: usize, stack: usize) -> Result<(), Stuck> {
        let (caller, index) = (self.side().call, self.log.calls.len() as u32);
        let pushed = self.log.calls.push(Call { pc, stack, caller });
        self.side().call = index;
        pushed.ok_or_else(|| self.overrun(Stuck::NoRoom))
    }

    /// Event: the current side has returned, and its stack pointer is `stack`. This counts, not the
    /// number of returns, because code that is not watched calls and returns too.
    #[inline]
    pub fn leave_calls(&mut self, stack: usize) {
        while let Some(call) = self.innermost_call().filter(|call| call.stack < stack) {
            self.side().call = call.caller;
        }
    }

    #[inline(always)]
    pub fn innermost_call(&self) -> Option<Call> {
        let index = self.sides[self.current()].call;
        self.log.calls.get(index as usize).copied()
    }

    #[inline(always)]
    fn side(&mut self) -> &mut Side {
        &mut self.sides[self.current()]
    }

    /// The side that runs when the current one does not.
    #[inline(always)]
    pub fn other(&self) -> usize {
        (self.current + 1) % SIDES
    }

    #[inline(always)]
    fn instruction(&mut self) -> &mut Instruction<T> {
        let index = self.side().instruction;
        &mut self.instructions[index as usize]
    }

    #[inline(never)]
    fn look_up(&mut self, pc: usize, decode: impl FnOnce() -> T) -> Option<u32> {
        let index = self.instructions.find(pc as u64, |_| true).or_else(|| {
            let is_shared = self.known_shared.contains(place_of(pc));
            let instruction = Instruction {
                pc,
                decoded: decode(),
                shared_in: if is_shared { 0 } else { NEVER },
                in_heap: self.is_in_heap(),
                ..Instruction::default()
            };
            self.instructions.insert(pc as u64, instruction)
        })? as u32;
        self.instruction().successor = index;
        Some(index)
    }

    fn instructions(&self) -> impl Iterator<Item = &Instruction<T>> {
        (0..self.instructions.len()).map(|index| &self.instructions[index])
    }

    pub fn shared_places(&self) -> impl Iterator<Item = u32> {
        let all = self.instructions();
        all.filter(|i| i.shared_in != NEVER).map(|i| place_of(i.pc))
    }

    /// The log's entry for what the current side does at its instruction.
    #[inline(always)]
    fn entry(&self, access: Access) -> Entry {
        let side = &self.sides[self.current()];
        Entry {
            address: access.address,
            location: access.location,
            size: access.size,
            action: access.action,
            instruction: side.instruction,
            call: side.call,
            side: self.current as u8,
            again: side.wait.is_some(),
            is_walk: false,
        }
    }

    /// Logs something that is no access.
    fn mark(&mut self, action: Action) -> Result<(), Stuck> {
        let mut entry = self.entry(Access::new(action, 0, 0));
        entry.again = false;
        self.log.add(entry).ok_or(Stuck::NoRoom)
    }
}
