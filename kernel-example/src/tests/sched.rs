//! Threads, preemption, locks and wait queues.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use kernel_example::Error;
use kernel_example::arch::{clock, cpu, smp};
use kernel_example::mm::Shared;
use kernel_example::ob::Event;
use kernel_example::sched::{Lock, NoPreemption, WaitQueue, thread};
use kharness::{Result, check, check_eq, check_ge, check_ne, fault};

#[kharness::test]
fn join_gives_the_result() -> Result {
    let words = Vec::from(["moved", "in"]);
    check_eq!(thread::spawn(move || words.concat())?.join(), "movedin");
    Ok(())
}

#[kharness::test]
fn ids_are_never_used_again() -> Result {
    let first = thread::spawn(cpu::task)?;
    let id = first.id();
    check_eq!(first.join(), id);
    check_ne!(thread::spawn(cpu::task)?.join(), id);
    Ok(())
}

#[kharness::test]
fn a_missing_cpu_is_refused() {
    let refused = thread::spawn_on(smp::cpu_count(), || ()).err();
    check_eq!(refused, Some(Error::InvalidArgument));
}

#[kharness::test(requires = "smp")]
fn threads_spread_over_the_cpus() -> Result {
    let (first, second) = (thread::spawn(cpu::index)?, thread::spawn(cpu::index)?);
    check_ne!(first.join(), second.join());
    Ok(())
}

#[kharness::test]
fn a_thread_can_spawn() -> Result {
    let parent = thread::spawn(|| thread::spawn(|| 7).map(|child| child.join()))?;
    check_eq!(parent.join(), Ok(7));
    Ok(())
}

/// A thread on this CPU, and the flag that it sets when it gets its turn.
fn neighbour() -> Result<(thread::JoinHandle<()>, Shared<AtomicBool>)> {
    let ran = Shared::new(AtomicBool::new(false))?;
    let flag = ran.clone();
    let handle = thread::spawn_on(cpu::index(), move || flag.store(true, SeqCst))?;
    Ok((handle, ran))
}

#[kharness::test]
fn yielding_lets_a_neighbour_run() -> Result {
    let (_neighbour, ran) = neighbour()?;
    // The timer can cut the neighbour's turn short, so one may not be enough.
    (0..20).for_each(|_| thread::yield_now());
    check!(ran.load(SeqCst));
    Ok(())
}

#[kharness::test]
fn dropping_a_handle_joins() -> Result {
    let (neighbour, ran) = neighbour()?;
    drop(neighbour);
    check!(ran.load(SeqCst));
    Ok(())
}

#[kharness::test]
fn the_timer_preempts_a_busy_thread() -> Result {
    let (_neighbour, ran) = neighbour()?;
    // Without preemption this never ends, and the test times out.
    while !ran.load(SeqCst) {}
    Ok(())
}

#[kharness::test]
fn preemption_can_be_held_off() -> Result {
    let stay = NoPreemption::new();
    let (_neighbour, ran) = neighbour()?;
    let two_slices_later = clock::micros() + 2000;
    while clock::micros() < two_slices_later {}
    check!(!ran.load(SeqCst));
    drop(stay);
    Ok(())
}

#[kharness::test]
fn sleep_lasts_at_least_as_long_as_asked() {
    let start = clock::micros();
    thread::sleep(1500);
    check_ge!(clock::micros() - start, 1500);
}

#[kharness::test]
fn a_lock_loses_no_update() -> Result {
    let total = Lock::new(0);
    thread::in_parallel::<4>(|_| (0..1000).for_each(|_| *total.lock() += 1))?;
    check_eq!(*total.lock(), 4000);
    Ok(())
}

#[kharness::test]
fn a_wait_queue_loses_no_wake_up() -> Result {
    let (turn, changed) = (AtomicUsize::new(0), WaitQueue::new());
    thread::in_parallel::<2>(|player| {
        for _ in 0..10 {
            changed.wait_until(|| turn.load(SeqCst) % 2 == player);
            turn.fetch_add(1, SeqCst);
            changed.wake_all();
        }
    })?;
    check_eq!(turn.into_inner(), 20);
    Ok(())
}

#[kharness::test]
fn one_wake_up_reaches_every_waiter() -> Result {
    let (open, queue) = (AtomicBool::new(false), WaitQueue::new());
    thread::in_parallel::<4>(|index| {
        if index > 0 {
            return queue.wait_until(|| open.load(SeqCst));
        }
        while queue.waiters() < 3 {
            thread::yield_now();
        }
        open.store(true, SeqCst);
        queue.wake_all();
    })?;
    check_eq!(queue.waiters(), 0);
    Ok(())
}

#[kharness::test]
fn a_detached_thread_cleans_up_after_itself() -> Result {
    let (neighbour, ran) = neighbour()?;
    neighbour.detach();
    while Shared::references(&ran) > 1 {
        thread::yield_now();
    }
    check!(ran.load(SeqCst));
    Ok(())
}

#[kharness::test]
fn the_thread_table_fills_up_and_empties() -> Result {
    let finish = Shared::new(Event::new())?;
    let waiter = |_| {
        let finish = finish.clone();
        thread::spawn_on(0, move || finish.wait()).ok()
    };
    let waiters: Vec<_> = (0..thread::MAX_SPAWNED).map_while(waiter).collect();
    check_eq!(waiters.len(), thread::MAX_SPAWNED);
    check_eq!(thread::spawn(|| ()).err(), Some(Error::LimitReached));
    finish.signal();
    drop(waiters);
    check!(thread::spawn(|| ()).is_ok());
    Ok(())
}

#[kharness::test]
fn sweep_spawning_a_thread() -> Result {
    let captured = Shared::new(21)?;
    fault::sweep(|| {
        let half = captured.clone();
        match thread::spawn(move || *half * 2) {
            Ok(thread) => check_eq!(thread.join(), 42),
            Err(error) => check_eq!(error, Error::NoMemory),
        }
        check_eq!(Shared::references(&captured), 1);
    });
    Ok(())
}
