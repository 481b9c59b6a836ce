//! A thread's life: spawning, yielding, sleeping, ending and being joined.

use alloc::boxed::Box;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::{CONTEXTS, Lock, MAX_THREADS, NoPreemption, PROCESSORS, RUNNABLE, WaitQueue};
use super::{current_bit, processor, slot_of};
use crate::arch::cpu::{self, MAX_CPUS};
use crate::arch::{clock, context, smp};
use crate::mm::{Shared, fallible::try_box, stack::Stack};
use crate::{Error, Result, log};

/// How many spawned threads can exist at once.
pub const MAX_SPAWNED: usize = MAX_THREADS - MAX_CPUS;

static TABLE: Lock<Table> = Lock::new(Table {
    taken: 0,
    running: 0,
    detached: 0,
    unawaited: 0,
    spawned: 0,
    starts: [None; MAX_THREADS],
});
static ENDINGS: WaitQueue = WaitQueue::new();

/// A thread's first function, and its argument.
type Start = (fn(usize), usize);

/// The sets have one bit for each slot.
struct Table {
    taken: u64,
    running: u64,
    /// Nobody will join these, so their slots are free as soon as they end.
    detached: u64,
    /// Detached since the last `wait_for_detached`.
    unawaited: u64,
    spawned: u64,
    starts: [Option<Start>; MAX_THREADS],
}

impl Table {
    fn free(&mut self, bit: u64) {
        self.taken &= !bit;
        self.detached &= !bit;
        self.unawaited &= !bit;
    }
}

/// A running thread. Dropping this waits for the thread to end, unless it is detached.
#[must_use = "dropping the handle waits for the thread"]
pub struct JoinHandle<T> {
    task: Task,
    result: Shared<Lock<Option<T>>>,
}

struct Task(u64);

impl Drop for Task {
    fn drop(&mut self) {
        join_raw(self.0);
    }
}

impl<T> JoinHandle<T> {
    /// The thread's id, as [`cpu::task`] gives it there.
    pub fn id(&self) -> u64 {
        self.task.0
    }

    /// Waits for the thread to end, and returns what it returned.
    pub fn join(self) -> T {
        drop(self.task);
        let result = self.result.lock().take();
        result.expect("a thread stores its result before it ends")
    }

    /// Lets the thread run on by itself.
    pub fn detach(self) {
        let bit = 1 << slot_of(ManuallyDrop::new(self.task).0);
        let mut table = TABLE.lock();
        table.detached |= bit;
        table.unawaited |= bit;
        if table.running & bit == 0 {
            table.free(bit);
        }
    }
}

/// Runs `body` in a new thread. The CPUs take turns to get one.
pub fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    static TURN: AtomicUsize = AtomicUsize::new(1);
    spawn_on(TURN.fetch_add(1, SeqCst) % smp::cpu_count(), body)
}

/// Runs `body` in a new thread on the CPU `cpu`.
pub fn spawn_on<T: Send + 'static>(
    cpu: usize,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let result = Shared::new(Lock::new(None))?;
    let shared = result.clone();
    let task = spawn_boxed(cpu, move || {
        let value = body();
        *shared.lock() = Some(value);
    })?;
    Ok(JoinHandle { task, result })
}

/// Runs `body(0)` to `body(N - 1)` in threads spread over the CPUs, and waits for them all.
/// Unlike with [`spawn`], `body` may borrow from the caller.
pub fn in_parallel<const N: usize>(body: impl Fn(usize) + Sync) -> Result {
    let body = &body;
    // Dropping the tasks joins them, so none outlives `body`.
    let mut tasks = [const { None }; N];
    for (index, task) in tasks.iter_mut().enumerate() {
        *task = Some(spawn_boxed(index % smp::cpu_count(), move || body(index))?);
    }
    Ok(())
}

/// What `body` borrows must outlive the thread.
fn spawn_boxed<F: FnOnce() + Send>(cpu: usize, body: F) -> Result<Task> {
    // SAFETY: This is called once, with the box below: by the thread, or here if there is none.
    let unbox = |address: usize| unsafe { Box::from_raw(address as *mut F) };
    let address = Box::into_raw(try_box(body)?) as usize;
    // SAFETY: As above.
    let entry = |address: usize| unsafe { Box::from_raw(address as *mut F)() };
    spawn_raw(entry, address, cpu)
        .map(Task)
        .inspect_err(|_| drop(unbox(address)))
}

