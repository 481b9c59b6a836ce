//! The little that differs between processors: interrupt masks, halting, stacks and frame records.

#[cfg_attr(all(target_os = "none", target_arch = "x86_64"), path = "x86_64.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "aarch64"), path = "aarch64.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "riscv64"), path = "riscv.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "riscv32"), path = "riscv.rs")]
#[cfg_attr(all(target_os = "none", target_arch = "arm"), path = "cortex_m.rs")]
#[cfg_attr(not(target_os = "none"), path = "hosted.rs")]
mod processor;

use core::marker::PhantomData;
use core::sync::atomic::AtomicUsize;

pub use processor::{CPU_STATE, FRAME_RECORD, cpu_state, frame_pointer};

/// Keeps interrupts off on this CPU until it is dropped.
pub struct InterruptsOff(usize);

impl InterruptsOff {
    #[inline(always)]
    pub fn new() -> Self {
        Self(processor::mask_interrupts())
    }
}

impl Drop for InterruptsOff {
    #[inline(always)]
    fn drop(&mut self) {
        processor::restore_interrupts(self.0);
    }
}

/// Stops this CPU for good.
pub fn halt() -> ! {
    let _off = InterruptsOff::new();
    loop {
        processor::sleep();
    }
}

/// An address on the stack that lies below the calling function's frame record.
#[inline(always)]
pub fn below_frame() -> usize {
    // There a function's variables may lie above its record.
    #[cfg(all(target_os = "none", target_arch = "aarch64"))]
    return processor::stack_pointer().wrapping_sub(1);
    #[cfg(not(all(target_os = "none", target_arch = "aarch64")))]
    {
        let on_stack = 0u8;
        (&raw const on_stack).addr()
    }
}

/// The stack pointer, on the processors that [`Call::on_stack`] knows.
#[inline(always)]
pub fn stack_pointer() -> usize {
    #[cfg(all(target_os = "none", target_pointer_width = "64"))]
    return processor::stack_pointer();
    #[cfg(not(all(target_os = "none", target_pointer_width = "64")))]
    0
}

/// A borrowed closure, in a form that assembly can call.
pub struct Call<'a> {
    function: unsafe extern "C" fn(*mut ()),
    closure: *mut (),
    _borrow: PhantomData<&'a mut ()>,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub fn of<F: FnMut()>(closure: &'a mut F) -> Self {
        /// # Safety
        /// `closure` is an `F` that nothing else borrows.
        unsafe extern "C" fn call<F: FnMut()>(closure: *mut ()) {
            // SAFETY: the caller has promised the type and the borrow.
            unsafe { (*(closure as *mut F))() }
        }

        Self {
            function: call::<F>,
            closure: closure as *mut F as *mut (),
            _borrow: PhantomData,
        }
    }

    /// Calls it on the caller's stack.
    #[inline(always)]
    pub fn here(self) {
        // SAFETY: `of` paired the function with its closure, which is still borrowed.
        unsafe { (self.function)(self.closure) }
    }

    /// Calls it with the stack pointer at `top`, and notes the old one in `left_at`. Only a 64-bit
    /// kernel changes stacks.
    ///
    /// # Safety
    /// `top` is a multiple of 16, and enough memory below it is unused.
    #[inline(always)]
    pub unsafe fn on_stack(self, top: usize, left_at: &AtomicUsize) {
        #[cfg(all(target_os = "none", target_pointer_width = "64"))]
        // SAFETY: the caller has promised the stack, and the function takes this closure.
        unsafe {
            processor::call_on_stack(top, left_at, self.function as usize, self.closure);
        }
        #[cfg(not(all(target_os = "none", target_pointer_width = "64")))]
        {
            _ = (top, left_at);
            self.here();
        }
    }
}
