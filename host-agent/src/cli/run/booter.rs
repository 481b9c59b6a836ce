//! What boots the image: QEMU, or a device in its place.

use super::Args;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::image::{Image, Kernel};
use crate::machine::Machine;
use crate::machine::device::{Device, ImageCopy};
use crate::machine::qemu::{Launch, Qemu};

pub enum Booter<'a> {
    Qemu(&'a Launch<'a>),
    Device(&'a Device, &'a Image, Option<&'a Kernel<'a>>),
}

impl<'a> Booter<'a> {
    pub fn machine(&self) -> Result<Box<dyn Machine + 'a>> {
        match *self {
            Self::Qemu(launch) => Ok(Box::new(Qemu::new(launch)?)),
            Self::Device(device, image, kernel) => {
                device.machine(Some(ImageCopy::of(image, kernel)?))
            }
        }
    }
}

/// The device that is set up, if there is one. Flags that it would ignore are refused.
pub fn device(args: &Args, kernel: Option<&Kernel>, settings: &Settings) -> Result<Option<Device>> {
    let device = Some(args.device.or(settings)?).filter(Device::is_chosen);
    // A kernel that is not ours learns its category from a `boot.conf`, which only QEMU is given.
    let is_narrowed = kernel.is_none() && !args.which.categories().is_empty();
    match args
        .flag_that_needs_qemu()
        .or(is_narrowed.then_some("--category"))
    {
        Some(flag) if device.is_some() => Err(Error::usage(
            format!("{flag} cannot work on a serial port or a machine command"),
            "leave it out, or run in QEMU",
        )),
        _ => Ok(device),
    }
}
