//! Replaces a file in one step, so that a reader finds the old one or the whole new one.

use std::fs::{File, Permissions};
use std::io;
use std::path::Path;

/// Lets `write` fill a draft beside `path`, and renames the draft to `path` if that succeeds.
/// With no `permissions` it gets those of any new file. `failed` converts this function's errors.
pub fn replace_file<E>(
    path: &Path,
    permissions: Option<Permissions>,
    write: impl FnOnce(&mut File) -> Result<(), E>,
    failed: impl Fn(io::Error) -> E,
) -> Result<(), E> {
    let mut draft = tempfile::Builder::new()
        .prefix(".kharness-")
        .make_in(path.parent().unwrap_or(path), |name| File::create_new(name))
        .map_err(&failed)?;
    let file = draft.as_file_mut();
    if let Some(permissions) = permissions {
        file.set_permissions(permissions).map_err(&failed)?;
    }
    write(file)?;
    draft.persist(path).map(drop).map_err(|e| failed(e.error))
}
