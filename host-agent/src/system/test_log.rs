//! Collects what each test prints and does on its target, in order, with secrets masked.

use std::fs::File;
use std::sync::Arc;

use crate::backends::Secrets;
use crate::clipped::Clipped;
use crate::error::{Error, Result};
use crate::os::{FileExt, OutputCapture};
use crate::outcome::Update;

/// A line waits for its end, so that no secret is cut in two, unless it grows to this length.
const LONGEST_LINE: usize = 1 << 20;

/// A nameless file that standard output and standard error go to.
pub(super) struct TestLog<'a> {
    pub file: Arc<File>,
    secrets: &'a Secrets,
    read_to: u64,
    unfinished_line: Vec<u8>,
    log: Clipped,
    _capture: OutputCapture,
}

impl<'a> TestLog<'a> {
    pub fn start(secrets: &'a Secrets) -> Result<Self> {
        let started = tempfile::tempfile().and_then(|file| Ok((OutputCapture::to(&file)?, file)));
        let (_capture, file) = started.map_err(|error| {
            let cause = format!("cannot capture the tests' output: {error}");
            Error::cannot_run(cause, "set TMPDIR to a folder that can be written to")
        })?;
        Ok(Self {
            file: Arc::new(file),
            secrets,
            read_to: 0,
            unfinished_line: Vec::new(),
            log: Clipped::default(),
            _capture,
        })
    }

    /// Passes on the lines that have been written so far.
    pub fn follow(&mut self, updates: &mut dyn FnMut(Update)) {
        let length = self.file.metadata().map_or(0, |file| file.len());
        let mut buffer = [0; 64 * 1024];
        while self.read_to < length
            && let Ok(count @ 1..) = self.file.read_at(&mut buffer, self.read_to)
        {
            self.read_to += count as u64;
            self.unfinished_line.extend(&buffer[..count]);
            match memchr::memrchr(b'\n', &self.unfinished_line) {
                Some(end) => self.pass_on(end + 1, updates),
                None if self.unfinished_line.len() < LONGEST_LINE => {}
                None => self.pass_on(self.unfinished_line.len(), updates),
            }
        }
    }

    /// The log of the test that has just ended.
    pub fn take(&mut self, updates: &mut dyn FnMut(Update)) -> String {
        let _ = std::io::Write::flush(&mut std::io::stdout());
        self.follow(updates);
        if !self.unfinished_line.is_empty() {
            self.unfinished_line.push(b'\n');
            self.pass_on(self.unfinished_line.len(), updates);
        }
        self.log.take()
    }

    fn pass_on(&mut self, count: usize, updates: &mut dyn FnMut(Update)) {
        let mut text = String::from_utf8_lossy(&self.unfinished_line[..count]).into_owned();
        self.unfinished_line.drain(..count);
        self.secrets.mask(&mut text);
        self.log.push(text.as_bytes());
        updates(Update::Console(text.into_bytes()));
    }
}
