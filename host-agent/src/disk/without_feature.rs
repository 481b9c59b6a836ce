//! Refuses disk images in a build that leaves the feature `disk` out.

use std::fs::File;

use crate::config::Boot;
use crate::error::{Error, Result};
use crate::os::PrivateFile;

pub fn build(_kernel: &[u8], _boot_conf: &[u8]) -> Result<PrivateFile> {
    Err(refusal())
}

pub fn patch_boot_conf(_disk: &File, _edit: &super::BootConfEdit) -> Result<bool> {
    Err(refusal())
}

pub fn boot_method(_disk: &File, _wanted: Option<Boot>) -> Result<Boot> {
    Err(refusal())
}

fn refusal() -> Error {
    Error::usage(
        "this kernel boots from a disk image, and the test program was built without them",
        r#"add `features = ["disk"]` to kharness-host in its Cargo.toml"#,
    )
}
