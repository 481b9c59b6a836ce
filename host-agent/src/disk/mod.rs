//! Disk images: makes one that boots a kernel under UEFI, and patches one that someone else made.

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

use std::path::Path;

use kharness_protocol::boot_conf::{self, BootConf};

use crate::error::{Error, Result};
pub(crate) use copy::copy_sparse;
pub use copy::private_copy;
#[cfg(not(feature = "disk"))]
pub use without_feature::{boot_method, build, patch_boot_conf};
#[cfg(feature = "disk")]
pub use {
    make::build,
    volumes::{boot_method, patch_boot_conf},
};

/// Reads a `boot.conf`. A wrong value is refused even if a run would replace it, because a boot
/// without the agent would meet it.
pub fn read_boot_conf(path: &Path) -> Result<Vec<u8>> {
    let named = |cause: &dyn std::fmt::Display, help| {
        Error::usage(format!("{}: {cause}", path.display()), help)
    };
    let text = std::fs::read(path).map_err(|e| named(&e, "correct the path of boot.conf"))?;
    BootConf::parse(&text).map_err(|bad| named(&bad, "correct that line"))?;
    Ok(text)
}

/// The text of a `boot.conf` with `settings` set, once it is known to be valid.
pub fn patched_boot_conf(original: &[u8], settings: &[(&str, &str)]) -> Result<Vec<u8>> {
    let breaks_the_line = |c: char| c.is_control() || c == '#';
    if let Some((key, value)) = settings.iter().find(|s| s.1.contains(breaks_the_line)) {
        return Err(Error::usage(
            format!("{value:?} cannot be the value of {key} in boot.conf"),
            "give one word",
        ));
    }
    let mut text = Vec::with_capacity(original.len() + 64);
    boot_conf::patch(original, settings, |bytes| text.extend_from_slice(bytes));
    BootConf::parse(&text)
        .map_err(|bad| Error::usage(bad, "correct the file, or the flag that sets this key"))?;
    Ok(text)
}
