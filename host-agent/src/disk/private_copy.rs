//! Makes the copy of a disk image that a run may change. An image may be far larger than memory.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use crate::error::{Error, Result};
use crate::os::{self, PrivateFile};

const CHUNK: usize = 64 * 1024;

/// A copy of `image` that has no name, and takes no space where the image has only zeros.
pub fn private_copy(image: &Path) -> Result<PrivateFile> {
    let original = File::open(image).map_err(|error| {
        let cause = format!("cannot read {}: {error}", image.display());
        Error::usage(cause, "check the path, or build the image first")
    })?;
    let copy = temporary_file()?;
    copy_sparse(&original, &copy.0).map_err(write_error)?;
    Ok(copy)
}

/// Copies all of `from` into the empty file `to`, leaving holes for zeros.
pub fn copy_sparse(mut from: &File, mut to: &File) -> io::Result<()> {
    let size = from.seek(SeekFrom::End(0))?;
    to.set_len(size)?;
    let (mut buffer, zeros) = (vec![0; CHUNK], vec![0; CHUNK]);
    let mut position = 0;
    while let Some(start) = os::seek_data(from, position)? {
        let chunk = &mut buffer[..size.saturating_sub(start).min(CHUNK as u64) as usize];
        if chunk.is_empty() {
            break;
        }
        from.read_exact(chunk)?;
        if *chunk != zeros[..chunk.len()] {
            to.seek(SeekFrom::Start(start))?;
            to.write_all(chunk)?;
        }
        position = start + chunk.len() as u64;
    }
    Ok(())
}

/// An empty file that has no name, and is gone when it is closed.
pub(super) fn temporary_file() -> Result<PrivateFile> {
    PrivateFile::on_disk().map_err(write_error)
}

/// The error for a [`temporary_file`] that cannot be written.
pub(super) fn write_error(error: impl Display) -> Error {
    Error::cannot_run(
        format!("cannot write a private disk image: {error}"),
        "set TMPDIR to a folder with room for it",
    )
}
