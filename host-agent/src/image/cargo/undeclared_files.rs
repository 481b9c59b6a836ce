//! Finds files of tests that lie among a crate's modules, and that no `mod` declares.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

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

/// Searches the folders of `files`, which are those of one crate with its root first.
pub fn search(files: &[File], manifest: &str, inputs: &mut Inputs) -> Vec<Undeclared> {
    let known = HashSet::<&Path>::from_iter(files.iter().map(|file| &*file.path));
    let mut undeclared = Vec::new();
    for folder in BTreeSet::from_iter(files.iter().filter_map(|file| file.path.parent())) {
        inputs.add(folder);
        let mut parents = Vec::from(["mod.rs", "main.rs", "lib.rs"].map(|name| folder.join(name)));
        parents.push(folder.with_extension("rs"));
        // Without one of these, the files here may be crates of their own, as in `tests/`.
        let Some(parent) = parents.iter().find(|path| known.contains(&***path)) else {
            continue;
        };
        for name in names_in(folder) {
            let (module, path) = match name.strip_suffix(".rs") {
                Some(module) => (module, folder.join(&name)),
                None => (&*name, folder.join(&name).join("mod.rs")),
            };
            let is_name = module.chars().all(|c| c.is_alphanumeric() || c == '_');
            if !is_name || known.contains(&*path) || parents.contains(&path) {
                continue;
            }
            inputs.add(&path);
            let text = read(&path).unwrap_or_default();

            let Some(index) = text.lines().position(super::starts_our_test) else {
                continue;
            };
            // Any mention counts, even under a `cfg` or in a comment: someone has made a choice.
            let declares = |text: String| {
                let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
                text.contains(&format!("mod {module};"))
                    || text.contains(&format!("mod r#{module};"))
                    || text.contains("mod $") && words.any(|word| word == module)
            };
            let texts = files.iter().map(|file| &*file.text).chain([manifest]);
            let mentions = [format!("{name}\""), format!("{name}/mod.rs\"")];
            let mention = &mentions[usize::from(module == name)];
            if !parents.iter().flat_map(|path| read(path)).any(declares)
                && !texts.into_iter().any(|text| text.contains(mention))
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
