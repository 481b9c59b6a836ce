//! Races on demand: [`RaceBarrier`] forces one order on two threads, and [`explore`] tries them
//! all.

mod barrier;
mod explorer;
mod patience;
mod pause;
#[cfg(all(feature = "races", target_arch = "x86_64"))]
mod search;
mod thread;

pub use barrier::RaceBarrier;
pub use explorer::{Explorer, explore};
pub use pause::pause_point;

use crate::base::arena::Arena;

/// Takes the search's part of the arena, in a build that has a search.
#[inline]
pub(crate) fn install(arena: &mut Arena) {
    #[cfg(all(feature = "races", target_arch = "x86_64"))]
    search::install(arena.share(8, 16 << 20));
    _ = arena;
}
