//! What a test asks of a search: its limits, and its closures with their types erased.
#![allow(dead_code, reason = "only x86_64 has a search")]

use crate::Conclusion;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub preemptions: u32,
    /// The most schedules to run.
    pub budget: u32,
    pub allows_incomplete: bool,
}

/// One side's code: `entry(closure, state)`.
#[derive(Clone, Copy)]
pub struct SideFn {
    pub entry: unsafe extern "C" fn(*const (), *const ()),
    pub closure: *const (),
}

/// Makes a state, hands it to its argument, which races the sides on it, and verifies it.
pub type WithState<'a> = &'a dyn Fn(&mut dyn FnMut(*const ()));

impl SideFn {
    pub fn of<S, R: Conclusion, F: Fn(&S) -> R>(side: &F) -> Self {
        unsafe extern "C" fn enter<S, R: Conclusion, F: Fn(&S) -> R>(
            side: *const (),
            state: *const (),
        ) {
            // SAFETY: the search passes `closure`, and the state that `WithState` gave it.
            unsafe { (*side.cast::<F>())(&*state.cast::<S>()) }.conclude();
        }

        Self {
            entry: enter::<S, R, F>,
            closure: core::ptr::from_ref(side).cast(),
        }
    }
}
