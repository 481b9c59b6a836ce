//! The verdict, and the reports that are written from one stream of outcomes.
//!
//! A report holds no outcome in memory: each entry is written to a spool as it arrives, and the
//! head, which needs the totals, is put in front at the end.

pub(crate) mod destination;
pub mod github;
pub mod json;
mod junit;
mod tap;
pub mod text;
pub mod verdict;

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::outcome::Summary;
use destination::Destination;
use verdict::Entry;

/// The format of a [`Report`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// JUnit XML.
    Junit,
    /// Our own, described in [`json`].
    Json,
    /// The Test Anything Protocol, version 13.
    Tap,
}

/// One report file in the making.
pub struct Report {
    format: Format,
    path: PathBuf,
    destination: Destination,
    /// The entries so far, or why they could not be kept.
    spool: io::Result<BufWriter<File>>,
    entries: u64,
    suites: junit::Suites,
}

impl Report {
    /// Checks that `path` can be written and is none of `inputs`, and removes a stale report.
    pub fn open(format: Format, path: &Path, inputs: &[&Path]) -> Result<Self> {
        let (destination, spool) = Destination::open(path, inputs).map_err(|error| {
            Error::usage(
                format!("cannot write a report to {}: {error}", path.display()),
                "name another file, in a folder that exists and that you may write to",
            )
        })?;
        Ok(Self {
            format,
            path: path.to_owned(),
            destination,
            spool: Ok(BufWriter::with_capacity(64 * 1024, spool)),
            entries: 0,
            suites: junit::Suites::default(),
        })
    }

    /// Whether the report goes to standard output.
    pub fn takes_stdout(&self) -> bool {
        matches!(self.destination, Destination::Stdout)
    }

    /// Where it goes.
    pub(crate) fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Adds an entry. A failure to keep it is told by [`Self::finish`].
    pub fn add(&mut self, entry: &Entry) {
        let Ok(spool) = &mut self.spool else { return };
        self.entries += 1;
        let written = match self.format {
            Format::Junit => self.suites.write_case(spool, &entry.outcome),
            Format::Json => json::write_test(spool, self.entries, entry),
            Format::Tap => tap::write_test(spool, self.entries, &entry.outcome),
        };
        if let Err(error) = written {
            self.spool = Err(error);
        }
    }

    /// Writes the whole report. A regular file appears complete or not at all.
    pub fn finish(self, summary: Summary, elapsed: Duration) -> Result<()> {
        let written = self.spool.and_then(|spool| {
            let mut spool = spool.into_inner()?;
            spool.rewind()?;
            self.destination
                .write(|out: &mut dyn Write| match self.format {
                    Format::Junit => self.suites.write_report(out, &mut spool, elapsed),
                    Format::Json => json::write_report(out, &mut spool, summary, elapsed),
                    Format::Tap => tap::write_report(out, &mut spool, self.entries),
                })
        });
        written.map_err(|error| {
            Error::cannot_run(
                format!("cannot write the report {}: {error}", self.path.display()),
                "check that its folder is still there and that the disk has room",
            )
        })
    }
}

#[cfg(test)]
mod tests;
