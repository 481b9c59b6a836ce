//! Preemptive threads, and the locks and queues on which they wait.
//!
//! A thread has one of 64 slots and stays on one CPU, so a set of threads is one atomic word and
//! the scheduler needs no lock. Waking a thread is always harmless: each wait checks its condition
//! again. The timer runs only while a CPU has threads to switch between or to wake.

mod lock;
pub mod thread;
mod wait_queue;

use core::marker::PhantomData;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};

use x86_64::instructions::interrupts;
use x86_64::registers::rflags::{self, RFlags};

use crate::arch::cpu::{self, MAX_CPUS};
use crate::arch::{apic, clock, context, smp};

pub use lock::{Guard, Lock};
pub use wait_queue::WaitQueue;

/// The number of thread slots. The first `MAX_CPUS` belong to the threads on which CPUs start.
pub const MAX_THREADS: usize = 64;

const TIME_SLICE_MICROS: u32 = 1000;
const NAP_MICROS: u32 = 50;
const SPINS_BEFORE_NAP: u32 = 128;

/// The threads that are not blocked, as one bit for each slot.
static RUNNABLE: AtomicU64 = AtomicU64::new(0);

// SAFETY: Zero is a valid value for atomics.
static CONTEXTS: [Context; MAX_THREADS] = unsafe { core::mem::zeroed() };
// SAFETY: Zero is a valid value for atomics, and an empty wait queue.
static PROCESSORS: [Processor; MAX_CPUS] = unsafe { core::mem::zeroed() };

/// What it takes to resume a thread.
struct Context {
    task: AtomicU64,
    stack_pointer: AtomicUsize,
}

#[repr(align(64))]
struct Processor {
    threads: AtomicU64,
    /// The slot of a thread that has just left this CPU for good, or 0.
    exited: AtomicUsize,
    sleepers: WaitQueue,
    tick_requested: AtomicBool,
    spins: AtomicU32,
}

fn processor() -> &'static Processor {
    &PROCESSORS[cpu::index()]
}

fn slot_of(task: u64) -> usize {
    task as usize % MAX_THREADS
}

fn current_bit() -> u64 {
    1 << slot_of(cpu::task())
}

/// Makes the code that runs on this CPU its first thread.
pub(crate) fn init() {
    CONTEXTS[cpu::index()].task.store(cpu::task(), SeqCst);
    processor().threads.fetch_or(current_bit(), SeqCst);
    RUNNABLE.fetch_or(current_bit(), SeqCst);
}

/// Leaves the CPU to other threads for good.
pub(crate) fn idle() -> ! {
    WaitQueue::new().wait_for(|| None)
}

/// While this exists, the thread keeps its CPU. Interrupts still arrive, but their handlers take
/// no locks, and the preemption that they ask for is put off. This is much cheaper in an emulator
/// than turning interrupts off.
pub struct NoPreemption(PhantomData<*const ()>);

impl NoPreemption {
    /// Holds preemption off.
    #[inline]
    #[expect(clippy::new_without_default, reason = "making one has an effect")]
    pub fn new() -> Self {
        cpu::hold_preemption();
        Self(PhantomData)
    }
}

impl Drop for NoPreemption {
    #[inline]
    fn drop(&mut self) {
        cpu::release_preemption();
        if cpu::preemption_due() {
            preempt_late();
        }
    }
}

#[cold]
fn preempt_late() {
    if is_interruptible() {
        preempt();
    }
}

/// False with interrupts off, and while the thread is being single-stepped.
fn is_interruptible() -> bool {
    rflags::read() & (RFlags::INTERRUPT_FLAG | RFlags::TRAP_FLAG) == RFlags::INTERRUPT_FLAG
}

/// Gives the next thread its turn, now or as soon as the running one allows it.
pub(crate) fn preempt() {
    cpu::set_preemption_due(true);
    while cpu::preemption_due() && cpu::preemption_holds() == 0 {
        cpu::hold_preemption();
        reschedule();
        cpu::release_preemption();
    }
}

pub(crate) fn on_tick() {
    processor().tick_requested.store(false, SeqCst);
    RUNNABLE.fetch_or(processor().sleepers.take_waiters(), SeqCst);
}

fn request_tick() {
    if !processor().tick_requested.swap(true, SeqCst) {
        clock::set_alarm(TIME_SLICE_MICROS);
    }
}

fn wake(threads: u64) {
    let _stay = NoPreemption::new();
    RUNNABLE.fetch_or(threads, SeqCst);
    for (index, processor) in PROCESSORS.iter().enumerate().take(smp::cpu_count()) {
        if processor.threads.load(SeqCst) & threads == 0 {
            continue;
        }
        if index == cpu::index() {
            request_tick();
        } else {
            apic::wake(index);
        }
    }
}

/// Runs this CPU's next runnable thread, round robin, and halts while there is none. Returns when
/// it is the caller's turn again, and says whether another thread ran. The caller holds
/// preemption off exactly once; that hold passes to the next thread.
fn reschedule() -> bool {
    assert!(
        cpu::preemption_holds() == 1 && !cpu::in_interrupt(),
        "a thread may not wait while it holds a lock or handles an interrupt"
    );
    let ready = wait_for_runnable();
    if !ready.is_power_of_two() {
        request_tick();
    }
    let current = slot_of(cpu::task());
    let after_current = ready.rotate_right(current as u32 + 1).trailing_zeros() as usize;
    let next = (current + 1 + after_current) % MAX_THREADS;
    if next == current {
        return false;
    }
    let (from, to) = (&CONTEXTS[current], &CONTEXTS[next]);
    cpu::set_task(to.task.load(SeqCst));
    // SAFETY: The next thread belongs to this CPU and is not running, so its context is saved.
    unsafe { context::switch(from.stack_pointer.as_ptr(), to.stack_pointer.load(SeqCst)) };
    thread::after_switch();
    true
}

fn wait_for_runnable() -> u64 {
    loop {
        cpu::set_preemption_due(false);
        let ready = RUNNABLE.load(SeqCst) & processor().threads.load(SeqCst);
        if ready != 0 {
            return ready;
        }
        interrupts::without_interrupts(|| {
            if !cpu::preemption_due() {
                interrupts::enable_and_hlt();
                interrupts::disable();
            }
        });
    }
}

/// One turn of a loop that waits for another CPU. That CPU may be virtual and waiting for the very
/// host core that this one spins on, so a long wait halts now and then.
pub fn relax() {
    core::hint::spin_loop();
    if is_interruptible()
        && processor().spins.fetch_add(1, SeqCst) % SPINS_BEFORE_NAP == SPINS_BEFORE_NAP - 1
    {
        interrupts::disable();
        clock::set_alarm(NAP_MICROS);
        interrupts::enable_and_hlt();
    }
}
