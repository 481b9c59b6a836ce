//! Finds the test attributes in one crate's source, and whether the compiler kept the code there.
//!
//! It reads tokens and not syntax, so that macros and nightly syntax need no parser. It starts from
//! the files that rustc read, and follows only the modules that `cfg(test)` kept from rustc.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{io, mem};

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use super::cfg::{Cfg, Compiled, Truth, comma_separated};
use super::{File, Imports, TestAttribute, read};

/// A test attribute, or the call of a macro that writes one.
#[derive(Clone)]
pub struct Found {
    /// Whose attribute it is.
    pub attribute: TestAttribute,
    /// An index into [`Scanner::files`].
    pub file: usize,
    /// The lines of the attribute, or of the macro call around it.
    pub lines: RangeInclusive<usize>,
    /// Its own line.
    pub line: usize,
    /// Whether the compiler sees it.
    pub compiled: Compiled,
    /// The macro in whose arguments it stands.
    in_macro: Option<String>,
}

/// Reads the files of one crate.
pub struct Scanner<'a> {
    /// The files that rustc read, the crate's root first, and then those that it skipped.
    pub files: Vec<File>,
    cfg: &'a Cfg<'a>,
    /// The bodies of the rules of each `macro_rules!`.
    macros: HashMap<String, Vec<Group>>,
    calls: Vec<(String, RangeInclusive<usize>, Position)>,
    found: Vec<Found>,
    unread: Vec<(PathBuf, Compiled)>,
}

/// Where the scanner is.
#[derive(Clone)]
struct Position {
    file: usize,
    compiled: Compiled,
    /// The inline modules around it, as folders.
    modules: PathBuf,
    in_macro: Option<(String, RangeInclusive<usize>)>,
}

/// The attributes of a module wait for its last `use`, which may change what they mean.
#[derive(Default)]
struct Module {
    imports: Imports,
    attributes: Vec<(Vec<String>, usize, Position)>,
}

/// What the attributes before an item say.
struct Item {
    condition: Compiled,
    path: Option<String>,
    attributes: Vec<(Vec<String>, usize, Compiled)>,
}

impl Default for Item {
    fn default() -> Self {
        Self {
            condition: Compiled::ALWAYS,
            path: None,
            attributes: Vec::new(),
        }
    }
}

impl Position {
    fn under(&self, condition: Compiled) -> Self {
        Self {
            compiled: self.compiled.and(condition),
            ..self.clone()
        }
    }
}

