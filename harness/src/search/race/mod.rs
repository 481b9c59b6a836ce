//! Races on demand: [`RaceBarrier`] forces one order on two threads, and [`explore`] tries them
//! all.

mod barrier;
mod explorer;
mod patience;
mod pause;
#[cfg(all(feature = "races", target_arch = "x86_64"))]
mod search;

pub use barrier::RaceBarrier;
pub use explorer::{Explorer, explore};
pub use pause::pause_point;

use crate::base::arena::Region;

/// Takes the search's part of an arena of `size` bytes, in a build that has a search.
#[inline]
pub(crate) fn install(arena: &mut Region, size: usize) {
    #[cfg(all(feature = "races", target_arch = "x86_64"))]
    search::install(crate::base::arena::carve(arena, (size / 8).min(16 << 20)));
    _ = (arena, size);
}