/// Runs `entry(argument)` in a new thread on the CPU `cpu`, without using the heap. Returns the
/// thread's id, which must be given to [`join_raw`] once.
pub fn spawn_raw(entry: fn(usize), argument: usize, cpu: usize) -> Result<u64> {
    if cpu >= smp::cpu_count() {
        return Err(Error::InvalidArgument);
    }
    let mut table = TABLE.lock();
    let slot = MAX_CPUS + (table.taken >> MAX_CPUS).trailing_ones() as usize;
    if slot == MAX_THREADS {
        log::trace!(warn, "no slot for a thread on CPU {=usize}", cpu);
        return Err(Error::LimitReached);
    }
    let stack = Stack::for_thread(slot);
    stack.map()?;
    let bit = 1 << slot;
    table.taken |= bit;
    table.running |= bit;
    table.starts[slot] = Some((entry, argument));
    table.spawned += 1;
    let task = table.spawned * MAX_THREADS as u64 + slot as u64;
    drop(table);

    kharness::ledger::THREADS.acquire(task, 1);
    CONTEXTS[slot].task.store(task, SeqCst);
    // SAFETY: The stack is mapped, and the slot's last thread has left it.
    let stack_pointer = unsafe { context::prepare(stack.top(), run) };
    CONTEXTS[slot].stack_pointer.store(stack_pointer, SeqCst);
    PROCESSORS[cpu].threads.fetch_or(bit, SeqCst);
    super::wake(bit);
    Ok(task)
}

/// Waits for a thread from [`spawn_raw`] to end.
pub fn join_raw(task: u64) {
    let bit = 1 << slot_of(task);
    ENDINGS.wait_until(|| TABLE.lock().running & bit == 0);
    TABLE.lock().free(bit);
}

extern "C" fn run() -> ! {
    after_switch();
    cpu::release_preemption();
    let start = TABLE.lock().starts[slot_of(cpu::task())].take();
    let (entry, argument) = start.expect("a new thread has a function to run");
    entry(argument);
    kharness::ledger::THREADS.release(cpu::task());

    // This stack is in use until the switch, so the next thread announces the end. Waking the
    // CPU's first thread makes sure that there is one.
    let _stay = NoPreemption::new();
    processor().threads.fetch_and(!current_bit(), SeqCst);
    processor().exited.store(slot_of(cpu::task()), SeqCst);
    RUNNABLE.fetch_or(1 << cpu::index(), SeqCst);
    super::reschedule();
    unreachable!("a thread ran after its end")
}

/// Announces the end of the thread that ran before the caller, if it has ended.
pub(super) fn after_switch() {
    let slot = processor().exited.swap(0, SeqCst);
    if slot != 0 {
        let bit = 1 << slot;
        let mut table = TABLE.lock();
        table.running &= !bit;
        if table.detached & bit != 0 {
            table.free(bit);
        }
        drop(table);
        ENDINGS.wake_all();
    }
}

/// Lets the other threads of this CPU run.
pub fn yield_now() {
    let stay = NoPreemption::new();
    let switched = super::reschedule();
    drop(stay);
    if !switched {
        super::relax();
    }
}

/// Blocks for at least `micros` microseconds.
pub fn sleep(micros: u64) {
    sleep_until(clock::micros().saturating_add(micros), || false);
}

fn sleep_until(deadline: u64, cut_short: impl Fn() -> bool) {
    processor().sleepers.wait_until(|| {
        let done = cut_short() || clock::micros() >= deadline;
        if !done {
            super::request_tick();
        }
        done
    });
}

/// Gives newly detached threads a moment to end, so that one on its way out is not called a leak.
pub fn wait_for_detached() {
    const GRACE_MICROS: u64 = 250_000;
    let all_ended = || TABLE.lock().unawaited == 0;
    if !all_ended() {
        sleep_until(clock::micros() + GRACE_MICROS, all_ended);
        TABLE.lock().unawaited = 0;
    }
}
