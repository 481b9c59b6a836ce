//! Resolves the names that `use` imports to their full paths.

use std::collections::HashMap;

use syn::UseTree;
use syn::ext::IdentExt;

/// A path, as its segments.
pub type Name = Vec<String>;

/// Each imported name, with every path that it is imported from.
#[derive(Default)]
pub struct Imports {
    names: HashMap<String, Vec<Name>>,
    globs: Vec<Name>,
}

impl Imports {
    /// Adds all that `tree` imports from under `prefix`.
    pub fn add(&mut self, prefix: &[String], tree: &UseTree) {
        let joined = |last: &syn::Ident| {
            let last = Some(last.unraw().to_string()).filter(|last| last != "self");
            prefix.iter().cloned().chain(last).collect::<Name>()
        };
        let (name, path) = match tree {
            UseTree::Path(path) => return self.add(&joined(&path.ident), &path.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|t| self.add(prefix, t)),
            UseTree::Glob(_) => return self.globs.push(prefix.to_vec()),
            UseTree::Name(name) => (joined(&name.ident).pop(), joined(&name.ident)),
            UseTree::Rename(r) => (Some(r.rename.unraw().to_string()), joined(&r.ident)),
        };
        let paths = self.names.entry(name.unwrap_or_default()).or_default();
        if !paths.contains(&path) {
            paths.push(path);
        }
    }

    /// The `use ... as` of all files, since a test may import what another file renamed.
    pub fn renames_of<'a>(files: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for (name, paths) in files.flat_map(|file| &file.names) {
            let renamed = paths.iter().filter(|path| path.last() != Some(name));
            let known = all.names.entry(name.clone()).or_default();
            known.extend(renamed.cloned());
        }
        all
    }

    /// The paths that `name` is imported from.
    pub fn paths_of(&self, name: &str) -> &[Name] {
        self.names.get(name).map_or(&[], Vec::as_slice)
    }

    /// Every full path that `path` may mean. If no `use` names its first segment, that is `path`
    /// itself, and `path` under each `use ...::*`.
    pub fn expand(&self, path: &[String]) -> Vec<Name> {
        let Some((first, rest)) = path.split_first() else {
            return Vec::new();
        };
        match self.paths_of(first) {
            [] => {
                let through_globs = self.globs.iter().map(|glob| [glob, path].concat());
                [path.to_vec()].into_iter().chain(through_globs).collect()
            }
            starts => starts.iter().map(|start| [start, rest].concat()).collect(),
        }
    }
}
