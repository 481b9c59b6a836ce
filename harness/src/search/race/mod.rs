//! Races on demand: [`RaceBarrier`] forces one order on two threads, and [`explore`] tries them
//! all.

// A search has three parts: `scheduler` chooses, `x86` runs the sides, and `search` joins both to
// the running test.

mod barrier;
mod explorer;
mod pause_point;
#[cfg(all(feature = "races", target_arch = "x86_64"))]
mod report;
mod request;
#[cfg(all(feature = "races", target_arch = "x86_64"))]
mod scheduler;
mod scoped_thread;
#[cfg(all(feature = "races", target_arch = "x86_64"))]
mod search;
#[cfg(all(feature = "races", target_arch = "x86_64"))]
mod x86;

pub use barrier::RaceBarrier;
pub use explorer::{Explorer, explore};
pub use pause_point::pause_point;

use crate::base::arena::Arena;

/// Takes the search's part of the arena, in a build that has a search.
#[inline]
pub(crate) fn install(arena: &mut Arena) {
    #[cfg(all(feature = "races", target_arch = "x86_64"))]
    search::install(arena.share(8, 16 << 20));
    _ = arena;
}
