//! The detect layer. A *detector* watches a test for one kind of bug, or changes what the kernel
//! does while the test runs. Each has a folder here, and uses no other detector.

pub mod cpu_state;
pub mod faults;
pub mod leaks;
pub mod logs;
pub mod mocks;
pub mod red_zones;
pub mod scratch;
mod settle;

use core::alloc::{GlobalAlloc, Layout};

use crate::base::arch::InterruptsOff;
use crate::base::arena::Arena;
use crate::base::backtrace::StackWalk;
use crate::test::fresh_kernel;
use crate::test::platform::Platform;
use crate::test::records::{Record, Scope};

detectors! {
    faults::Faults,
    logs::Logs,
    leaks::Leaks,
    red_zones::RedZones,
    scratch::ScratchBuffers,
    settle::Settle,
    mocks::Mocks,
    cpu_state::CpuState,
}

/// What a detector is told. [`All`] calls them in the order of the list, except `end`, which goes
/// in the reverse order. The list expands at compile time, so an empty hook costs nothing.
pub trait Detector {
    /// The run begins. The detector takes its share of the arena.
    #[inline(always)]
    fn install(_arena: &mut Arena, _platform: &Platform) {}

    /// A test or a round begins.
    #[inline(always)]
    fn begin(_scope: Scope) {}

    /// The test's body, its cleanup or a teardown has returned, so the kernel is to behave as usual.
    #[inline(always)]
    fn disarm() {}

    /// A test or a round has ended, with its cleanup. The detector reports what it has found.
    #[inline(always)]
    fn end(_scope: Scope) {}

    /// A round has gone wrong. The detector says what it was doing to the kernel.
    #[inline(always)]
    fn explain() {}

    /// The heap has handed out a block.
    #[inline(always)]
    fn on_alloc(_allocation: &Allocation) {}

    /// The kernel frees a block.
    #[inline(always)]
    fn on_free(_free: &mut Free) {}

    /// The kernel is about to halt, and `end` will not be called. A lock may be held for good.
    #[inline(always)]
    fn on_crash(_crash: Crash) {}
}

/// A heap block, as its owner knows it.
#[derive(Clone, Copy)]
pub struct Block {
    pub address: *mut u8,
    pub layout: Layout,
    /// Where it came from. The pointer is valid until the block has been handed back.
    pub allocator: *const (dyn GlobalAlloc + Sync),
}

// SAFETY: whoever holds a freed block is its only owner, and the allocator is `Sync`.
unsafe impl Send for Block {}

impl Block {
    /// Its id in the heap's ledger.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.address.expose_provenance() as u64
    }
}

/// A new block.
pub struct Allocation {
    pub block: Block,
    pub walk: StackWalk,
    /// In a reallocation, the record and the size of the block that it replaces.
    pub replaces: Option<(Record, usize)>,
}

/// A call that frees a block. Its address and layout are the caller's, and may be wrong.
pub struct Free<'a> {
    /// What goes back to the allocator afterwards: at first the block itself. A detector may
    /// keep that, and may put another in its place.
    pub hand_back: Option<Block>,
    /// The block's record as it was, once the ledger has released it.
    pub record: Option<Record>,
    pub walk: StackWalk,
    pub interrupts_off: &'a InterruptsOff,
}

/// Why the kernel halts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Crash {
    /// The panic that the test asks for. It passes, unless a detector finds something.
    Expected,
    /// The panic after an allocation that cannot fail has failed.
    OutOfMemory,
    Other,
}

/// Defines [`All`].
macro_rules! detectors {
    ($($detector:ty,)*) => {
        /// Every detector.
        pub struct All;

        impl Detector for All {
            #[inline(always)]
            fn install(arena: &mut Arena, platform: &Platform) {
                $(<$detector>::install(arena, platform);)*
            }

            #[inline(always)]
            fn begin(scope: Scope) {
                $(<$detector>::begin(scope);)*
            }

            #[inline(always)]
            fn disarm() {
                $(<$detector>::disarm();)*
            }

            #[inline(always)]
            fn end(scope: Scope) {
                detectors!(end scope: $($detector,)*);
            }

            #[inline(always)]
            fn explain() {
                $(<$detector>::explain();)*
            }

            #[inline(always)]
            fn on_alloc(allocation: &Allocation) {
                $(<$detector>::on_alloc(allocation);)*
            }

            #[inline(always)]
            fn on_free(free: &mut Free) {
                $(<$detector>::on_free(free);)*
            }

            #[inline(always)]
            fn on_crash(crash: Crash) {
                $(<$detector>::on_crash(crash);)*
            }
        }
    };
    (end $scope:ident:) => {};
    (end $scope:ident: $first:ty, $($later:ty,)*) => {
        detectors!(end $scope: $($later,)*);
        if !fresh_kernel::is_kernel_unusable() {
            <$first>::end($scope);
        }
    };
}
use detectors;
