//! Backtraces by frame pointer. The host turns the addresses into functions and lines.
//!
//! Code built without frame pointers leaves anything in the register, so the walk follows only
//! pointers that lead a little way up the stack that it began on.

use core::sync::atomic::{AtomicUsize, Ordering};

use crate::base::arch;

const ON: bool = cfg!(feature = "backtrace");

/// How many frames a stored backtrace keeps.
pub const DEPTH: usize = if ON { 16 } else { 0 };

/// How many frames the backtrace of a panic or a fault shows.
pub const FATAL_DEPTH: usize = 3 * DEPTH;

const LARGEST_FRAME: usize = 64 * 1024;

/// The frame that calls tests. Nothing above it is of interest. The host begins here when it looks
/// for a blocked test's calls.
#[cfg_attr(
    all(feature = "enabled", feature = "backtrace"),
    unsafe(export_name = "KHARNESS_RUNNER_FRAME")
)]
static RUNNER_FRAME: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub fn end_at_this_frame() {
    RUNNER_FRAME.store(arch::frame_pointer(), Ordering::Relaxed);
}

/// An address inside each call on the stack, innermost first.
#[derive(Clone)]
pub struct StackWalk {
    frame: usize,
    below: usize,
}

impl StackWalk {
    /// Begins with the call of the function that this is inlined into.
    #[inline(always)]
    pub fn here() -> Self {
        Self {
            frame: arch::frame_pointer(),
            below: arch::below_frame(),
        }
    }

    /// A hash of what a [`Backtrace`] would keep.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        let mix = |hash: u64, address| (hash ^ address as u64).wrapping_mul(0x100_0000_01b3);
        self.take(DEPTH).fold(0, mix)
    }

    /// Begins at an interrupted frame, which may lie on another stack.
    pub fn from_frame(frame: usize) -> Self {
        let below = frame.wrapping_sub(1);
        Self { frame, below }
    }
}

impl Iterator for StackWalk {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let frame = self.frame;
        let plausible = frame > self.below
            && frame - self.below <= LARGEST_FRAME
            && frame.is_multiple_of(align_of::<usize>());
        if !ON || !plausible || frame == RUNNER_FRAME.load(Ordering::Relaxed) {
            return None;
        }
        let record = (frame as *const usize).wrapping_offset(arch::FRAME_RECORD);
        // SAFETY: the record lies just above a live frame, so on a mapped stack.
        let [caller, returns_to] = unsafe { record.cast::<[usize; 2]>().read_volatile() };
        (self.frame, self.below) = (caller, frame);
        // Two back is inside the call even where bit 0 marks Thumb code.
        returns_to.checked_sub(2)
    }
}

/// Gives `record` a walk that begins at the line that this is inlined into.
#[inline(always)]
pub fn at_this_line(record: impl FnOnce(StackWalk)) {
    // Neither call may become a jump, which would take its frame off the stack.
    #[inline(never)]
    fn from_own_frame(record: impl FnOnce(StackWalk)) {
        record(StackWalk::here());
        core::hint::black_box(());
    }

    from_own_frame(record);
    core::hint::black_box(());
}

/// A stored backtrace. Unused places are 0.
#[derive(Clone, Copy)]
pub struct Backtrace([usize; DEPTH]);

impl Backtrace {
    pub const EMPTY: Self = Self([0; DEPTH]);

    pub fn of(walk: StackWalk) -> Self {
        let mut trace = Self::EMPTY;
        for (place, address) in trace.0.iter_mut().zip(walk) {
            *place = address;
        }
        trace
    }

    pub fn frames(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied().take_while(|&address| address != 0)
    }
}
