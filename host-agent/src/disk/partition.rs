//! Reads and writes one partition of a disk image as if it were a file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

/// The size of a sector in bytes.
pub(super) const SECTOR: u64 = 512;

/// A byte range of a disk image. Reads and writes never leave it.
#[derive(Debug)]
pub(super) struct Partition<'a> {
    disk: &'a File,
    start: u64,
    size: u64,
    position: u64,
}

impl<'a> Partition<'a> {
    pub fn new(disk: &'a File, bytes: Range<u64>) -> Self {
        Self {
            disk,
            start: bytes.start,
            size: bytes.end.saturating_sub(bytes.start),
            position: 0,
        }
    }

    /// Opens the FAT file system in it.
    pub fn mount(mut self) -> io::Result<fatfs::FileSystem<Self>> {
        self.position = 0;
        fatfs::FileSystem::new(self, fatfs::FsOptions::new())
    }

    /// Moves at most `wanted` bytes by `transfer`, which gets the disk at the right position.
    fn advance(
        &mut self,
        wanted: usize,
        transfer: impl FnOnce(&File, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let room = self.size.saturating_sub(self.position).min(wanted as u64);
        let position = self.start.saturating_add(self.position);
        self.disk.seek(SeekFrom::Start(position))?;
        let moved = transfer(self.disk, room as usize)?;
        self.position += moved as u64;
        Ok(moved)
    }
}

impl Read for Partition<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.advance(buffer.len(), |mut disk, n| disk.read(&mut buffer[..n]))
    }
}

impl Write for Partition<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.advance(bytes.len(), |mut disk, n| disk.write(&bytes[..n]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Partition<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
