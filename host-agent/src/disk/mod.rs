//! Disk images: makes one that boots a kernel under UEFI, and patches one that someone else made.

mod boot_conf;
mod copy;
#[cfg(feature = "disk")]
mod layout;
#[cfg(feature = "disk")]
mod make;
#[cfg(feature = "disk")]
mod partition;
#[cfg(all(test, feature = "disk"))]
mod tests;
#[cfg(feature = "disk")]
mod volumes;
#[cfg(not(feature = "disk"))]
mod without_feature;

pub use boot_conf::{BootConfEdit, read_boot_conf};
pub(crate) use copy::copy_sparse;
pub use copy::private_copy;
#[cfg(not(feature = "disk"))]
pub use without_feature::{boot_method, build, patch_boot_conf};
#[cfg(feature = "disk")]
pub use {
    make::build,
    volumes::{boot_method, patch_boot_conf},
};