/// A quick look for `#[test]`, `cfg(test)` and their like, which spares most files the lexer.
fn may_lose_a_test(text: &str) -> bool {
    memchr::memmem::find_iter(text.as_bytes(), "test").any(|at| {
        let (before, after) = (&text[..at], &text[at + "test".len()..]);
        let line = before.rsplit('\n').next().unwrap_or_default();
        let before = before.strip_suffix("rs").unwrap_or(before).trim_end();
        let after = after.strip_prefix("_case").unwrap_or(after).trim_start();
        before.ends_with(['[', '(', ',', ':', '{'])
            && !before.ends_with("kharness::")
            && after.starts_with([']', ')', ',', '(', '='])
            && !line.trim_start().starts_with("//")
    })
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

fn line_of(token: &TokenTree) -> usize {
    token.span().start().line
}

fn string_in(literal: &impl ToString) -> String {
    literal.to_string().trim_matches('"').to_owned()
}

impl<'a> Scanner<'a> {
    /// A scanner for the crate that rustc compiled from `files`.
    pub fn new(files: Vec<File>, cfg: &'a Cfg<'a>) -> Self {
        Self {
            files,
            cfg,
            macros: HashMap::new(),
            calls: Vec::new(),
            found: Vec::new(),
            unread: Vec::new(),
        }
    }

    /// Every plain test, and every test of ours that has a condition on `test` around it.
    pub fn tests(&mut self) -> io::Result<Vec<Found>> {
        let compiled = 0..self.files.len();
        let is_suspect = |&file: &usize| may_lose_a_test(&self.files[file].text);
        let (suspects, others): (Vec<_>, Vec<_>) = compiled.partition(is_suspect);
        self.scan_files(suspects)?;
        // A macro that writes or wraps a test may be called or defined in any file.
        let wrappers = self.found.iter().filter_map(|found| found.in_macro.clone());
        let mut names = Vec::from_iter(wrappers);
        let mentions_test = |body: &Group| body.to_string().contains("test");
        let writers = self
            .macros
            .iter()
            .filter(|(_, rules)| rules.iter().any(mentions_test));
        names.extend(writers.map(|(name, _)| name.clone()));
        let uses_one = |&file: &usize| {
            names
                .iter()
                .any(|name| self.files[file].text.contains(name))
        };
        self.scan_files(others.into_iter().filter(uses_one).collect())?;

        // A macro of another crate, or one with a condition, may do anything with its arguments.
        let passes_on =
            |body: &Group| !body.to_string().contains("cfg") && !body.stream().is_empty();
        let macros = &self.macros;
        self.found.retain(|found| match &found.in_macro {
            Some(name) => macros
                .get(name)
                .is_some_and(|rules| rules.iter().all(passes_on)),
            None => true,
        });
        for (name, lines, position) in mem::take(&mut self.calls) {
            if names.contains(&name) {
                self.expand(&name, &lines, &position);
            }
        }
        self.macros.clear();
        // The lexer would otherwise keep every file's text.
        proc_macro2::extra::invalidate_current_thread_spans();
        Ok(mem::take(&mut self.found))
    }

    fn scan_files(&mut self, files: Vec<usize>) -> io::Result<()> {
        for file in files {
            self.scan_file(file, Compiled::ALWAYS)?;
        }
        while let Some((path, compiled)) = self.unread.pop() {
            let same = |file: &File| crate::os::same_file(&file.path, &path);
            let mut namesakes = self
                .files
                .iter()
                .filter(|f| f.path.file_name() == path.file_name());
            if !namesakes.any(same) {
                let text = read(&path)?;
                self.files.push(File { path, text });
                self.scan_file(self.files.len() - 1, compiled)?;
            }
        }
        Ok(())
    }

    fn scan_file(&mut self, file: usize, compiled: Compiled) -> io::Result<()> {
        let File { path, text } = &self.files[file];
        let not_rust = |_| io::Error::other(format!("{} is not Rust", path.display()));
        let tokens = text.parse().map_err(not_rust)?;
        let position = Position {
            file,
            compiled,
            modules: PathBuf::new(),
            in_macro: None,
        };
        self.scan_module(tokens, position);
        Ok(())
    }

    /// Counts a macro's call as a test if it writes one whichever rule matches.
    fn expand(&mut self, name: &str, lines: &RangeInclusive<usize>, call: &Position) {
        let (before, mut written) = (mem::take(&mut self.found), Vec::new());
        for body in self.macros.get(name).cloned().unwrap_or_default() {
            self.scan_module(body.stream(), call.clone());
            self.found
                .retain(|found| found.compiled.under_test != Truth::No);
            let only_repeats = body.stream().is_empty() || body.to_string().contains(name);
            if self.found.is_empty() && !only_repeats {
                written.clear();
                break;
            }
            written.append(&mut self.found);
        }
        self.found = before;
        self.found.extend(written.into_iter().map(|mut found| {
            (found.line, found.lines) = (*lines.start(), lines.clone());
            found.compiled.needs_test_at = call.compiled.needs_test_at;
            found
        }));
    }

    fn scan_module(&mut self, tokens: TokenStream, position: Position) {
        let mut module = Module::default();
        self.scan(tokens, position, &mut module);
        for (name, line, position) in module.attributes {
            let (in_macro, lines) = position.in_macro.unzip();
            let attribute = TestAttribute::named(&name, &module.imports);
            self.found.extend(attribute.map(|attribute| Found {
                attribute,
                file: position.file,
                lines: lines.unwrap_or(line..=line),
                line,
                compiled: position.compiled,
                in_macro,
            }));
        }
    }

    fn scan(&mut self, tokens: TokenStream, mut outer: Position, module: &mut Module) {
        use TokenTree::{Group, Ident, Literal};
        let tokens = Vec::from_iter(tokens);
        let (mut rest, mut item) = (&tokens[..], Item::default());
        // For `cfg_if!`: the condition of the `else` that may follow.
        let (mut branch, mut otherwise) = (Compiled::ALWAYS, Compiled::ALWAYS);
        while let [first, after @ ..] = rest {
            let here = || outer.under(branch.and(item.condition));
            let (mut length, mut last) = (1, first);
            match (first, after) {
                (_, [Group(list), ..]) if is_mark(first, '#') => {
                    let attribute = Vec::from_iter(list.stream());
                    self.note_attribute(&attribute, Compiled::ALWAYS, outer.file, &mut item);
                    length = 2;
                }
                (_, [bang, Group(list), ..]) if is_mark(first, '#') && is_mark(bang, '!') => {
                    let (attribute, mut inner) = (Vec::from_iter(list.stream()), Item::default());
                    self.note_attribute(&attribute, Compiled::ALWAYS, outer.file, &mut inner);
                    (outer, length) = (outer.under(inner.condition), 3);
                }
                (Ident(word), _) if word == "else" => branch = otherwise,
                (Ident(word), _) if word == "use" && here().compiled.under_test != Truth::No => {
                    let tree = after.iter().take_while(|token| !is_mark(token, ';'));
                    let tree = tree.skip_while(|token| is_mark(token, ':')).cloned();
                    if let Ok(tree) = syn::parse2(tree.collect()) {
                        module.imports.add(&[], &tree);
                    }
                }
                (Ident(word), [Ident(name), end, ..]) if word == "mod" => {
                    let (mut inside, name) = (here(), name.to_string());
                    let name = name.trim_start_matches("r#");
                    if let Group(items) = end {
                        inside.modules.push(item.path.as_deref().unwrap_or(name));
                        self.scan_module(items.stream(), inside);
                    } else if inside.compiled.is_test_only() {
                        self.follow_module(name, item.path.as_deref(), &inside);
                    }
                    (length, last) = (3, end);
                }
                (Ident(word), [_, Ident(name), end @ Group(rules), ..])
                    if word == "macro_rules" =>
                {
                    let groups = rules.stream().into_iter().filter_map(|token| match token {
                        Group(group) => Some(group),
                        _ => None,
                    });
                    if here().compiled.under_test != Truth::No {
                        let bodies = groups.skip(1).step_by(2);
                        self.macros
                            .entry(name.to_string())
                            .or_default()
                            .extend(bodies);
                    }
                    (length, last) = (4, end);
                }
                (Ident(name), [bang, end @ Group(arguments), ..]) if is_mark(bang, '!') => {
                    let (name, mut inside) = (name.to_string(), here());
                    let lines = line_of(first)..=arguments.span().end().line;
                    match (&*name, arguments.stream().into_iter().next()) {
                        ("cfg_select", _) => self.scan_branches(arguments, &inside, module),
                        ("include", Some(Literal(file))) if inside.compiled.is_test_only() => {
                            let path = self.files[inside.file]
                                .path
                                .with_file_name(string_in(&file));
                            self.unread.push((path, inside.compiled));
                        }
                        _ => {
                            if name != "cfg_if" {
                                self.calls
                                    .push((name.clone(), lines.clone(), inside.clone()));
                                inside.in_macro.get_or_insert((name, lines));
                            }
                            self.scan(arguments.stream(), inside, module);
                        }
                    }
                    (length, last) = (3, end);
                }
                (Group(group), _) => self.scan(group.stream(), here(), module),
                _ => {}
            }
            rest = &rest[length..];
            if is_mark(last, ';') || matches!(last, Group(g) if g.delimiter() == Delimiter::Brace) {
                let Item {
                    condition,
                    attributes,
                    ..
                } = mem::take(&mut item);
                for (name, line, own) in attributes {
                    let position = outer.under(branch.and(condition).and(own));
                    module.attributes.push((name, line, position));
                }
                (branch, otherwise) = (Compiled::ALWAYS, branch.and(condition.negated()));
            }
        }
    }

    /// Scans the `CONDITION => { .. }` of a `cfg_select!`.
    fn scan_branches(&mut self, branches: &Group, outer: &Position, module: &mut Module) {
        let (mut head, mut otherwise) = (Vec::new(), Compiled::ALWAYS);
        for token in branches.stream() {
            match (&head[..], token) {
                ([condition @ .., _, arrow], TokenTree::Group(body)) if is_mark(arrow, '>') => {
                    let condition = self.evaluate(condition, outer.file);
                    self.scan(body.stream(), outer.under(otherwise.and(condition)), module);
                    (head, otherwise) = (Vec::new(), otherwise.and(condition.negated()));
                }
                (_, token) if is_mark(&token, ',') => head.clear(),
                (_, token) => head.push(token),
            }
        }
    }

    fn evaluate(&self, condition: &[TokenTree], file: usize) -> Compiled {
        let mut compiled = Compiled {
            now: self.cfg.holds(condition, self.cfg.is_test),
            under_test: self.cfg.holds(condition, true),
            needs_test_at: None,
        };
        let first = condition.first().filter(|_| compiled.is_test_only());
        compiled.needs_test_at = first.map(|token| (file, line_of(token)));
        compiled
    }

    /// Adds to `item` an attribute that applies if `applies` does.
    fn note_attribute(
        &self,
        tokens: &[TokenTree],
        applies: Compiled,
        file: usize,
        item: &mut Item,
    ) {
        match tokens {
            [TokenTree::Ident(name), ..] if name == "doc" => {}
            [TokenTree::Ident(name), _] if name == "cfg" => {
                let holds = self.evaluate(tokens, file);
                let mut condition = applies.and(holds.negated()).negated();
                condition.needs_test_at = holds.needs_test_at;
                item.condition = item.condition.and(condition);
            }
            [TokenTree::Ident(name), TokenTree::Group(list)] if name == "cfg_attr" => {
                let list = Vec::from_iter(list.stream());
                let mut parts = comma_separated(&list);
                let applies = applies.and(self.evaluate(parts.next().unwrap_or_default(), file));
                parts.for_each(|part| self.note_attribute(part, applies, file, item));
            }
            [TokenTree::Ident(name), _, path] if name == "path" => {
                if applies.under_test != Truth::No {
                    item.path.get_or_insert(string_in(path));
                }
            }
            [first, ..] => {
                let words = tokens.iter().filter(|t| matches!(t, TokenTree::Ident(_)));
                let name = words.map(ToString::to_string).collect();
                item.attributes.push((name, line_of(first), applies));
            }
            [] => {}
        }
    }

    /// Queues the file of `mod NAME;`.
    fn follow_module(&mut self, name: &str, path: Option<&str>, at: &Position) {
        let parent = &self.files[at.file].path;
        let beside = parent.parent().unwrap_or(Path::new(""));
        // The modules of `a.rs` are in `a/`, unless it is a crate's root or was named by `#[path]`.
        let is_root = at.file == 0 || path.is_some() && at.modules.as_os_str().is_empty();
        let folders = [parent.with_extension(""), beside.to_owned()];
        let names = match path {
            Some(path) => vec![path.to_owned()],
            None => vec![format!("{name}.rs"), format!("{name}/mod.rs")],
        };
        let in_folder = |folder: &PathBuf| {
            let mut files = names.iter().map(|name| folder.join(&at.modules).join(name));
            files.find(|file| file.is_file())
        };
        let file = folders[usize::from(is_root)..].iter().find_map(in_folder);
        self.unread.extend(file.map(|file| (file, at.compiled)));
    }
}
