//! How an image lists its tests, so that the host can read them without booting it.
//!
//! [`SECTION`] is an array of C structs: the test's function, the context that this is called
//! with, the address of its description, the description's length (`u32`) and its [`flags`]
//! (`u32`). In version 1 there is no context.

use core::fmt;

/// The link section that holds the tests.
pub const SECTION: &str = "kharness_tests";

/// The name of each test's static begins with this, so a library's metadata shows that it has tests.
pub const ENTRY_NAME: &str = "__KHARNESS_TEST";

/// The bits of a test's flags.
pub mod flags {
    /// It has `#[ignore]`.
    pub const IGNORED: u32 = 1;
    /// It has `#[should_panic]`.
    pub const SHOULD_PANIC: u32 = 1 << 1;
    /// It wants a kernel to itself.
    pub const ISOLATE: u32 = 1 << 2;
    /// It has `requires`.
    pub const REQUIRES: u32 = 1 << 3;
    /// It has `timeout_ms`.
    pub const TIMEOUT: u32 = 1 << 4;
    /// It is in the image's own crate, so its name leaves the crate out.
    pub const ROOT_CRATE: u32 = 1 << 5;
    /// Its context is a Rust function, and its function only calls that.
    pub const RUST: u32 = 1 << 6;
    /// It has `expect_fault`.
    pub const EXPECT_FAULT: u32 = 1 << 7;
}

/// A test's description: these fields in this order, with a NUL between them.
/// A field that the test does not set is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Description<'a> {
    /// The path of its module, from the crate's name.
    pub module: &'a str,
    /// Its function's name, and for a listed case `::` and the case's.
    pub function: &'a str,
    own_category: &'a str,
    /// Its source file.
    pub file: &'a str,
    /// Its source line, in decimal.
    pub line: &'a str,
    /// Its timeout in milliseconds, in decimal.
    pub timeout_ms: &'a str,
    requires: &'a str,
    /// Why it is ignored.
    pub ignore_reason: &'a str,
    /// What its panic's message must contain.
    pub expected_panic: &'a str,
}

impl<'a> Description<'a> {
    /// Splits a description into its fields.
    pub fn parse(mut text: &'a str) -> Self {
        let [
            module,
            function,
            own_category,
            file,
            line,
            timeout_ms,
            requires,
            ignore_reason,
        ] = core::array::from_fn(|_| take_until(&mut text, 0));
        Self {
            module,
            function,
            own_category,
            file,
            line,
            timeout_ms,
            requires,
            ignore_reason,
            expected_panic: text,
        }
    }

    /// The name that users see, given the test's `flags`.
    pub fn name(&self, flags: u32) -> impl fmt::Display {
        let mut module = self.module;
        if flags & flags::ROOT_CRATE != 0 {
            take_segment(&mut module);
        }
        fmt::from_fn(move |f| {
            if !module.is_empty() {
                f.write_str(module)?;
                f.write_str("::")?;
            }
            f.write_str(self.function)
        })
    }

    /// Its own category, else the first module that is not `tests`, else the crate's name.
    pub fn category(&self) -> &'a str {
        if !self.own_category.is_empty() {
            return self.own_category;
        }
        let mut modules = self.module;
        let crate_name = take_segment(&mut modules);
        loop {
            match take_segment(&mut modules) {
                "tests" => {}
                "" => return crate_name,
                module => return module,
            }
        }
    }

    /// Each thing that it requires of the kernel.
    pub fn requirements(&self) -> impl Iterator<Item = &'a str> {
        let mut rest = self.requires;
        core::iter::from_fn(move || (!rest.is_empty()).then(|| take_until(&mut rest, b',')))
    }
}

/// Takes the text before an ASCII `separator`. `str::split` would cost a microcontroller 1 KiB.
fn take_until<'a>(text: &mut &'a str, separator: u8) -> &'a str {
    let end = text.bytes().position(|b| b == separator);
    let end = end.unwrap_or(text.len());
    let taken = text.get(..end).unwrap_or_default();
    *text = text.get(end + 1..).unwrap_or_default();
    taken
}

fn take_segment<'a>(path: &mut &'a str) -> &'a str {
    let segment = take_until(path, b':');
    take_until(path, b':');
    segment
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::*;

    #[test]
    fn the_default_category_is_the_first_module_that_is_not_tests() {
        for (text, category) in [
            ("kernel::tests::ob::names\0t", "ob"),
            ("kernel::mm::tests\0t", "mm"),
            ("kernel::tests\0t", "kernel"),
            ("kernel\0t", "kernel"),
            ("kernel::mm\0t\0own", "own"),
        ] {
            assert_eq!(Description::parse(text).category(), category);
        }
    }

    #[test]
    fn only_tests_of_other_crates_carry_their_crate() {
        let name = |text, flags| Description::parse(text).name(flags).to_string();
        assert_eq!(name("k::tests::ob\0t", flags::ROOT_CRATE), "tests::ob::t");
        assert_eq!(name("k\0t", flags::ROOT_CRATE), "t");
        assert_eq!(name("driver::tests\0t", 0), "driver::tests::t");
    }
}
