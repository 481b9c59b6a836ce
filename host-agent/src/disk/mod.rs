//! Disk images: makes one that boots a kernel under UEFI, and patches one that someone else made.

mod boot_conf;
#[cfg(feature = "disk")]
mod existing_disk;
#[cfg(feature = "disk")]
mod layout;
#[cfg(feature = "disk")]
mod partition;
mod private_copy;
#[cfg(all(test, feature = "disk"))]
mod tests;
#[cfg(feature = "disk")]
mod uefi_disk;
#[cfg(not(feature = "disk"))]
mod without_feature;

pub use boot_conf::{BootConfEdit, read_boot_conf};
pub(crate) use private_copy::copy_sparse;
pub use private_copy::private_copy;
#[cfg(not(feature = "disk"))]
pub use without_feature::{boot_method, build, patch_boot_conf};
#[cfg(feature = "disk")]
pub use {
    existing_disk::{boot_method, patch_boot_conf},
    uefi_disk::build,
};
