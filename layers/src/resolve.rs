//! Finds what a path leads to, through `use` aliases and re-exports.

use crate::source::{Modules, Segments};

/// More aliases in a row than real code has. `use a::a;` would be followed for ever.
const MAX_ALIASES: usize = 8;

/// The modules of this crate that `path` depends on, when it is written in the module `from`.
/// A re-export gives the module that it leads to, and then the one that holds it.
pub fn resolve(modules: &Modules, from: &[String], path: &[String]) -> Vec<Segments> {
    let mut found = Vec::new();
    follow(modules, from, path, 0, &mut found);
    found
}

fn follow(
    modules: &Modules,
    from: &[String],
    path: &[String],
    depth: usize,
    found: &mut Vec<Segments>,
) {
    let mut module = from.to_vec();
    for (index, name) in path.iter().enumerate() {
        let rest = &path[index + 1..];
        let child = [&module[..], std::slice::from_ref(name)].concat();
        match name.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if modules.contains_key(&child) => module = child,
            _ => {
                let aliases = modules[&module].aliases.iter();
                for (_, target) in aliases.filter(|(alias, _)| alias == name && depth < MAX_ALIASES)
                {
                    follow(modules, &module, &[target, rest].concat(), depth + 1, found);
                }
                if index == 0 {
                    // It is another crate, or a name of this module's own.
                    return;
                }
                break;
            }
        }
    }
    found.push(module);
}
