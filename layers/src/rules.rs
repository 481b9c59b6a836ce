//! The rules for a crate's imports, and the search for violations.
//!
//! A *facade* is the crate's root, or a top-level module that only re-exports. It belongs to no
//! layer, and a path through it counts as a path to the item's real home.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::resolve::resolve;
use crate::source::{Modules, read_crate};

/// The starts of the paths that are particular to an operating system.
const SYSTEM_PATHS: [&[&str]; 4] = [&["libc"], &["rustix"], &["signal_hook"], &["std", "os"]];

/// The rules for one crate.
pub struct Rules {
    /// The layers from the top down, each a list of top-level modules. A module may import from
    /// the layers below it, and from its own if that makes no circle.
    pub layers: &'static [&'static str],
    /// The top-level module whose children may not import each other.
    pub independent_children: Option<&'static str>,
    /// The only top-level module that may name [`SYSTEM_PATHS`] or `/proc`.
    pub operating_system: Option<&'static str>,
}

/// For two top-level modules of one layer, the first place where one imports the other.
type Imports = BTreeMap<(String, String), String>;

impl Rules {
    /// The violations in the crate whose root is the file `root`.
    pub fn check(&self, root: &Path) -> Vec<String> {
        let mut found = Vec::new();
        let modules = read_crate(root, &mut found);
        let mut imports = Imports::new();
        for (from, module) in &modules {
            let top = from.first().map_or("crate", String::as_str);
            if from.len() == 1 && self.layer(top).is_none() && !is_facade(&modules, from) {
                found.push(format!("{}: `{top}` is in no layer", root.display()));
            }
            let system = self.operating_system.filter(|&system| system != top);
            for (path, place) in &module.paths {
                let mut violations = BTreeSet::new();
                for to in resolve(&modules, from, path) {
                    violations.extend(self.check_import(from, &to, place, &mut imports));
                }
                if let Some(system) = system.filter(|_| names_the_system(&modules, from, path)) {
                    violations.insert(format!("only `{system}` may know the operating system"));
                }
                if let Some((last, source)) = path.split_last()
                    && last == "*"
                    && self.hides_imports(&modules, from, source)
                {
                    violations.insert("a glob here would hide imports: name them".into());
                }
                let path = path.join("::");
                found.extend(
                    violations
                        .iter()
                        .map(|why| format!("{place}: {path}: {why}")),
                );
            }
            for (text, place) in &module.strings {
                if let Some(system) = system.filter(|_| Path::new(text).starts_with("/proc")) {
                    found.push(format!("{place}: only `{system}` may name /proc"));
                }
            }
        }
        for ((from, to), place) in &imports {
            if leads_to(&imports, to, from) {
                found.push(format!("{place}: `{from}` imports `{to}` in a circle"));
            }
        }
        found
    }

    /// How far from the top a top-level module's layer is.
    fn layer(&self, module: &str) -> Option<usize> {
        let holds = |layer: &&str| layer.split(' ').any(|name| name == module);
        self.layers.iter().position(holds)
    }

    fn check_import(
        &self,
        from: &[String],
        to: &[String],
        place: &str,
        imports: &mut Imports,
    ) -> Option<String> {
        let (importer, imported) = (from.first()?, to.first()?);
        let (own_layer, other_layer) = (self.layer(importer)?, self.layer(imported)?);
        if other_layer < own_layer {
            return Some(format!(
                "`{importer}` imports `{imported}`, which is above it"
            ));
        } else if importer == imported {
            let (child, sibling) = (from.get(1)?, to.get(1)?);
            return (self.independent_children == Some(importer) && child != sibling)
                .then(|| format!("`{importer}::{child}` imports its sibling `{sibling}`"));
        } else if other_layer == own_layer {
            let pair = (importer.clone(), imported.clone());
            imports.entry(pair).or_insert_with(|| place.to_owned());
        }
        None
    }

    /// Whether a glob of `source`, written in `from`, is in or of a module that gathers names from
    /// several parts. Paths are not followed through globs.
    fn hides_imports(&self, modules: &Modules, from: &[String], source: &[String]) -> bool {
        let gathers = |module: &[String]| {
            is_facade(modules, module)
                || matches!(module, [top] if self.independent_children == Some(top))
        };
        gathers(from)
            || resolve(modules, from, source)
                .first()
                .is_some_and(|m| gathers(m))
    }
}

fn is_facade(modules: &Modules, module: &[String]) -> bool {
    let mut family = modules.iter().filter(|(m, _)| m.first() == module.first());
    module.is_empty() || !family.any(|(_, member)| member.has_code)
}

/// Only the path as written counts, and this module's own aliases: what the operating system's
/// module re-exports may be used anywhere.
fn names_the_system(modules: &Modules, from: &[String], path: &[String]) -> bool {
    let aliases = modules[from].aliases.iter();
    let expanded = (aliases.filter(|(alias, _)| *alias == path[0]))
        .map(|(_, target)| [target, &path[1..]].concat());
    let is_system = |path: Vec<String>| {
        (SYSTEM_PATHS.iter()).any(|start| path.get(..start.len()).is_some_and(|own| own == *start))
    };
    expanded.chain([path.to_vec()]).any(is_system)
}

/// Whether a chain of imports leads from `start` to `goal`.
fn leads_to(imports: &Imports, start: &str, goal: &str) -> bool {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(module) = pending.pop() {
        let imported = imports.keys().filter(|(from, _)| from == module);
        pending.extend((imported.map(|(_, to)| to.as_str())).filter(|&to| reached.insert(to)));
    }
    reached.contains(goal)
}
