//! The files of one run: what boots, and the ELF file that has its symbols.

use std::path::Path;

use super::{Image, Kernel, image_command};
use crate::config::Settings;
use crate::error::Result;
use crate::os::Cancel;

/// An image that is ready to boot.
pub struct Bootable {
    /// The user's image, or the one that was made from it for this run.
    pub image: Image,
    /// Whether it was made for this run.
    pub is_made: bool,
    elf: Option<Image>,
}

impl Bootable {
    /// Opens the image at `path`, and runs its image command if it needs one.
    pub fn prepare(path: &Path, settings: &Settings, cancel: &Cancel) -> Result<Self> {
        let given = Image::open(path)?;
        let elf = settings.elf.as_deref().map(Image::open).transpose()?;
        let made = image_command::make(&given, settings, cancel)?;
        let is_made = made.is_some();
        let (image, elf) = match made {
            Some(made) => (made, elf.or(Some(given))),
            None => (given, elf),
        };
        Ok(Self {
            image,
            is_made,
            elf,
        })
    }

    /// The kharness kernel in the image, if it holds one.
    pub fn kernel(&self) -> Result<Option<Kernel<'_>>> {
        self.image.kernel(self.elf.as_ref())
    }

    /// The file that has the kernel's symbols.
    pub fn symbols(&self) -> &Image {
        self.elf.as_ref().unwrap_or(&self.image)
    }
}
