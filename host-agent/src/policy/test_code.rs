//! Finds the test code in one file, and the calls that it makes.
//!
//! *Test code* is a test or fixture, a module that is named for tests or has `#[cfg(test)]`, and a
//! private function that only those call.

use std::collections::{HashMap, HashSet};
use std::mem::{replace, take};

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Block, Expr, Item, Token};

use crate::image::source::{Imports, Name, TestAttribute};

/// A place that calls a function, or names one so that something else may call it.
pub(super) struct Call {
    path: Name,
    is_method: bool,
    pub line: usize,
    pub statement_line: usize,
    /// The outermost function around it.
    caller: Option<String>,
    in_test_code: bool,
}

/// What one file holds.
#[derive(Default)]
pub struct Scan {
    /// The number of functions with `#[kharness::test]`.
    pub tests: usize,
    /// The lines of the `check!`, `require!` and `assert!` calls of all forms in test code.
    pub checks: Vec<usize>,
    pub(super) imports: Imports,
    pub(super) plain_tests: Vec<usize>,
    calls: Vec<Call>,
    /// Each free function, and whether it is private.
    functions: HashMap<String, bool>,
}

pub(super) fn is_named_for_tests(name: &str) -> bool {
    matches!(name, "test" | "tests") || name.ends_with("_tests") || name.ends_with("_test")
}

impl Scan {
    pub(super) fn of(file: &syn::File, is_test_file: bool) -> Self {
        let mut visitor = Visitor {
            in_test_code: is_test_file,
            module_imports: imports_of(&file.items),
            ..Visitor::default()
        };
        visitor.visit_file(file);
        visitor.scan
    }

    /// The calls in tests, in test modules, and in private functions that only those reach.
    pub(super) fn calls_in_test_code(&self) -> impl Iterator<Item = &Call> {
        let is_private = |name: &String| self.functions.get(name) == Some(&true);
        let mut callees: HashMap<&String, Vec<&String>> = HashMap::new();
        let (mut from_tests, mut from_kernel) = (Vec::new(), Vec::new());
        for call in self.calls.iter().filter(|call| !call.is_method) {
            let callee = call.path.last().filter(|name| is_private(name));
            match &call.caller {
                _ if call.in_test_code => from_tests.extend(callee),
                Some(caller) if is_private(caller) => {
                    callees.entry(caller).or_default().extend(callee)
                }
                _ => from_kernel.extend(callee),
            }
        }
        let [by_tests, by_kernel] = [from_tests, from_kernel].map(|mut waiting| {
            let mut reached = HashSet::new();
            while let Some(name) = waiting.pop() {
                if reached.insert(name) {
                    waiting.extend(callees.get(name).into_iter().flatten());
                }
            }
            reached
        });
        let is_helper = move |name: &String| by_tests.contains(name) && !by_kernel.contains(name);
        let calls = self.calls.iter();
        calls.filter(move |call| call.in_test_code || call.caller.as_ref().is_some_and(&is_helper))
    }

    /// The lines at which test code calls `fault::sweep`.
    pub fn sweeps(&self) -> impl Iterator<Item = usize> {
        let calls = self.calls_in_test_code().filter(|call| !call.is_method);
        let is_sweep = |name: &Name| name.ends_with(&["fault".into(), "sweep".into()]);
        calls
            .filter(move |call| self.imports.expand(&call.path).iter().any(is_sweep))
            .map(|call| call.line)
    }

    /// The functions that `call` may mean, by this file's imports and all files' `renames`.
    pub(super) fn meanings(&self, call: &Call, renames: &Imports) -> Vec<Name> {
        if call.is_method {
            return vec![call.path.clone()];
        }
        let mut meanings = self.imports.expand(&call.path);
        let mut next = 0;
        while let Some(name) = meanings.get(next).and_then(|path| path.last()).cloned() {
            let is_own = next == 0 && call.path.len() == 1 && self.functions.contains_key(&name);
            for original in renames.paths_of(&name) {
                if !is_own && !meanings.contains(original) {
                    meanings.push(original.clone());
                }
            }
            next += 1;
        }
        meanings
    }
}

#[derive(Default)]
struct Visitor {
    scan: Scan,
    in_test_code: bool,
    /// The imports of the current module only, which decide what an attribute means.
    module_imports: Imports,
    caller: Option<String>,
    variables: HashSet<String>,
    statement_line: usize,
}

fn imports_of(items: &[Item]) -> Imports {
    let mut imports = Imports::default();
    for item in items {
        if let Item::Use(import) = item {
            imports.add(&[], &import.tree);
        }
    }
    imports
}

fn name_of(path: &syn::Path) -> Name {
    let segments = path.segments.iter();
    segments.map(|s| s.ident.unraw().to_string()).collect()
}

fn has_word(tokens: TokenStream, wanted: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == wanted,
        TokenTree::Group(group) => has_word(group.stream(), wanted),
        _ => false,
    })
}

impl Visitor {
    fn record_call(&mut self, path: Name, is_method: bool, span: Span) {
        self.scan.calls.push(Call {
            path,
            is_method,
            line: span.start().line,
            statement_line: self.statement_line,
            caller: self.caller.clone(),
            in_test_code: self.in_test_code,
        });
    }

