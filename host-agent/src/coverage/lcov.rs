//! Which lines of which files ran, and the lcov format for that.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

/// For each file, the lines that have code, and whether each ran.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(pub(super) BTreeMap<PathBuf, BTreeMap<u32, bool>>);

impl Coverage {
    /// Keeps only the files that `wanted` accepts.
    pub fn only(mut self, wanted: impl Fn(&Path) -> bool) -> Self {
        self.0.retain(|file, _| wanted(file));
        self
    }

    /// Adds another run's lines. A line ran if it did in either.
    pub fn merge(&mut self, other: Self) {
        for (file, lines) in other.0 {
            let known = self.0.entry(file).or_default();
            for (number, ran) in lines {
                *known.entry(number).or_default() |= ran;
            }
        }
    }

    /// The number of lines that have code.
    pub fn lines(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    /// The number of lines that ran.
    pub fn reached(&self) -> usize {
        self.0.values().map(reached).sum()
    }
}

pub(super) fn reached(lines: &BTreeMap<u32, bool>) -> usize {
    lines.values().filter(|&&ran| ran).count()
}

/// An lcov tracefile, in which each count is 0 or 1.
impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (file, lines) in &self.0 {
            let file = file.display().to_string().replace(['\n', '\r'], " ");
            writeln!(f, "TN:\nSF:{file}")?;
            for (number, &ran) in lines {
                writeln!(f, "DA:{number},{}", u8::from(ran))?;
            }
            writeln!(
                f,
                "LF:{}\nLH:{}\nend_of_record",
                lines.len(),
                reached(lines)
            )?;
        }
        Ok(())
    }
}
