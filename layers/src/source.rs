//! Parses a crate into its modules and the paths that each one names.
//!
//! Code under `#[cfg(test)]` is left out. Code under any other `cfg` counts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Ident, Item, Lit, Meta, Token, UseTree};

/// The segments of a path. A module's are counted from the crate's root.
pub type Segments = Vec<String>;
/// The modules of a crate.
pub type Modules = BTreeMap<Segments, Module>;

/// What the checks need of one module. A *place* is `FILE:LINE`.
#[derive(Default)]
pub struct Module {
    /// Each path as it is written, with its place. A glob import ends in `*`.
    pub paths: Vec<(Segments, String)>,
    /// Each name that a `use` brings in, with the path that it stands for.
    pub aliases: Vec<(String, Segments)>,
    /// Each string literal, with its place.
    pub strings: Vec<(String, String)>,
    /// Whether it holds any item but `use` and `mod`.
    pub has_code: bool,
}

/// Reads the crate whose root is the file `root`. What cannot be read goes to `errors`.
pub fn read_crate(root: &Path, errors: &mut Vec<String>) -> Modules {
    let mut reader = Reader {
        modules: Modules::new(),
        errors,
        current: Segments::new(),
        file: root.to_owned(),
        folder: PathBuf::new(),
    };
    reader.read_file(root.to_owned(), true);
    reader.modules
}

