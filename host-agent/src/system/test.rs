//! One system test.

use std::fmt::Display;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use kharness_protocol::registry::Description;

use super::{Capability, Target};
use crate::outcome::Place;

/// What a test's function returns: nothing, or a `Result`.
pub trait TestResult {
    /// Why the test failed, if it did.
    fn problem(self) -> Option<String>;
}

impl TestResult for () {
    fn problem(self) -> Option<String> {
        None
    }
}

impl<E: Display> TestResult for Result<(), E> {
    fn problem(self) -> Option<String> {
        self.err().map(|error| format!("{error:#}"))
    }
}

type Body = dyn Fn(&Target) -> Option<String> + Send + Sync;

/// A function that takes a target, and what it needs.
pub struct Test {
    pub(crate) name: String,
    pub(crate) category: String,
    pub(crate) place: Place,
    pub(crate) requires: Vec<Capability>,
    pub(crate) ignored: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) body: Arc<Body>,
}

impl Test {
    /// A test named after its function's path in the crate. Its category is the first module that
    /// is not `tests`, or else the crate.
    #[track_caller]
    pub fn new<R: TestResult>(function: impl Fn(&Target) -> R + Send + Sync + 'static) -> Self {
        let path = std::any::type_name_of_val(&function);
        let name = path.split_once("::").map_or(path, |(_, name)| name);
        let module = path.rsplit_once("::").map_or(path, |(module, _)| module);
        let caller = Location::caller();
        Self {
            name: name.to_owned(),
            category: Description::parse(module).category().to_owned(),
            place: Place {
                file: caller.file().to_owned(),
                line: caller.line(),
            },
            requires: Vec::new(),
            ignored: None,
            timeout: None,
            body: Arc::new(move |target| function(target).problem()),
        }
    }

    /// Gives it another name, which a closure needs.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Skips it on a target that lacks any of these.
    pub fn requires(mut self, capabilities: impl IntoIterator<Item = Capability>) -> Self {
        self.requires.extend(capabilities);
        self
    }

    /// Runs it only under `--ignored` or `--include-ignored`.
    pub fn ignore(mut self, why: impl Into<String>) -> Self {
        self.ignored = Some(why.into());
        self
    }

    /// Gives it a time limit that beats `--timeout`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}
