//! `bootloader-disk KERNEL IMAGE`: makes a UEFI disk image that boots the kernel.

use std::error::Error;
use std::path::PathBuf;

use bootloader::{BootConfig, UefiBoot};

fn main() -> Result<(), Box<dyn Error>> {
    let paths = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [kernel, image] = &paths[..] else {
        return Err("usage: bootloader-disk KERNEL IMAGE".into());
    };
    // Drawing its log takes most of the loader's time under an emulator.
    let mut config = BootConfig::default();
    config.frame_buffer_logging = false;
    UefiBoot::new(kernel)
        .set_boot_config(&config)
        .create_disk_image(image)?;
    Ok(())
}
