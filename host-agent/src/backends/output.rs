//! What a command gave.

use std::io::{self, Write};

use super::Streams;
use crate::error::{Error, Result};

/// The most that is collected from each stream.
const LIMIT: usize = 64 << 20;

/// The exit code and output of a command that has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// Its exit code: 128 + N after signal N, and 127 if there is no such command.
    pub code: i32,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Output {
    /// Standard output as text. Invalid UTF-8 becomes U+FFFD.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// Standard error as text, without the space around it.
    pub fn stderr_text(&self) -> String {
        String::from_utf8_lossy(&self.stderr).trim().to_owned()
    }

    /// Standard output as text, or an error unless the exit code is 0.
    pub fn success(&self) -> Result<String> {
        match self.code {
            0 => Ok(self.text()),
            code => Err(Error::cannot_run(
                format!(
                    "the command exited with code {code}\n{}",
                    self.stderr_text()
                )
                .trim_end(),
                "read `code` in place of `success()` if it may fail",
            )),
        }
    }

    pub(super) fn collect(run: impl FnOnce(Streams) -> Result<i32>) -> Result<Self> {
        let mut output = Self::default();
        output.fill(run)?;
        Ok(output)
    }

    /// Like `collect`, but what came before an error is kept.
    pub(super) fn fill(&mut self, run: impl FnOnce(Streams) -> Result<i32>) -> Result<()> {
        self.code = run(Streams {
            stdout: &mut Limited(&mut self.stdout),
            stderr: &mut Limited(&mut self.stderr),
        })?;
        Ok(())
    }
}

struct Limited<'a>(&'a mut Vec<u8>);

impl Write for Limited<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > LIMIT {
            let limit = LIMIT >> 20;
            return Err(io::Error::other(format!(
                "the command printed over {limit} MiB"
            )));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
