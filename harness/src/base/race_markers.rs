//! How the harness's own code tells a race search what it is doing.
//!
//! A *marker* is a `nop` with an operand that the search recognises. It does nothing unless a search is single-stepping
//! the caller, so it needs no test of whether one is.

/// Whether this build can search races.
pub const SEARCHABLE: bool = cfg!(all(
    feature = "enabled",
    feature = "races",
    target_arch = "x86_64",
    target_os = "none"
));

/// The caller runs unwatched until it restores its flags, as it does under the harness's locks.
#[allow(dead_code, reason = "only x86_64 has a search")]
pub const HIDE: i32 = 0x6b68_7200;
/// The caller enters the allocator, to free the block if it has a size.
pub const ENTER_HEAP: i32 = 0x6b68_7201;
/// The caller leaves the allocator, with a new block if it has a size.
pub const LEAVE_HEAP: i32 = 0x6b68_7202;

#[inline(always)]
fn mark<const MARKER: i32>(block: *mut u8, size: usize) {
    #[cfg(target_arch = "x86_64")]
    if SEARCHABLE {
        // SAFETY: a `nop` does not touch its operand.
        unsafe {
            core::arch::asm!("nop dword ptr [rax + {}]", const MARKER, in("rdi") block,
                in("rsi") size, options(nostack, preserves_flags));
        }
    }
    _ = (SEARCHABLE, block, size);
}

/// Stops a search's stepping, and gives the trap flag if there was any, or else 0.
#[inline(always)]
pub fn hide() -> usize {
    #[allow(unused_mut, reason = "only x86_64 has a search")]
    let mut trap_flag = 0;
    #[cfg(target_arch = "x86_64")]
    if SEARCHABLE {
        // SAFETY: it is a `nop`, at which a search leaves the flag in rax.
        unsafe {
            core::arch::asm!("nop dword ptr [rax + {}]", const HIDE, inout("rax") trap_flag,
                options(nostack, preserves_flags));
        }
    }
    trap_flag
}

/// Runs long work of the harness's own, which a search should neither step nor preempt.
#[inline(always)]
pub fn unwatched<T>(work: impl FnOnce() -> T) -> T {
    let trap_flag = hide();
    let result = work();
    unhide(trap_flag);
    result
}

/// Whether a search is stepping the caller.
#[inline(always)]
pub fn is_watched() -> bool {
    let trap_flag = hide();
    unhide(trap_flag);
    trap_flag != 0
}

#[inline(always)]
fn unhide(trap_flag: usize) {
    #[cfg(target_arch = "x86_64")]
    if trap_flag != 0 {
        // SAFETY: it sets the flag that `hide` took. The first trap comes one instruction later.
        unsafe { core::arch::asm!("pushfq", "or [rsp], {}", "popfq", "nop", in(reg) trap_flag) };
    }
    _ = trap_flag;
}

/// A call of the allocator, which a search takes as one step. It ends when this is dropped.
pub struct HeapCall {
    block: *mut u8,
    size: usize,
}

impl HeapCall {
    #[inline(always)]
    pub fn allocating() -> Self {
        Self::freeing(core::ptr::null_mut(), 0)
    }

    #[inline(always)]
    pub fn freeing(block: *mut u8, size: usize) -> Self {
        mark::<ENTER_HEAP>(block, size);
        Self { block, size: 0 }
    }

    /// Ends the call with a new block.
    #[inline(always)]
    pub fn yields(mut self, block: *mut u8, size: usize) {
        (self.block, self.size) = (block, size);
    }
}

impl Drop for HeapCall {
    #[inline(always)]
    fn drop(&mut self) {
        mark::<LEAVE_HEAP>(self.block, self.size);
    }
}
