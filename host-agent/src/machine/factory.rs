//! Makes the machines that boot one image: in QEMU, or on a device in its place.

use super::Machine;
use super::device::{Device, ImageCopy};
use super::qemu::{Launch, Qemu};
use crate::config::Settings;
use crate::error::Result;
use crate::image::{Image, Kernel};

/// Where an image boots. Nothing has been started yet.
pub enum MachineFactory<'a> {
    /// In QEMU.
    Qemu(Box<Launch<'a>>),
    /// On a board or in another emulator.
    Device(Box<Device>, &'a Image, Option<&'a Kernel<'a>>),
}

impl<'a> MachineFactory<'a> {
    /// Chooses `device` if one is set up, else QEMU, which sets `keys` in the kernel's `boot.conf`.
    pub fn new(
        image: &'a Image,
        kernel: Option<&'a Kernel<'a>>,
        settings: &Settings,
        device: Option<&Device>,
        keys: Vec<(&'static str, String)>,
    ) -> Result<Self> {
        Ok(match device.filter(|device| device.is_chosen()) {
            Some(device) => Self::Device(device.clone().into(), image, kernel),
            None => Self::Qemu(Launch::new(image, kernel, settings, keys)?.into()),
        })
    }

    /// How QEMU is started, if it is the machine.
    pub fn launch(&self) -> Option<&Launch<'a>> {
        match self {
            Self::Qemu(launch) => Some(launch),
            Self::Device(..) => None,
        }
    }

    /// One more machine.
    pub fn machine(&self) -> Result<Box<dyn Machine + '_>> {
        match self {
            Self::Qemu(launch) => Ok(Box::new(Qemu::new(launch)?)),
            Self::Device(device, image, kernel) => {
                device.machine(Some(ImageCopy::of(image, *kernel)?))
            }
        }
    }
}
