//! This machine's end of a transfer.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use super::Upload;
use crate::error::{Error, Result};
use crate::os;

/// Hands `send` the file at `path`.
pub(super) fn read(path: &Path, send: impl FnOnce(Upload) -> Result<()>) -> Result<()> {
    let refused = |error| refused("read", path, error);
    let mut file = File::open(path).map_err(refused)?;
    let metadata = file.metadata().map_err(refused)?;
    if metadata.is_dir() {
        return Err(refused(ErrorKind::IsADirectory.into()));
    }
    send(Upload {
        content: &mut file,
        executable: os::mode_of(&metadata) & 0o100 != 0,
    })
}

/// Replaces the file at `path` with what `fetch` writes, only if `fetch` succeeds.
pub(super) fn replace(path: &Path, fetch: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let refused = |error| refused("write", path, error);
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A device or a pipe must not be replaced, and a folder cannot be.
        return fetch(&mut File::create(path).map_err(refused)?);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path));
    let path = path.map_err(refused)?;
    let permissions = old.map(|old| old.permissions());
    os::replace_file(&path, permissions, |file| fetch(file), refused)
}

fn refused(verb: &str, path: &Path, error: io::Error) -> Error {
    Error::usage(
        format!("cannot {verb} {}: {error}", path.display()),
        "name a file in a folder that exists",
    )
}
