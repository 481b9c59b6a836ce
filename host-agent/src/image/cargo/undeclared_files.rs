//! Finds files of tests that lie among a crate's modules, and that no `mod` declares.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::build_folder::names_in;
use super::last_check::Inputs;
use crate::image::source::{File, read};

/// A file of tests that is part of no crate.
pub struct Undeclared {
    /// The file.
    pub file: File,
    /// The line of its first test.
    pub line: usize,
    /// The name of its module.
    pub module: String,
    /// The file that should declare it.
    pub parent: PathBuf,
}

/// Searches the folders of the modules of one crate, whose package has this `Cargo.toml`.
pub fn search(files: &[File], manifest: &Path, inputs: &mut Inputs) -> Vec<Undeclared> {
    let known = HashSet::<&Path>::from_iter(files.iter().map(|file| &*file.path));
    let beside = known
        .iter()
        .filter_map(|path| Some(path.parent()?.to_owned()));
    let below = known.iter().map(|path| path.with_extension(""));
    let mut undeclared = Vec::new();
    for folder in BTreeSet::from_iter(beside.chain(below.filter(|path| path.is_dir()))) {
        inputs.add(&folder);
        let mut parents = Vec::from(["mod.rs", "main.rs", "lib.rs"].map(|name| folder.join(name)));
        parents.push(folder.with_extension("rs"));
        // Without one of these, the files here may be crates of their own, as in `tests/`.
        let Some(parent) = parents.iter().find(|path| known.contains(&***path)) else {
            continue;
        };
        for name in names_in(&folder) {
            let (module, name) = match name.strip_suffix(".rs") {
                Some(module) => (module, name.clone()),
                None => (&*name, format!("{name}/mod.rs")),
            };
            let path = folder.join(&name);
            if !module.chars().all(is_in_name) || known.contains(&*path) || parents.contains(&path)
            {
                continue;
            }
            inputs.add(&path);
            let text = read(&path).unwrap_or_default();
            let is_test = |line: &str| {
                super::starts_our_test(line)
                    || line.trim() == "#[test]" && text.contains("kharness")
            };
            if let Some(index) = text.lines().position(is_test)
                && !is_declared(module, &parents, manifest)
                && !is_named_by_path(&name, manifest)
            {
                undeclared.push(Undeclared {
                    module: module.to_owned(),
                    file: File { path, text },
                    line: index + 1,
                    parent: parent.clone(),
                });
            }
        }
    }
    undeclared
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Whether one of `parents`, or a crate's root beside them, has `mod MODULE;`. That counts under a
/// `cfg` and in a comment too, since someone has then made a choice.
fn is_declared(module: &str, parents: &[PathBuf], manifest: &Path) -> bool {
    let (folder, manifest) = (
        parents[0].with_file_name(""),
        read(manifest).unwrap_or_default(),
    );
    let roots = names_in(&folder).filter(|name| name.ends_with(".rs") && manifest.contains(name));
    let paths = roots.map(|name| folder.join(name)).chain(parents.to_vec());
    paths.flat_map(|path| read(&path)).any(|text| {
        text.contains(&format!("mod {module};"))
            || text.contains(&format!("mod r#{module};"))
            || text.contains("mod $") && text.split(|c| !is_in_name(c)).any(|word| word == module)
    })
}

/// Whether the package names the file in a string, as `#[path]`, `include!` and `Cargo.toml` do.
fn is_named_by_path(name: &str, manifest: &Path) -> bool {
    let entries = WalkDir::new(manifest.with_file_name("")).into_iter();
    let entries = entries.filter_entry(|entry| !entry.path().join("CACHEDIR.TAG").exists());
    let is_source = |path: &PathBuf| path == manifest || path.extension() == Some("rs".as_ref());
    let paths = entries
        .flatten()
        .map(walkdir::DirEntry::into_path)
        .filter(is_source);
    let mut texts = paths.flat_map(|path| read(&path));
    texts.any(|text| {
        text.split(['"', '\''])
            .any(|string| Path::new(string).ends_with(name))
    })
}
