//! A second CPU for side b.
//!
//! Both sides are stepped on the test's CPU, since handing over between two virtual CPUs can cost
//! a time slice of the host. A thread on another CPU only lends its [`Identity`]: it stands still
//! with interrupts off while side b uses its per-CPU data and its task. The few instructions that
//! depend on the real CPU are sent to it.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use super::cpu::{self, Gates, Identity, Registers};
use crate::Threads;
use crate::base::arch::InterruptsOff;
use crate::search::race::{patience, thread};

/// The lender is running as a thread of the kernel.
const AWAY: u8 = 0;
const OFFERED: u8 = 1;
const LENT: u8 = 2;
/// It is to execute one instruction, and then be [`LENT`] again.
const STEPPING: u8 = 3;
const DISMISSED: u8 = 4;

/// Each `pause` takes an emulator's global lock, which the stepping CPU needs for each trap.
const SPINS_PER_PAUSE: u32 = 1 << 14;

/// When nobody has borrowed for this long, `setup` or `verify` may be waiting for this CPU.
const IDLE_PAUSES: u32 = 4;

/// On a cache line of its own, because the lender polls it.
#[repr(align(64))]
struct Desk {
    state: AtomicU8,
    loans: AtomicU32,
    /// The lender writes it while [`AWAY`].
    identity: UnsafeCell<Identity>,
    /// The lender's while [`STEPPING`].
    errand: UnsafeCell<Option<(Gates, *mut Registers)>>,
}

// SAFETY: `state` gives each cell to one CPU at a time.
unsafe impl Sync for Desk {}

static DESK: Desk = Desk {
    state: AtomicU8::new(AWAY),
    loans: AtomicU32::new(0),
    identity: UnsafeCell::new(Identity { fs: 0, gs: 0 }),
    errand: UnsafeCell::new(None),
};

fn change_state(from: u8, to: u8) -> bool {
    let state = &DESK.state;
    (state.compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire)).is_ok()
}

/// The lending thread. Only one search runs at a time, so there is at most one.
pub struct Lender(());

impl Lender {
    /// Runs `search` while the thread is on another CPU. Fails the test if it cannot start.
    #[track_caller]
    pub fn during(threads: Threads, search: &mut dyn FnMut(&Self)) {
        DESK.state.store(AWAY, Ordering::Release);
        thread::run_beside(threads, &mut serve, &mut || {
            search(&Self(()));
            DESK.state.store(DISMISSED, Ordering::Release);
        });
    }

    /// Takes the other CPU's identity, until [`Self::give_back`]. Gives `None` if that CPU is busy
    /// for seconds on end.
    #[inline]
    pub fn borrow(&self) -> Option<Identity> {
        let take = &mut || change_state(OFFERED, LENT);
        let lent =
            take() || patience::wait(2 * patience::DEFAULT_MILLIS, patience::yield_now, take);
        // SAFETY: the lender leaves the cell alone while it is lent.
        lent.then(|| unsafe { *DESK.identity.get() })
    }

    #[inline]
    pub fn give_back(&self) {
        let loans = DESK.loans.load(Ordering::Relaxed);
        DESK.loans.store(loans.wrapping_add(1), Ordering::Relaxed);
        DESK.state.store(OFFERED, Ordering::Release);
    }
}

/// [`cpu::step`] on the lender's CPU.
///
/// # Safety
/// The identity is borrowed, and `gates` come from [`Gates::for_stepping`].
pub unsafe fn step(gates: Gates, registers: *mut Registers) -> *mut Registers {
    // SAFETY: the cell is ours except while the state is `STEPPING`.
    unsafe {
        *DESK.errand.get() = Some((gates, registers));
        DESK.state.store(STEPPING, Ordering::Release);
        while spin_while(STEPPING) == STEPPING {}
        (*DESK.errand.get()).map_or(registers, |(_, registers)| registers)
    }
}

/// Gives the state once it differs from `state`, or after a while.
fn spin_while(state: u8) -> u8 {
    let mut states = (0..SPINS_PER_PAUSE).map(|_| DESK.state.load(Ordering::Acquire));
    states.find(|&now| now != state).unwrap_or_else(|| {
        core::hint::spin_loop();
        state
    })
}

fn serve() {
    while offer() {
        patience::yield_now();
    }
}

/// Stands still for as long as there is demand. Gives `false` once dismissed.
fn offer() -> bool {
    let _off = InterruptsOff::new();
    // SAFETY: the state is `AWAY` or `DISMISSED`, so nobody reads the cell.
    unsafe { *DESK.identity.get() = Identity::current() };
    change_state(AWAY, OFFERED);
    let (mut state, mut loans, mut idle) = (OFFERED, 0, 0);
    loop {
        state = spin_while(state);
        let before = core::mem::replace(&mut loans, DESK.loans.load(Ordering::Relaxed));
        idle = if state == OFFERED && loans == before {
            idle + 1
        } else {
            0
        };
        match state {
            DISMISSED => return false,
            OFFERED if idle >= IDLE_PAUSES && change_state(OFFERED, AWAY) => return true,
            STEPPING => {
                // SAFETY: the cell is ours in this state, and the other CPU waits.
                unsafe {
                    if let Some((gates, registers)) = &mut *DESK.errand.get() {
                        let kernels = gates.load();
                        *registers = cpu::step(*registers);
                        kernels.load();
                    }
                }
                state = LENT;
                DESK.state.store(LENT, Ordering::Release);
            }
            _ => {}
        }
    }
}
