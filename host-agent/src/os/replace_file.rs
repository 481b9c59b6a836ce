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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn the_old_file_stays_until_the_new_one_is_whole_and_no_draft_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        for (result, wanted) in [(Err(()), "old"), (Ok(()), "new")] {
            let write = |file: &mut File| {
                file.write_all(b"new").unwrap();
                assert_eq!(fs::read_to_string(&path).unwrap(), "old");
                result
            };
            assert_eq!(replace_file(&path, None, write, drop), result);
            assert_eq!(fs::read_to_string(&path).unwrap(), wanted);
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        }
    }
}
