//! What the UEFI boot path needs besides a disk: our loader, and the firmware.

mod firmware;
mod loader;

pub use firmware::firmware;
pub use loader::{LOADER_TARGET, loader, toolchain_with};
