//! Decides where a package gets kharness from, and adds that to its manifests.

use std::fs;
use std::path::{Path, PathBuf};

use include_dir::Dir;
use toml_edit::{InlineTable, Item};

use super::manifest::{self, Manifest, add_to_list, set};
use super::metadata::{Metadata, Package};
use crate::cli::new;
use crate::error::{Error, Result};
use crate::os;

/// Our crates in the template, and by default in the user's workspace.
const VENDORED: &str = "vendor/kharness";

/// Where the package gets kharness from.
pub enum Source {
    /// It depends on kharness already.
    Unchanged,
    /// `[workspace.dependencies]`.
    Workspace,
    /// The folder of the crate.
    Folder(PathBuf),
    /// The folder for a new copy of our crates.
    Copy(PathBuf),
}

impl Source {
    pub fn choose(
        given: Option<&Path>,
        metadata: &Metadata,
        package: &Package,
        root: &Manifest,
    ) -> Result<Self> {
        let in_use = metadata.harness().and_then(|it| it.path.clone());
        if let Some(path) = given {
            let is_ours = |manifest: Manifest| {
                manifest.get(&["package", "name"]).and_then(Item::as_str) == Some("kharness")
            };
            let folder = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            if !Manifest::read(&folder.join("Cargo.toml")).is_ok_and(is_ours) {
                let cause = format!("{} is not the crate kharness", path.display());
                return Err(Error::usage(
                    cause,
                    "name the folder `harness` of a checkout",
                ));
            } else if metadata.harness().is_none() {
                return Ok(Self::Folder(folder));
            } else if !in_use.as_ref().is_some_and(|it| os::same_file(it, &folder)) {
                let cause = "this workspace gets kharness from another place already";
                return Err(Error::usage(
                    cause,
                    "leave --path out, or edit that dependency",
                ));
            }
        }
        if package.harness().is_some() {
            return Ok(Self::Unchanged);
        } else if root
            .get(&["workspace", "dependencies", "kharness"])
            .is_some()
        {
            return Ok(Self::Workspace);
        } else if let Some(folder) = in_use {
            return Ok(Self::Folder(folder));
        }
        // `cargo vendor` deletes all else in its folder.
        let top = &metadata.workspace_root;
        let mut vendored = fs::read_dir(top.join("vendor"))
            .into_iter()
            .flatten()
            .flatten();
        let is_cargos = vendored.any(|entry| entry.path().join(".cargo-checksum.json").exists());
        let folder = top.join(if is_cargos {
            "third-party/kharness"
        } else {
            VENDORED
        });
        Ok(match folder.join("harness/Cargo.toml").exists() {
            true => Self::Folder(folder.join("harness")),
            false => Self::Copy(folder),
        })
    }

    /// The folder of the crate, if the new dependency names one.
    fn folder(&self) -> Option<PathBuf> {
        match self {
            Self::Folder(folder) => Some(folder.clone()),
            Self::Copy(folder) => Some(folder.join("harness")),
            Self::Unchanged | Self::Workspace => None,
        }
    }
}

/// The copy appears whole or not at all, and never over other files.
pub fn copy_our_crates(template: &Dir, folder: &Path) -> Result<()> {
    let copy = || {
        let parent = folder.parent().unwrap_or(folder);
        fs::create_dir_all(parent)?;
        let draft = tempfile::tempdir_in(parent)?;
        let (crates, inside) = (template.get_dir(VENDORED), draft.path().join("kharness"));
        new::write(
            crates.expect("the template has it"),
            &inside,
            &str::to_owned,
        )?;
        fs::rename(inside, folder)
    };
    copy().map_err(|error| {
        let cause = format!("cannot write {}: {error}", folder.display());
        Error::usage(
            cause,
            "move what is there, or name a checkout's `harness` with --path",
        )
    })
}

/// The way from the folder `base` to `path`. Both are absolute.
pub fn relative(path: &Path, base: &Path) -> PathBuf {
    let shared = path.iter().zip(base).take_while(|(a, b)| a == b).count();
    let up = base.iter().skip(shared).map(|_| "..".as_ref());
    match shared {
        0 | 1 => path.to_owned(),
        _ => up.chain(path.iter().skip(shared)).collect(),
    }
}

pub fn edit_workspace(root: &mut Manifest, metadata: &Metadata, source: &Source) {
    let has_workspace = root.get(&["workspace"]).is_some();
    // Our crates are a workspace of their own.
    let ours = source.folder().map(|folder| folder.with_file_name(""));
    let inside = ours
        .as_ref()
        .map(|it| it.strip_prefix(&metadata.workspace_root));
    if let (true, Some(Ok(inside))) = (has_workspace, inside) {
        add_to_list(
            root.table("workspace"),
            "exclude",
            &inside.to_string_lossy(),
        );
    }
    // The first resolver would turn `enabled` on in every build.
    let names_it = |table: &&str| root.get(&[table, "resolver"]).is_some();
    let table = ["workspace", "package"].into_iter().find(names_it);
    let is_new = |it: &Package| it.manifest_path == root.path && &*it.edition >= "2021";
    let is_first = match table {
        Some(table) => root.get(&[table, "resolver"]).and_then(Item::as_str) == Some("1"),
        None => !metadata.packages.iter().any(is_new),
    };
    if is_first {
        let table = table.unwrap_or(if has_workspace {
            "workspace"
        } else {
            "package"
        });
        set(root.table(table), "resolver", "2");
    }
}

pub fn add_dependency(manifest: &mut Manifest, package: &Package, source: &Source) {
    let key = package.harness().map_or("kharness", |it| it.key());
    let new = match (source, source.folder()) {
        (_, Some(folder)) => {
            let path = relative(&folder, &manifest.path.with_file_name(""));
            Some(InlineTable::from_iter([("path", &*path.to_string_lossy())]))
        }
        (Source::Workspace, _) => Some(InlineTable::from_iter([("workspace", true)])),
        _ => None,
    };
    if let Some(new) = new {
        set(manifest.table("dependencies"), key, new);
    }
    // This is for plain `cargo test`. One that the user wrote stays as it is.
    let normal = manifest
        .get(&["dependencies", key])
        .map(manifest::as_inline_table);
    if let (Some(mut entry), None) = (normal, manifest.get(&["dev-dependencies", key])) {
        entry.remove("optional");
        entry.remove("features");
        add_to_list(&mut entry, "features", "enabled");
        set(manifest.table("dev-dependencies"), key, entry);
    }
}