    /// Whether this attribute makes its item test code. Notes tests of both kinds.
    fn marks_test_code(&mut self, meta: &syn::Meta) -> bool {
        let name = name_of(meta.path());
        if let syn::Meta::List(list) = meta {
            if name == ["cfg"] {
                let has = |word| has_word(list.tokens.clone(), word);
                return has("test") && !has("not") && !has("any");
            } else if name == ["cfg_attr"] {
                let metas = list.parse_args_with(Punctuated::<_, Token![,]>::parse_terminated);
                let applied = metas.iter().flatten().skip(1);
                return applied.filter(|meta| self.marks_test_code(meta)).count() > 0;
            }
        }
        let attribute = TestAttribute::named(&name, &self.module_imports);
        self.scan.tests += usize::from(attribute == Some(TestAttribute::Test));
        if attribute == Some(TestAttribute::Plain) {
            self.scan.plain_tests.push(meta.span().start().line);
        } else if let (Some(_), syn::Meta::List(options)) = (attribute, meta) {
            // The values of listed cases are test code too.
            self.within(&[], true, |visitor| {
                visitor.search_tokens(options.tokens.clone())
            });
        }
        attribute.is_some()
    }

    /// Walks an item, as test code if it lies in some, `is_test` says so or `attributes` do.
    fn within(&mut self, attributes: &[Attribute], is_test: bool, visit: impl FnOnce(&mut Self)) {
        let marks = attributes.iter().filter(|a| self.marks_test_code(&a.meta));
        let is_test = marks.count() > 0 || is_test || self.in_test_code;
        let outer = replace(&mut self.in_test_code, is_test);
        visit(self);
        self.in_test_code = outer;
    }

    /// For a macro with a syntax of its own: finds `path(..)`, `.method(..)` and attributes.
    fn search_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut span, mut is_method) = (Name::new(), Span::call_site(), false);
        let (mut punctuation, outer) = (String::new(), self.in_test_code);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(word) => {
                    if punctuation != "::" && !(punctuation.is_empty() && path == ["fn"]) {
                        (path, is_method) = (Name::new(), punctuation == ".");
                    }
                    path.push(word.unraw().to_string());
                    span = word.span();
                }
                TokenTree::Group(group) if punctuation.ends_with('#') => {
                    let meta = syn::parse2(group.stream());
                    self.in_test_code |= meta.is_ok_and(|meta| self.marks_test_code(&meta));
                }
                TokenTree::Group(group) => {
                    let callee = take(&mut path);
                    let is_call = group.delimiter() == Delimiter::Parenthesis
                        && punctuation.is_empty()
                        && callee.first().is_some_and(|first| first != "fn");
                    if is_call {
                        self.record_call(callee, is_method, span);
                    }
                    self.search_tokens(group.stream());
                    if group.delimiter() == Delimiter::Brace {
                        self.in_test_code = outer;
                    }
                }
                TokenTree::Literal(_) => path.clear(),
            }
            punctuation.clear();
        }
        self.in_test_code = outer;
    }
}

impl<'ast> Visit<'ast> for Visitor {
    fn visit_item_mod(&mut self, module: &'ast syn::ItemMod) {
        let items = module.content.as_ref().map_or(&[][..], |(_, items)| items);
        let is_test = is_named_for_tests(&module.ident.to_string());
        self.within(&module.attrs, is_test, |visitor| {
            let outer = replace(&mut visitor.module_imports, imports_of(items));
            visit::visit_item_mod(visitor, module);
            visitor.module_imports = outer;
        });
    }

    fn visit_item_fn(&mut self, function: &'ast syn::ItemFn) {
        let name = function.sig.ident.unraw().to_string();
        let is_private = matches!(function.vis, syn::Visibility::Inherited);
        self.scan.functions.insert(name.clone(), is_private);
        let outer_caller = self.caller.clone();
        self.caller.get_or_insert(name);
        let outer_variables = take(&mut self.variables);
        self.within(&function.attrs, false, |visitor| {
            visit::visit_item_fn(visitor, function)
        });
        (self.caller, self.variables) = (outer_caller, outer_variables);
    }

    fn visit_item_use(&mut self, import: &'ast syn::ItemUse) {
        self.scan.imports.add(&[], &import.tree);
    }

    fn visit_stmt(&mut self, statement: &'ast syn::Stmt) {
        let outer = replace(&mut self.statement_line, statement.span().start().line);
        visit::visit_stmt(self, statement);
        self.statement_line = outer;
    }

    fn visit_local(&mut self, local: &'ast syn::Local) {
        // In `let init = init();` the call comes before the variable.
        local
            .init
            .iter()
            .for_each(|init| self.visit_local_init(init));
        self.visit_pat(&local.pat);
    }

    fn visit_pat_ident(&mut self, pattern: &'ast syn::PatIdent) {
        self.variables.insert(pattern.ident.unraw().to_string());
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_expr_path(&mut self, expression: &'ast syn::ExprPath) {
        let name = name_of(&expression.path);
        if !matches!(name.as_slice(), [only] if self.variables.contains(only)) {
            self.record_call(name, false, expression.path.span());
        }
    }

    fn visit_expr_method_call(&mut self, call: &'ast syn::ExprMethodCall) {
        self.record_call(
            vec![call.method.unraw().to_string()],
            true,
            call.method.span(),
        );
        visit::visit_expr_method_call(self, call);
    }

    fn visit_macro(&mut self, call: &'ast syn::Macro) {
        let name = name_of(&call.path).pop().unwrap_or_default();
        let family = name.split('_').next().unwrap_or_default();
        let is_check = matches!(family, "check" | "require" | "assert" | "pending");
        if is_check && self.in_test_code {
            self.scan.checks.push(call.path.span().start().line);
        }

        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        if let Ok(arguments) = arguments {
            arguments.iter().for_each(|a| self.visit_expr(a));
        } else if let Ok(statements) = call.parse_body_with(Block::parse_within) {
            statements.iter().for_each(|s| self.visit_stmt(s));
        } else {
            self.search_tokens(call.tokens.clone());
        }
    }
}
