//! Backtraces by frame pointer. The host turns the addresses into functions and lines.
//!
//! Code built without frame pointers leaves anything in the register, so the walk follows only
//! pointers that lead a little way up the stack that it began on.

use core::sync::atomic::{AtomicUsize, Ordering};

use crate::base::arch;

const ON: bool = cfg!(feature = "backtrace");

/// How many frames a backtrace keeps. Unoptimised, `format!` alone is over 20 calls deep.
pub const DEPTH: usize = if ON { 48 } else { 0 };

const WORD: isize = size_of::<usize>() as isize;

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
    /// [`RUNNER_FRAME`].
    end: usize,
}

impl StackWalk {
    /// Begins with the call of the function that this is inlined into.
    #[inline(always)]
    pub fn here() -> Self {
        Self {
            frame: arch::frame_pointer(),
            below: arch::below_frame(),
            end: RUNNER_FRAME.load(Ordering::Relaxed),
        }
    }

    /// A hash of what a [`Backtrace`] would keep.
    #[inline(always)]
    pub fn hash(mut self) -> u64 {
        // Each allocation runs this loop. Unoptimised, an iterator's adapters would triple its cost.
        let (mut hash, mut depth) = (0u64, 0);
        while depth != DEPTH
            && let Some(address) = self.next()
        {
            hash = (hash ^ address as u64).wrapping_mul(0x100_0000_01b3);
            depth += 1;
        }
        hash
    }

    /// Begins at an interrupted frame, which may lie on another stack.
    pub fn from_frame(frame: usize) -> Self {
        let below = frame.wrapping_sub(1);
        let end = RUNNER_FRAME.load(Ordering::Relaxed);
        Self { frame, below, end }
    }
}

impl Iterator for StackWalk {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let frame = self.frame;
        let plausible = frame > self.below
            && frame - self.below <= LARGEST_FRAME
            && frame & const { align_of::<usize>() - 1 } == 0;
        if !ON || !plausible || frame == self.end {
            return None;
        }
        let record = frame.wrapping_add(const { (arch::FRAME_RECORD * WORD) as usize });
        // SAFETY: the record lies just above a live frame, so on a mapped stack.
        let [caller, returns_to] = unsafe { *(record as *const [usize; 2]) };
        (self.frame, self.below) = (caller, frame);
        // Two back is inside the call even where bit 0 marks Thumb code.
        if returns_to < 2 {
            None
        } else {
            Some(returns_to - 2)
        }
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

/// A stored backtrace, which ends at a 0. It is too large for a kernel's stack.
pub struct Backtrace([usize; DEPTH]);

impl Backtrace {
    pub const EMPTY: Self = Self([0; DEPTH]);

    pub fn fill(&mut self, mut walk: StackWalk) {
        for place in &mut self.0 {
            *place = walk.next().unwrap_or(0);
            if *place == 0 {
                break;
            }
        }
    }

    pub fn frames(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied().take_while(|&address| address != 0)
    }
}
