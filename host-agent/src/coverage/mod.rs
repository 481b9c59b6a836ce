//! Line coverage with no instrumentation: what QEMU ran, through the image's debug information.

mod lcov;
mod lines;
pub mod page;
mod recorder;

pub use lcov::Coverage;
pub use recorder::{Executed, Recorder};
