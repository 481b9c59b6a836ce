//! What Bazel asks of a test through its environment. Outside Bazel, it asks nothing.

use std::env;
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::config::{NameFilter, Shard};
use crate::error::{Error, Result};

const XML_OUTPUT: &str = "XML_OUTPUT_FILE";
const FILTER: &str = "TESTBRIDGE_TEST_ONLY";
const SHARD_COUNT: &str = "TEST_TOTAL_SHARDS";
const SHARD_INDEX: &str = "TEST_SHARD_INDEX";

fn path(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.trim().parse().ok()
}

/// Whether this is a test under Bazel, which hands one filter to many programs.
pub fn is_running_us() -> bool {
    path("TEST_SRCDIR").is_some() || junit_file().is_some()
}

/// Where Bazel expects the JUnit report.
pub fn junit_file() -> Option<PathBuf> {
    path(XML_OUTPUT)
}

/// Where the whole console is to be kept.
pub fn console_file() -> Option<PathBuf> {
    Some(path("TEST_UNDECLARED_OUTPUTS_DIR")?.join("console.log"))
}

/// How long we may run, which leaves time to write reports before Bazel's own limit.
pub fn time_allowed() -> Option<Duration> {
    // The variable has too plain a name to be obeyed anywhere else.
    let limit = Duration::from_secs(number("TEST_TIMEOUT").filter(|_| is_running_us())? as u64);
    let margin = (limit / 10).clamp(Duration::from_secs(1), Duration::from_secs(5));
    (!limit.is_zero()).then(|| limit - margin.min(limit / 2))
}

/// Keeps a program that we start from filtering, sharding or reporting a second time.
pub fn hide_from(command: &mut Command) {
    for variable in [XML_OUTPUT, FILTER, SHARD_COUNT, SHARD_INDEX] {
        command.env_remove(variable);
    }
}

/// The tests that `--test_filter` and `shard_count` leave to this process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The filter, with `.` in place of each `::`.
    names: NameFilter,
    /// This process's shard.
    pub shard: Option<Shard>,
}

impl Selection {
    /// Reads the selection, and tells Bazel that its sharding is obeyed.
    pub fn from_environment() -> Result<Self> {
        let mut selection = Self::from_filter(&env::var(FILTER).unwrap_or_default());
        let Some(count) = number(SHARD_COUNT).and_then(NonZeroUsize::new) else {
            return Ok(selection);
        };
        let help = "leave the TEST_SHARD variables to Bazel";
        let index = number(SHARD_INDEX).filter(|&index| index < count.get());
        let wrong = || Error::usage(format!("{SHARD_INDEX} is not a number below {count}"), help);
        let index = index.ok_or_else(wrong)?;
        selection.shard = Some(Shard { index, count });
        if let Some(status) = path("TEST_SHARD_STATUS_FILE") {
            let touched = File::options().create(true).append(true).open(&status);
            touched.map_err(|error| {
                Error::usage(format!("cannot write {}: {error}", status.display()), help)
            })?;
        }
        Ok(selection)
    }

    /// Reads `a,b,-c`. A `*` at either end of a part is what other frameworks need, and is dropped.
    fn from_filter(filter: &str) -> Self {
        let mut selection = Self::default();
        for part in filter
            .split(',')
            .map(str::trim)
            .filter(|part| !part.is_empty())
        {
            let (list, part) = match part.strip_prefix('-') {
                Some(part) => (&mut selection.names.skip, part),
                None => (&mut selection.names.filters, part),
            };
            list.push(part.trim_matches('*').replace("::", "."));
        }
        selection
    }

    /// Whether any test may be left out.
    pub fn narrows(&self) -> bool {
        *self != Self::default()
    }

    /// Whether the test of this name is ours, for tests that cannot be listed ahead.
    /// `suite::test` and `suite.test` are one name.
    pub fn admits(&self, name: &str) -> bool {
        let name = name.replace("::", ".");
        // Every shard must come to the same number, on any machine.
        let hash = name.bytes().fold(0, |hash: u32, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        let is_ours = |shard: Shard| hash as usize % shard.count == shard.index;
        self.names.admits(&name) && self.shard.is_none_or(is_ours)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_takes_and_leaves_by_parts_of_a_name() {
        let selection = Selection::from_filter("disk::*, net ,-slow,");
        let names = ["disk.test_a", "net.test_a", "net.test_slow", "usb.test_a"];
        assert_eq!(
            names.map(|name| selection.admits(name)),
            [true, true, false, false]
        );
        assert!(!Selection::from_filter("").narrows());
    }
}
