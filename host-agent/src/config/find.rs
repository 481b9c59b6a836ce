//! Finds the settings file, and decides how far to trust it: it can name programs to run.

use std::path::{Path, PathBuf};

use super::FILE_NAME;
use crate::error::{Error, Result};
use crate::os;

/// A settings file.
#[derive(Debug, PartialEq)]
pub(super) struct Found {
    pub path: PathBuf,
    /// Whether the user chose it, by name or by working in its project.
    pub trusted: bool,
}

impl Found {
    pub fn chosen(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            trusted: true,
        }
    }
}

/// The first file at or above cargo's `package` folder, the `image` or the `current` folder.
pub(super) fn nearest(
    package: Option<&Path>,
    image: Option<&Path>,
    current: Option<&Path>,
) -> Result<Option<Found>> {
    if let Some(path) = above(package)? {
        return Ok(Some(Found::chosen(&path)));
    }
    if let Some(path) = above(image)? {
        let folder = path.parent().unwrap_or(&path);
        let trusted = current.is_some_and(|c| c.starts_with(folder) || folder.starts_with(c));
        return Ok(Some(Found { path, trusted }));
    }
    Ok(above(current)?.as_deref().map(Found::chosen))
}

fn above(start: Option<&Path>) -> Result<Option<PathBuf>> {
    let Some(start) = start.and_then(|start| start.canonicalize().ok()) else {
        return Ok(None);
    };
    let mut candidates = start.ancestors().map(|folder| folder.join(FILE_NAME));
    match candidates.find(|path| path.is_file()) {
        // Anybody can leave a file in a folder such as /tmp.
        Some(path) if os::belongs_to_a_stranger(&path, &start) => Err(Error::usage(
            format!("{} belongs to another user", path.display()),
            "if you trust it, name it with --config; otherwise name a file of your own",
        )),
        found => Ok(found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_package_comes_first_then_the_image_then_the_current_folder() {
        let temporary = tempfile::tempdir().unwrap();
        let root = temporary.path().canonicalize().unwrap();
        let [a, b, c] = ["a", "b", "c"].map(|name| {
            std::fs::create_dir_all(root.join(name).join("deep")).unwrap();
            std::fs::write(root.join(name).join(FILE_NAME), "").unwrap();
            root.join(name).join("deep")
        });
        let found = |package: Option<&Path>, image: &Path, current: &Path| {
            let found = nearest(package, Some(image), Some(current)).unwrap()?;
            Some((found.path.with_file_name("deep"), found.trusted))
        };
        assert_eq!(found(Some(&a), &b, &c), Some((a.clone(), true)));
        assert_eq!(found(Some(&root), &b, &c), Some((b.clone(), false)));
        assert_eq!(found(None, &b, &b), Some((b.clone(), true)));
        assert_eq!(found(None, &b, &root), Some((b.clone(), true)));
        assert_eq!(found(None, &root, &c), Some((c.clone(), true)));
        assert_eq!(found(None, &root, &root), None);
    }
}