struct Reader<'a> {
    modules: Modules,
    errors: &'a mut Vec<String>,
    current: Segments,
    file: PathBuf,
    /// Where the files of the current module's children are.
    folder: PathBuf,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn place(&self, span: Span) -> String {
        format!("{}:{}", self.file.display(), span.start().line)
    }

    /// `owns_folder` is true if its children lie beside it, as those of `mod.rs` do.
    fn read_file(&mut self, file: PathBuf, owns_folder: bool) {
        self.module();
        self.folder = match owns_folder {
            true => file.with_file_name(""),
            false => file.with_extension(""),
        };
        self.file = file;
        let text = std::fs::read_to_string(&self.file).map_err(|error| error.to_string());
        match text.and_then(|text| syn::parse_file(&text).map_err(|error| error.to_string())) {
            Ok(parsed) if is_test_only(&parsed.attrs) => {}
            Ok(parsed) => self.visit_file(&parsed),
            Err(why) => (self.errors).push(format!("cannot read {}: {why}", self.file.display())),
        }
    }

    /// Reads the child module `name`, from `items` if it is written inline.
    fn read_child(&mut self, name: &Ident, attributes: &[Attribute], items: Option<&[Item]>) {
        let (file, folder) = (self.file.clone(), self.folder.clone());
        let name = name.unraw().to_string();
        let own_folder = folder.join(&name);
        self.current.push(name);
        self.module();
        let chosen_files = Vec::from_iter(attributes.iter().flat_map(|a| chosen_files(&a.meta)));
        if let Some(items) = items {
            self.folder = own_folder;
            items.iter().for_each(|item| self.visit_item(item));
        } else if !chosen_files.is_empty() {
            for chosen in chosen_files {
                self.read_file(file.with_file_name(chosen), true);
            }
        } else if own_folder.join("mod.rs").exists() {
            self.read_file(own_folder.join("mod.rs"), true);
        } else {
            self.read_file(own_folder.with_extension("rs"), false);
        }
        self.current.pop();
        (self.file, self.folder) = (file, folder);
    }

    fn add_path(&mut self, path: Segments, span: Span) {
        let place = self.place(span);
        self.module().paths.push((path, place));
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &Ident| match name == "self" && !prefix.is_empty() {
            true => prefix.to_vec(),
            false => [prefix, &[name.unraw().to_string()]].concat(),
        };
        let (name, rename) = match tree {
            UseTree::Path(path) => return self.add_use(&with(&path.ident), &path.tree),
            UseTree::Group(group) => {
                return (group.items.iter()).for_each(|tree| self.add_use(prefix, tree));
            }
            UseTree::Glob(glob) => {
                return self.add_path([prefix, &["*".into()]].concat(), glob.star_token.span);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.unraw().to_string())),
        };
        let path = with(name);
        let alias = rename.unwrap_or_else(|| path[path.len() - 1].clone());
        self.module().aliases.push((alias, path.clone()));
        self.add_path(path, name.span());
    }

    /// Finds paths, strings and modules in the tokens of a macro or an attribute, which have no
    /// grammar. `prefix` is what stands before the braces in `a::{b, c}`.
    fn scan(&mut self, prefix: &[String], tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let is = |token: &TokenTree, text: &str| token.to_string() == text;
        let (mut rest, mut path) = (&tokens[..], prefix.to_vec());
        loop {
            rest = match rest {
                [] => return,
                [
                    TokenTree::Ident(word),
                    TokenTree::Ident(name),
                    end,
                    rest @ ..,
                ] if word == "mod" && is(end, ";") => {
                    self.read_child(name, &[], None);
                    rest
                }
                [TokenTree::Ident(name), a, b, rest @ ..] if is(a, ":") && is(b, ":") => {
                    path.push(name.unraw().to_string());
                    rest
                }
                [token, rest @ ..] => {
                    match token {
                        TokenTree::Group(group) => self.scan(&path, group.stream()),
                        TokenTree::Literal(literal) => self.visit_lit(&Lit::new(literal.clone())),
                        _ if path.is_empty() => {}
                        TokenTree::Punct(punct) if punct.as_char() == ',' => {}
                        last => self.add_path([path, vec![last.to_string()]].concat(), last.span()),
                    }
                    path = prefix.to_vec();
                    rest
                }
            }
        }
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item(&mut self, item: &Item) {
        let attributes = match item {
            Item::Const(item) => &item.attrs[..],
            Item::Enum(item) => &item.attrs,
            Item::Fn(item) => &item.attrs,
            Item::Impl(item) => &item.attrs,
            Item::Macro(item) => &item.attrs,
            Item::Mod(item) => &item.attrs,
            Item::Static(item) => &item.attrs,
            Item::Struct(item) => &item.attrs,
            Item::Trait(item) => &item.attrs,
            Item::Type(item) => &item.attrs,
            Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if is_test_only(attributes) {
            return;
        }
        self.module().has_code |= !matches!(item, Item::Mod(_) | Item::Use(_));
        match item {
            Item::Mod(child) => {
                let items = child.content.as_ref().map(|(_, items)| &items[..]);
                self.read_child(&child.ident, attributes, items);
            }
            Item::Use(import) => self.add_use(&[], &import.tree),
            Item::ExternCrate(import) => {
                self.add_path(vec![import.ident.to_string()], import.ident.span());
            }
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        let is_exported = (item.attrs.iter()).any(|a| a.path().is_ident("macro_export"));
        if let Some(name) = item.ident.as_ref().filter(|_| is_exported) {
            let home = [&["crate".into()], &self.current[..]].concat();
            let root = self.modules.entry(Segments::new()).or_default();
            root.aliases.push((name.to_string(), home));
        }
        visit::visit_item_macro(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is local, or comes from a `use` that is checked by itself.
        if path.segments.len() > 1 {
            let segments = path.segments.iter().map(|s| s.ident.unraw().to_string());
            self.add_path(segments.collect(), path.segments[0].ident.span());
        }
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.scan(&[], tokens.clone());
    }

    fn visit_lit_str(&mut self, literal: &syn::LitStr) {
        let place = self.place(literal.span());
        self.module().strings.push((literal.value(), place));
    }

    /// `pub(in PATH)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// The arguments of `meta`, if it is `name(..)`.
fn arguments(meta: &Meta, name: &str) -> Vec<Meta> {
    let list = meta.require_list().ok().filter(|l| l.path.is_ident(name));
    let parse = Punctuated::<Meta, Token![,]>::parse_terminated;
    let parsed = list.and_then(|list| list.parse_args_with(parse).ok());
    parsed.into_iter().flatten().collect()
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    fn needs_test(condition: &Meta) -> bool {
        condition.path().is_ident("test") || arguments(condition, "all").iter().any(needs_test)
    }
    (attributes.iter()).any(|a| arguments(&a.meta, "cfg").iter().any(needs_test))
}

/// The files that `#[path = ..]` names, also inside `cfg_attr`.
fn chosen_files(meta: &Meta) -> Vec<String> {
    if let Meta::NameValue(pair) = meta
        && pair.path.is_ident("path")
        && let Expr::Lit(literal) = &pair.value
        && let Lit::Str(file) = &literal.lit
    {
        return vec![file.value()];
    }
    let conditional = arguments(meta, "cfg_attr");
    conditional.iter().flat_map(chosen_files).collect()
}
