//! Tells kharness's test attributes from those of Rust's own test harness.

use super::imports::Imports;

/// An attribute that makes a function part of the tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestAttribute {
    /// `#[kharness::test]`.
    Test,
    /// `#[kharness::setup]` or `#[kharness::teardown]`.
    Fixture,
    /// `#[test]`, or one that stands for it. Without libtest, the compiler drops the function.
    Plain,
}

impl TestAttribute {
    /// What the attribute of this path is, in a module that has `imports`.
    pub fn named(path: &[String], imports: &Imports) -> Option<Self> {
        let meanings = imports.expand(path);
        let kinds = meanings.iter().filter_map(|meaning| {
            match Vec::from_iter(meaning.iter().map(String::as_str))[..] {
                [.., "kharness", "test"] => Some(Self::Test),
                [.., "kharness", "setup" | "teardown"] => Some(Self::Fixture),
                ["test" | "test_case" | "rstest"]
                | ["test_case", "test_case"]
                | ["rstest", "rstest"]
                | [_, "prelude", _, "test" | "test_case"] => Some(Self::Plain),
                _ => None,
            }
        });
        kinds.min_by_key(|kind| *kind == Self::Plain)
    }
}
