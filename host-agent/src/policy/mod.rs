//! The test code policy: tests call no live boot code, and none is a plain `#[test]`.
//!
//! Each file is parsed on its own. Names are followed through `use`, but types are not resolved.

mod test_code;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;
use wildmatch::WildMatch;

use crate::config::Policy;
use crate::error::{Error, Result};
use crate::image::source::{Imports, MARKER, OptOuts};
pub use test_code::Scan;

const FORBIDDEN: [&str; 5] = ["init", "*_init", "boot_progress", "panic", "kharness::run"];
/// Methods of Rust's own library.
const ALWAYS_ALLOWED: [&str; 3] = ["*assume_init", "get_or_init", "get_or_try_init"];

/// A line that breaks the policy.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Breach {
    /// The file that it is in.
    pub file: PathBuf,
    /// Its line, from 1.
    pub line: usize,
    /// What is wrong.
    pub kind: BreachKind,
}

/// What is wrong with a line.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BreachKind {
    /// Test code calls a function that a pattern forbids.
    Call {
        /// The function, with imports followed.
        function: String,
        /// The pattern.
        pattern: String,
    },
    /// libtest's attribute, which nothing in a kernel looks for.
    PlainTest,
    /// An opt-out comment that does not say why.
    NoReason,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: ", self.file.display(), self.line)?;
        match &self.kind {
            BreachKind::Call { function, pattern } => {
                write!(
                    f,
                    "test code calls boot code: `{function}` matches `{pattern}`"
                )
            }
            BreachKind::PlainTest => {
                f.write_str("a plain #[test] never runs in a kernel: write #[kharness::test]")
            }
            BreachKind::NoReason => write!(f, "`{MARKER}` needs a reason after it"),
        }
    }
}

/// A Rust file, and what is in it.
pub struct Source {
    /// Its path, starting as the user gave it.
    pub path: PathBuf,
    /// Whether its name or folder says that it holds test code alone.
    pub is_test_file: bool,
    /// Its tests and calls.
    pub scan: Scan,
    opt_outs: OptOuts,
}

/// Parses the Rust files at or under `paths`, but for hidden folders and cargo's output.
pub fn read_sources(paths: &[PathBuf]) -> Result<Vec<Source>> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        let wanted = |entry: &walkdir::DirEntry| {
            let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            entry.depth() == 0 || !(hidden || is_build_folder(entry.path()))
        };
        for entry in WalkDir::new(path).into_iter().filter_entry(wanted) {
            let file = entry.map_err(|error| {
                let place = error.path().unwrap_or(path).display();
                let why = error
                    .io_error()
                    .map_or_else(|| error.to_string(), ToString::to_string);
                Error::usage(format!("cannot read {place}: {why}"), "check the path")
            })?;
            if file.path().extension().is_some_and(|e| e == "rs") && file.path().is_file() {
                files.push(file.into_path());
            }
        }
        if files.len() == before {
            return Err(Error::usage(
                format!("there is no Rust file at {}", path.display()),
                "name the kernel's source folder, or its .rs files",
            ));
        }
    }
    files.sort();
    files.dedup();
    files.into_iter().map(Source::read).collect()
}

fn is_build_folder(path: &Path) -> bool {
    let is_cargos = path.ends_with("target") || path.ends_with("vendor");
    let beside_manifest = is_cargos && path.with_file_name("Cargo.toml").exists();
    beside_manifest || path.join("CACHEDIR.TAG").exists()
}

impl Source {
    fn read(path: PathBuf) -> Result<Self> {
        let text = std::fs::read_to_string(&path).map_err(|error| {
            let cause = format!("cannot read {}: {error}", path.display());
            Error::usage(cause, "Rust source must be a readable UTF-8 file")
        })?;
        Self::parse(path, &text)
    }

    fn parse(path: PathBuf, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let file = syn::parse_file(text).map_err(|error| {
            let line = error.span().start().line;
            let cause = format!("{}:{line}: this is not Rust: {error}", path.display());
            Error::usage(cause, "make the file compile first")
        })?;
        let is_test_file = is_test_file(&path);
        let source = Self {
            is_test_file,
            scan: Scan::of(&file, is_test_file),
            opt_outs: OptOuts::find(text),
            path,
        };
        // The parser would otherwise keep every file's text.
        proc_macro2::extra::invalidate_current_thread_spans();
        Ok(source)
    }
}

/// Whether the file is, or lies in, a module or folder of its crate that is named for tests.
fn is_test_file(path: &Path) -> bool {
    let whole = path.canonicalize().ok();
    let inside = whole.as_deref().and_then(|whole| {
        let root = whole.ancestors().find(|f| f.join("Cargo.toml").exists())?;
        whole.strip_prefix(root).ok()
    });
    let modules = inside.unwrap_or(path).with_extension("");
    let mut names = modules.iter();
    names.any(|name| test_code::is_named_for_tests(&name.to_string_lossy()))
}

/// Every breach of `policy` in `sources`, in the order of files and lines.
pub fn breaches(sources: &[Source], policy: &Policy) -> Vec<Breach> {
    let forbidden: Vec<_> = match &policy.forbid {
        Some(patterns) => patterns.iter().map(|p| Pattern::new(p)).collect(),
        None => FORBIDDEN.map(Pattern::new).into(),
    };
    let allowed = policy
        .allow
        .iter()
        .map(String::as_str)
        .chain(ALWAYS_ALLOWED);
    let allowed: Vec<_> = allowed.map(Pattern::new).collect();
    let renames = Imports::renames_of(sources.iter().map(|source| &source.scan.imports));
    let judge = |function: &[String]| {
        let pattern = forbidden.iter().find(|p| p.matches(function))?;
        let is_allowed = allowed.iter().any(|p| p.matches(function));
        (!is_allowed).then(|| BreachKind::Call {
            function: function.join("::"),
            pattern: pattern.text.to_owned(),
        })
    };

    let mut breaches = Vec::new();
    for source in sources {
        let Source { scan, opt_outs, .. } = source;
        let mut add = |line, kind| {
            let file = source.path.clone();
            breaches.push(Breach { file, line, kind });
        };
        for call in scan.calls_in_test_code() {
            let excused = opt_outs.covers(call.line) || opt_outs.covers(call.statement_line);
            let meanings = scan.meanings(call, &renames);
            if !excused && let Some(kind) = meanings.iter().find_map(|name| judge(name)) {
                add(call.line, kind);
            }
        }
        for &line in scan.plain_tests.iter().filter(|&&l| !opt_outs.covers(l)) {
            add(line, BreachKind::PlainTest);
        }
        for &line in &opt_outs.without_reason {
            add(line, BreachKind::NoReason);
        }
    }
    breaches.sort();
    breaches.dedup();
    breaches
}

/// Matches the end of a path, segment by segment. `*` stands for any text within a segment.
struct Pattern<'a> {
    text: &'a str,
    segments: Vec<WildMatch>,
}

impl<'a> Pattern<'a> {
    fn new(text: &'a str) -> Self {
        let segments = text.trim().trim_start_matches("crate::").split("::");
        let segments = segments.map(WildMatch::new).collect();
        Self { text, segments }
    }

    fn matches(&self, path: &[String]) -> bool {
        let mut pairs = self.segments.iter().rev().zip(path.iter().rev());
        path.len() >= self.segments.len() && pairs.all(|(pattern, name)| pattern.matches(name))
    }
}
