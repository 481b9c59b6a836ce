//! The disks of a machine, which the agent keeps itself so that it sees each write and each flush.
//!
//! - A disk's *base* is the image that the user gave. It is only ever read.
//! - Its *overlay* holds what kernels have written since the disk was last clean.
//! - A write is *unflushed* from its completion until the disk's next flush.

pub mod nbd;
mod overlay;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::os::FileExt;
pub use overlay::Overlay;

/// The size in bytes of the unit that disks are read and written in.
pub const SECTOR: u64 = 512;

/// A disk's contents before any kernel has written to it.
pub trait Base: Send + Sync {
    /// Its size in bytes, which is a whole number of sectors.
    fn size(&self) -> u64;

    /// Fills `buffer` with the bytes at `offset`.
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

/// An image that is a disk's bytes and nothing else. As in QEMU, zeros fill its last sector.
pub struct RawImage {
    file: File,
    length: u64,
}

impl RawImage {
    /// Opens a regular file, for reading only.
    pub fn open(path: &std::path::Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(Self { file, length })
    }
}

impl Base for RawImage {
    fn size(&self) -> u64 {
        self.length.next_multiple_of(SECTOR)
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let in_file = self.length.saturating_sub(offset).min(buffer.len() as u64);
        let (bytes, padding) = buffer.split_at_mut(in_file as usize);
        padding.fill(0);
        self.file.read_exact_at(bytes, offset)
    }
}

/// The overlays of all of a machine's disks at one moment, each with its disk's name.
#[derive(Clone, Default)]
pub struct DiskState(pub Vec<(Arc<str>, Overlay)>);

impl DiskState {
    /// Whether any disk differs from a clean one.
    pub fn is_written(&self) -> bool {
        self.0.iter().any(|(_, overlay)| overlay.is_written())
    }

    /// The disk and the sectors of each unflushed write: disk by disk, and the oldest first.
    pub fn unflushed(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        (self.0.iter())
            .flat_map(|(name, overlay)| overlay.unflushed().map(move |sectors| (&**name, sectors)))
    }

    /// The disks after a power cut. `survivors` has an entry for each of [`Self::unflushed`].
    pub fn after_power_cut(&self, survivors: &[bool]) -> Self {
        let (mut state, mut survivors) = (self.clone(), survivors.iter().copied());
        for (_, overlay) in &mut state.0 {
            overlay.cut_power(&mut survivors);
        }
        state
    }
}
