//! A test program's tests, and the kinds of target and the plugins that it brings.

use std::io::Write;

use clap::{ArgMatches, Args, Command};

use super::log_plugin::CaptureLog;
use super::{Result, Target, Test};
use crate::backends::Launcher;
use crate::error::Error;

/// Something that is done around each test, on any target.
///
/// Plugins start in the order listed and end in the reverse order. They know nothing of each
/// other. An error fails the test. What they write to `log` is part of the test's report.
pub trait Plugin {
    /// Called before the test, once the target is up.
    fn before(&mut self, _target: &Target, _log: &mut dyn Write) -> Result {
        Ok(())
    }

    /// Called after the test, however it ended, if [`Self::before`] succeeded.
    fn after(&mut self, _target: &Target, _log: &mut dyn Write) -> Result {
        Ok(())
    }
}

/// A type that is made from flags of its own, under a name that chooses it.
pub(crate) struct Extension<T: ?Sized> {
    pub name: &'static str,
    pub add_flags: fn(Command) -> Command,
    pub make: fn(&ArgMatches) -> std::result::Result<Box<T>, clap::Error>,
}

/// The tests of one test program.
pub struct Suite {
    pub(crate) tests: Vec<Test>,
    pub(crate) targets: Vec<Extension<dyn Launcher>>,
    pub(crate) plugins: Vec<Extension<dyn Plugin>>,
}

impl Suite {
    /// These tests, which run in this order.
    pub fn new(tests: impl IntoIterator<Item = Test>) -> Self {
        let suite = Self {
            tests: tests.into_iter().collect(),
            targets: Vec::new(),
            plugins: Vec::new(),
        };
        suite.plugin::<CaptureLog>("log")
    }

    /// Adds a kind of target, which `--target NAME` chooses. Its fields become flags.
    pub fn target<L: Launcher + Args + 'static>(mut self, name: &'static str) -> Self {
        self.targets.push(Extension {
            name,
            add_flags: L::augment_args,
            make: |flags| Ok(Box::new(L::from_arg_matches(flags)?)),
        });
        self
    }

    /// Adds a plugin, which `--plugin NAME` turns on. Its fields become flags.
    pub fn plugin<P: Plugin + Args + 'static>(mut self, name: &'static str) -> Self {
        self.plugins.push(Extension {
            name,
            add_flags: P::augment_args,
            make: |flags| Ok(Box::new(P::from_arg_matches(flags)?)),
        });
        self
    }

    /// Refuses names that would make a report or a filter ambiguous.
    pub(crate) fn check_names(&self) -> crate::error::Result<()> {
        let mut names = std::collections::HashSet::new();
        for Test { name, place, .. } in &self.tests {
            let fault = if !names.insert(name) {
                "is taken"
            } else if name.is_empty() || name.contains("{{closure}}") || name.contains('\n') {
                "is no name for a test"
            } else {
                continue;
            };
            let cause = format!("{place}: {name:?} {fault}");
            return Err(Error::usage(cause, "name the test with `.named(..)`"));
        }
        Ok(())
    }
}
