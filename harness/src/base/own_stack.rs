//! Stacks of the harness's own, on which it writes reports. A kernel's stack may be as small as
//! 4 KiB, and the test has a share in it too.
//!
//! Only the harness's code runs on them, with interrupts off. It goes back to the kernel's stack to
//! call a hook, since a kernel may find its CPU by the stack pointer. A 32-bit kernel has smaller
//! frames and little memory, so there everything stays on the kernel's stack.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use spin::mutex::SpinMutex;

use super::arch::{self, Call, InterruptsOff};
use super::race_markers::is_watched;

/// Whether this kernel has them.
pub const ON: bool = crate::ENABLED && cfg!(all(target_os = "none", target_pointer_width = "64"));

/// Room for a report of an unoptimised build, and for a crash in the middle of it.
const SIZE: usize = 16 * 1024;

/// One for the holder of the serial line, and one for a report that waits for the line.
static STACKS: [Stack; if ON { 2 } else { 0 }] = [const { Stack::new() }; _];

#[repr(C, align(16))]
struct Stack {
    bytes: UnsafeCell<MaybeUninit<[u8; SIZE]>>,
    /// Where the kernel's stack ends, while this one is taken.
    kernel_stack: AtomicUsize,
    is_taken: AtomicBool,
}

// SAFETY: only the CPU that has set `is_taken` uses the bytes.
unsafe impl Sync for Stack {}

impl Stack {
    const fn new() -> Self {
        Self {
            bytes: UnsafeCell::new(MaybeUninit::uninit()),
            kernel_stack: AtomicUsize::new(0),
            is_taken: AtomicBool::new(false),
        }
    }

    /// The stack that the caller runs on, if it is one of ours.
    #[inline(always)]
    fn current() -> Option<&'static Self> {
        let offset = arch::stack_pointer().wrapping_sub(STACKS.as_ptr().addr());
        STACKS.get(offset / size_of::<Self>())
    }
}

/// Runs `work` on a stack of the harness's. If a crash has left none free, it runs where it is.
#[inline(always)]
pub fn run(mut work: impl FnMut()) {
    if ON {
        enter(Call::of(&mut work))
    } else {
        work()
    }
}

/// Runs `hook` on the kernel's stack, whichever the caller is on.
#[inline(always)]
pub fn call_kernel(mut hook: impl FnMut()) {
    if ON {
        leave(Call::of(&mut hook))
    } else {
        hook()
    }
}

#[inline(never)]
fn enter(work: Call) {
    let _off = InterruptsOff::new();
    let Some(stack) = take_stack() else {
        return work.here();
    };
    // SAFETY: this CPU has taken the stack, whose top is aligned.
    unsafe { work.on_stack(stack.bytes.get().addr() + SIZE, &stack.kernel_stack) };
    stack.is_taken.store(false, Ordering::Release);
}

#[inline]
fn take_stack() -> Option<&'static Stack> {
    if Stack::current().is_some() {
        return None;
    }
    (STACKS.iter()).find(|stack| !stack.is_taken.swap(true, Ordering::Acquire))
}

#[inline(never)]
fn leave(hook: Call) {
    let Some(stack) = Stack::current() else {
        return hook.here();
    };
    let top = stack.kernel_stack.load(Ordering::Relaxed);
    // SAFETY: `enter` left the kernel's stack at this aligned address, and nothing below is in use.
    unsafe { hook.on_stack(top, &AtomicUsize::new(0)) };
}

/// Room for a large value that must live while the kernel's code runs.
pub struct OffStack<T>([SpinMutex<MaybeUninit<T>>; ON as usize]);

impl<T> OffStack<T> {
    pub const fn new() -> Self {
        Self([const { SpinMutex::new(MaybeUninit::uninit()) }; _])
    }

    /// Lends `work` the room or, if somebody else has it, room on the stack.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut MaybeUninit<T>) -> R) -> R {
        #[inline(never)]
        fn on_stack<T, R>(work: impl FnOnce(&mut MaybeUninit<T>) -> R) -> R {
            work(&mut MaybeUninit::uninit())
        }

        if !ON {
            return work(&mut MaybeUninit::uninit());
        }
        // A race search would take the room for memory that its sides share.
        match self
            .0
            .first()
            .filter(|_| !is_watched())
            .and_then(SpinMutex::try_lock)
        {
            Some(mut room) => work(&mut room),
            None => on_stack(work),
        }
    }
}
