//! Finds the cargo workspace that an image was built in, and reads its `Cargo.toml` files.

use std::io;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::build_folder::Unit;
use crate::image::source::read;

/// A cargo workspace.
pub struct Workspace {
    /// The folder of its `Cargo.toml`.
    pub folder: PathBuf,
    excluded: Vec<PathBuf>,
}

/// What `Cargo.toml` says about the tests of one crate.
pub struct TestSettings {
    /// The `Cargo.toml`.
    pub manifest: PathBuf,
    /// Whether `cargo test` builds a test program from the crate.
    pub test: bool,
    /// Whether that program uses libtest, which is what runs a plain `#[test]`.
    pub harness: bool,
}

fn read_manifest(path: &Path) -> io::Result<Table> {
    let parsed = read(path)?.trim_start_matches('\u{feff}').parse::<Table>();
    parsed.map_err(|error| io::Error::other(format!("{}: {}", path.display(), error.message())))
}

/// The `Cargo.toml` of `package`, if it lies above this source file.
fn manifest_of(package: &str, file: &Path) -> Option<(PathBuf, Table)> {
    file.ancestors().skip(1).find_map(|folder| {
        let path = folder.join("Cargo.toml");
        let table = read_manifest(&path).ok()?;
        (table.get("package")?.get("name")?.as_str()? == package).then_some((path, table))
    })
}

impl Workspace {
    /// The workspace in which `root_file` is a file of the package of `root`, the image's own crate.
    /// The build folder does not record it, and may be anywhere.
    pub fn find(
        image: &Path,
        likely: Option<PathBuf>,
        root: &Unit,
        root_file: &Path,
    ) -> io::Result<Self> {
        let package = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
        let starts = [
            likely,
            package,
            Some(image.into()),
            std::env::current_dir().ok(),
        ];
        let mut folders = starts.iter().flatten().flat_map(|start| start.ancestors());
        let is_it = |folder: &&Path| {
            let file = folder.join(root_file);
            folder.join("Cargo.toml").is_file()
                && file.is_file()
                && manifest_of(&root.package, &file).is_some()
        };
        let folder = folders.find(is_it).ok_or_else(|| {
            io::Error::other("its source is neither above it nor above the current folder")
        })?;
        let manifest = read_manifest(&folder.join("Cargo.toml"))?;
        let excluded = (manifest.get("workspace")).and_then(|w| w.get("exclude")?.as_array());
        let excluded = excluded.into_iter().flatten().filter_map(Value::as_str);
        Ok(Self {
            excluded: excluded.map(|path| folder.join(path)).collect(),
            folder: folder.to_owned(),
        })
    }

    /// Whether a path from [`Unit::source_files`] is the workspace's own code.
    pub fn owns(&self, file: &Path) -> bool {
        let whole = self.folder.join(file);
        file.is_relative() && !self.excluded.iter().any(|folder| whole.starts_with(folder))
    }

    /// The settings of `unit`, whose root is `root_file`.
    pub fn test_settings(&self, unit: &Unit, root_file: &Path) -> io::Result<TestSettings> {
        let found = manifest_of(&unit.package, &self.folder.join(root_file));
        let (manifest, table) = found.ok_or_else(|| {
            io::Error::other(format!("the Cargo.toml of {} is not found", unit.package))
        })?;
        let is_it =
            |target: &&Value| target.get("name").and_then(Value::as_str) == Some(&unit.name);
        let target = match table.get(unit.kind) {
            Some(Value::Array(targets)) => targets.iter().find(is_it),
            library => library,
        };
        let flag = |key| target?.get(key)?.as_bool();
        Ok(TestSettings {
            manifest,
            test: flag("test").unwrap_or(!matches!(unit.kind, "example" | "bench")),
            harness: flag("harness").unwrap_or(true),
        })
    }
}
