//! Chooses the kind of machine that boots an image, and makes machines of that kind.

use super::Machine;
use super::device::{self, Device};
use super::qemu::{Launch, Qemu};
use crate::config::Settings;
use crate::error::Result;
use crate::image::{Image, Kernel};

/// The kinds of machine besides QEMU. The first that the user has chosen boots the image.
const KINDS: &[for<'a> fn(&Choice<'a, '_>) -> Option<MakeMachine<'a>>] = &[device::if_chosen];

/// Makes one more machine, which has not started yet.
pub type MakeMachine<'a> = Box<dyn Fn() -> Result<Box<dyn Machine + 'a>> + Sync + 'a>;

/// The image to boot, and all that the user has said about where.
pub struct Choice<'a, 'b> {
    pub image: &'a Image,
    /// The kernel in the image, if it has the harness.
    pub kernel: Option<&'a Kernel<'a>>,
    pub settings: &'b Settings,
    pub device: Option<&'b Device>,
}

/// Where an image boots. Nothing has been started yet.
pub enum MachineFactory<'a> {
    /// In QEMU.
    Qemu(Box<Launch<'a>>),
    /// On one of [`KINDS`].
    Other(MakeMachine<'a>),
}

impl<'a> MachineFactory<'a> {
    /// Takes the kind that is chosen, or else QEMU, which sets `keys` in the kernel's `boot.conf`.
    pub fn new(
        image: &'a Image,
        kernel: Option<&'a Kernel<'a>>,
        settings: &Settings,
        device: Option<&Device>,
        keys: Vec<(&'static str, String)>,
    ) -> Result<Self> {
        let choice = Choice {
            image,
            kernel,
            settings,
            device,
        };
        Ok(match KINDS.iter().find_map(|kind| kind(&choice)) {
            Some(make) => Self::Other(make),
            None => Self::Qemu(Launch::new(image, kernel, choice.settings, keys)?.into()),
        })
    }

    /// How QEMU is started, if it is the machine.
    pub fn launch(&self) -> Option<&Launch<'a>> {
        match self {
            Self::Qemu(launch) => Some(launch),
            Self::Other(_) => None,
        }
    }

    /// One more machine.
    pub fn machine(&self) -> Result<Box<dyn Machine + '_>> {
        match self {
            Self::Qemu(launch) => Ok(Box::new(Qemu::new(launch)?)),
            Self::Other(make) => make(),
        }
    }
}
