//! A second CPU for side b.
//!
//! Both sides are stepped on the test's CPU, since handing over between two virtual CPUs can cost
//! a time slice of the host. A thread on another CPU only lends its [`Identity`]: it stands still
//! with interrupts off while side b uses its per-CPU data and its task. The few instructions that
//! depend on the real CPU are sent to it.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use super::cpu::{self, Identity, Idt, Registers};
use crate::Threads;
use crate::base::arch::InterruptsOff;
use crate::search::race::scoped_thread;
use crate::search::rounds;
use crate::test::report::{Bucket, Note, Place};
use crate::test::timed_wait;

/// The second CPU is running as a thread of the kernel.
const IN_KERNEL: u8 = 0;
/// It stands still, and its identity can be borrowed.
const OFFERED: u8 = 1;
const BORROWED: u8 = 2;
/// It is to execute one instruction, and then be [`BORROWED`] again.
const STEPPING: u8 = 3;
const ENDED: u8 = 4;

/// Each `pause` takes an emulator's global lock, which the stepping CPU needs for each trap.
const SPINS_PER_PAUSE: u32 = 1 << 14;

/// When nobody has borrowed for this long, `setup` or `verify` may be waiting for this CPU.
const IDLE_PAUSES: u32 = 4;

/// What the two CPUs share. It is on a cache line of its own, because the second CPU polls it.
#[repr(align(64))]
struct Mailbox {
    state: AtomicU8,
    borrows: AtomicU32,
    /// The second CPU writes it while [`IN_KERNEL`].
    identity: UnsafeCell<Identity>,
    /// The second CPU's while [`STEPPING`].
    step_request: UnsafeCell<Option<(Idt, *mut Registers)>>,
}

// SAFETY: `state` gives each cell to one CPU at a time.
unsafe impl Sync for Mailbox {}

static MAILBOX: Mailbox = Mailbox {
    state: AtomicU8::new(IN_KERNEL),
    borrows: AtomicU32::new(0),
    identity: UnsafeCell::new(Identity { fs: 0, gs: 0 }),
    step_request: UnsafeCell::new(None),
};

fn change_state(from: u8, to: u8) -> bool {
    let state = &MAILBOX.state;
    (state.compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire)).is_ok()
}

/// The thread on the second CPU. Only one search runs at a time, so there is at most one.
pub struct SecondCpu(());

impl SecondCpu {
    /// Runs `search`, with a thread on another CPU if there are `threads` for that. Fails the test
    /// if it cannot start.
    #[track_caller]
    pub fn during(threads: Option<Threads>, search: &mut dyn FnMut(Option<&Self>)) {
        let Some(threads) = threads else {
            return search(None);
        };
        MAILBOX.state.store(IN_KERNEL, Ordering::Release);
        scoped_thread::run_beside(threads, &mut serve, &mut || {
            search(Some(&Self(())));
            MAILBOX.state.store(ENDED, Ordering::Release);
        });
    }

    /// Takes the other CPU's identity, until [`Self::give_back`]. Ends the test if that CPU is busy
    /// for seconds on end.
    #[inline]
    pub fn borrow(&self, place: Place) -> Identity {
        let take = &mut || change_state(OFFERED, BORROWED);
        if !take()
            && !timed_wait::wait(
                2 * timed_wait::DEFAULT_TIMEOUT_MS,
                timed_wait::yield_now,
                take,
            )
        {
            Note::new(Bucket::Failed, place).text(format_args!(
                "the second CPU stayed busy, so side b could not have it: stop other threads first"
            ));
            rounds::abandon_test();
        }
        // SAFETY: the second CPU leaves the cell alone while the state is `BORROWED`.
        unsafe { *MAILBOX.identity.get() }
    }

    #[inline]
    pub fn give_back(&self) {
        let borrows = MAILBOX.borrows.load(Ordering::Relaxed);
        MAILBOX
            .borrows
            .store(borrows.wrapping_add(1), Ordering::Relaxed);
        MAILBOX.state.store(OFFERED, Ordering::Release);
    }
}

/// [`cpu::step`] on the second CPU's CPU.
///
/// # Safety
/// The identity is borrowed, and `idt` comes from [`Idt::for_stepping`].
pub unsafe fn step(idt: Idt, registers: *mut Registers) -> *mut Registers {
    // SAFETY: the cell is ours except while the state is `STEPPING`.
    unsafe {
        *MAILBOX.step_request.get() = Some((idt, registers));
        MAILBOX.state.store(STEPPING, Ordering::Release);
        while spin_while(STEPPING) == STEPPING {}
        (*MAILBOX.step_request.get()).map_or(registers, |(_, registers)| registers)
    }
}

/// Gives the state once it differs from `state`, or after a while.
fn spin_while(state: u8) -> u8 {
    let mut states = (0..SPINS_PER_PAUSE).map(|_| MAILBOX.state.load(Ordering::Acquire));
    states.find(|&now| now != state).unwrap_or_else(|| {
        core::hint::spin_loop();
        state
    })
}

fn serve() {
    while offer() {
        timed_wait::yield_now();
    }
}

/// Stands still for as long as there is demand. Gives `false` once the search has ended.
fn offer() -> bool {
    let _off = InterruptsOff::new();
    // SAFETY: the state is `IN_KERNEL` or `ENDED`, so nobody reads the cell.
    unsafe { *MAILBOX.identity.get() = Identity::current() };
    change_state(IN_KERNEL, OFFERED);
    let (mut state, mut borrows, mut idle) = (OFFERED, 0, 0);
    loop {
        state = spin_while(state);
        let before = core::mem::replace(&mut borrows, MAILBOX.borrows.load(Ordering::Relaxed));
        idle = if state == OFFERED && borrows == before {
            idle + 1
        } else {
            0
        };
        match state {
            ENDED => return false,
            OFFERED if idle >= IDLE_PAUSES && change_state(OFFERED, IN_KERNEL) => return true,
            STEPPING => {
                // SAFETY: the cell is ours in this state, and the other CPU waits.
                unsafe {
                    if let Some((idt, registers)) = &mut *MAILBOX.step_request.get() {
                        let kernels = idt.load();
                        *registers = cpu::step(*registers);
                        kernels.load();
                    }
                }
                state = BORROWED;
                MAILBOX.state.store(BORROWED, Ordering::Release);
            }
            _ => {}
        }
    }
}
