//! Evaluates the conditions of `#[cfg(..)]` for the kernel's target.

use std::ops::Not;

use object::{Architecture, Object};
use proc_macro2::TokenTree;

/// Whether a condition holds. The order makes `min` mean "and", and `max` mean "or".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    /// It does not.
    No,
    /// It depends on something that the build folder does not record.
    Maybe,
    /// It does.
    Yes,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

/// Whether some code is compiled for the kernel's target.
#[derive(Clone, Copy)]
pub struct Compiled {
    /// As the crate was built.
    pub now: Truth,
    /// If it were built with `cfg(test)`.
    pub under_test: Truth,
    /// The file and line of the condition that needs `cfg(test)`, if one does.
    pub needs_test_at: Option<(usize, usize)>,
}

impl Compiled {
    /// Code under no condition.
    pub const ALWAYS: Self = Self {
        now: Truth::Yes,
        under_test: Truth::Yes,
        needs_test_at: None,
    };

    /// Code under both conditions.
    pub fn and(self, other: Self) -> Self {
        Self {
            now: self.now.min(other.now),
            under_test: self.under_test.min(other.under_test),
            needs_test_at: self.needs_test_at.or(other.needs_test_at),
        }
    }

    /// Code under the opposite condition.
    pub fn negated(self) -> Self {
        Self {
            now: !self.now,
            under_test: !self.under_test,
            needs_test_at: None,
        }
    }

    /// Whether only `cfg(test)` is missing.
    pub fn is_test_only(self) -> bool {
        self.now == Truth::No && self.under_test != Truth::No
    }
}

/// What one crate was compiled with.
pub struct Cfg<'a> {
    /// The target's name.
    pub target: &'a str,
    /// Its `target_arch`, if we know it.
    pub arch: Option<&'a str>,
    /// The options that cargo, the user and the build script set.
    pub set: &'a [String],
    /// Whether `test` was set.
    pub is_test: bool,
}

/// The `target_arch` of an ELF file.
pub fn target_arch(file: &object::File) -> Option<&'static str> {
    Some(match file.architecture() {
        Architecture::X86_64 => "x86_64",
        Architecture::I386 => "x86",
        Architecture::Aarch64 => "aarch64",
        Architecture::Arm => "arm",
        Architecture::Riscv64 => "riscv64",
        Architecture::Riscv32 => "riscv32",
        _ => return None,
    })
}

/// The parts of a list between its commas.
pub fn comma_separated(tokens: &[TokenTree]) -> impl Iterator<Item = &[TokenTree]> {
    let is_comma = |token: &TokenTree| matches!(token, TokenTree::Punct(p) if p.as_char() == ',');
    tokens.split(is_comma).filter(|part| !part.is_empty())
}

impl Cfg<'_> {
    /// Whether `condition` holds, with `test` set or not.
    pub fn holds(&self, condition: &[TokenTree], test: bool) -> Truth {
        match condition {
            [TokenTree::Ident(operator), TokenTree::Group(list)] => {
                let list = Vec::from_iter(list.stream());
                let parts = comma_separated(&list).map(|part| self.holds(part, test));
                match &*operator.to_string() {
                    "all" | "cfg" => parts.min().unwrap_or(Truth::Yes),
                    "any" => parts.max().unwrap_or(Truth::No),
                    "not" => !parts.min().unwrap_or(Truth::Maybe),
                    _ => Truth::Maybe,
                }
            }
            [TokenTree::Ident(name)] if name == "test" && test => Truth::Yes,
            [TokenTree::Ident(name)] => self.has(&name.to_string(), None),
            [TokenTree::Ident(name), _, TokenTree::Literal(value)] => {
                self.has(&name.to_string(), Some(value.to_string().trim_matches('"')))
            }
            _ => Truth::Maybe,
        }
    }

    fn has(&self, name: &str, value: Option<&str>) -> Truth {
        let in_target = |word| self.target.split('-').any(|part| part == word);
        match (name, value) {
            ("true" | "_", None) => Truth::Yes,
            ("target_os", Some("none")) => (!in_target("uefi")).into(),
            ("target_os" | "target_env" | "target_vendor", Some(word)) if !word.is_empty() => {
                in_target(word).into()
            }
            ("target_family", _) => Truth::No,
            ("target_arch", _) if self.arch.is_some() => (value == self.arch).into(),
            ("target_pointer_width", Some(bits)) if self.arch.is_some() => {
                (self.arch.is_some_and(|arch| arch.ends_with("64")) == (bits == "64")).into()
            }
            ("panic", _) => (value == Some("abort")).into(),
            _ if name.starts_with("target_") || name == "debug_assertions" => Truth::Maybe,
            _ => {
                let is_it = |option: &String| match option.split_once('=') {
                    Some((key, own)) => {
                        (key.trim(), Some(own.trim().trim_matches('"'))) == (name, value)
                    }
                    None => (option.trim(), None) == (name, value),
                };
                self.set.iter().any(is_it).into()
            }
        }
    }
}
