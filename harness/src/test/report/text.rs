//! The run as text, for when no host is attached.
//!
//! Only the runner's own lines begin at the margin, so nothing that a test prints can be taken
//! for a result or for the summary line.

use core::fmt::{self, Write};
use core::time::Duration;

use kharness_protocol::event::{NoteKind, Part};
use kharness_protocol::summary::{Bucket, Summary};

use super::wire::write_bytes;
use crate::test::platform;
use crate::test::registry::Test;

const RUNNER: &str = "";
const NOTE: &str = "    ";
const LOG: &str = "  | ";

pub struct Console {
    quiet: bool,
    planned: u32,
    began: u32,
    summary: Option<Summary>,
    test: Option<&'static Test>,
    /// Whether the test's name is on the console, and whether the cursor is still behind it.
    announced: bool,
    after_name: bool,
    muted_note: bool,
    /// What the unfinished line began with.
    line: Option<&'static str>,
}

/// Writes text with a margin before each line.
struct Lines<'a>(&'a mut Console, &'static str);

impl Write for Lines<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let Self(console, margin) = self;
        for byte in text.bytes() {
            if console.line != Some(margin) {
                console.end_line();
                write_bytes(margin.as_bytes());
                console.line = Some(margin);
            }
            match byte {
                b'\n' => console.end_line(),
                b'\r' => {}
                _ if byte.is_ascii_control() && byte != b'\t' => write_bytes(b"?"),
                _ => write_bytes(&[byte]),
            }
        }
        Ok(())
    }
}

impl Console {
    pub const fn new() -> Self {
        Self {
            quiet: false,
            planned: 0,
            began: 0,
            summary: None,
            test: None,
            announced: false,
            after_name: false,
            muted_note: false,
            line: None,
        }
    }

    fn write(&mut self, margin: &'static str, text: fmt::Arguments) {
        _ = Lines(self, margin).write_fmt(text);
    }

    fn end_line(&mut self) {
        self.after_name = false;
        if self.line.take().is_some() {
            write_bytes(b"\r\n");
        }
    }

    /// Prints a line of the runner's own.
    pub fn say(&mut self, text: fmt::Arguments) {
        self.end_line();
        self.write(RUNNER, format_args!("{text}\n"));
    }

    pub fn plan(&mut self, planned: u32, quiet: bool) {
        (self.planned, self.quiet, self.began) = (planned, quiet, platform::micros());
        self.say(format_args!("kharness: running {planned} tests"));
    }

    pub fn begin(&mut self, test: &'static Test) {
        (self.test, self.announced) = (Some(test), false);
        if !self.quiet {
            self.announce();
        }
    }

    fn announce(&mut self) {
        if let Some(test) = self.test {
            self.end_line();
            self.write(RUNNER, format_args!("test {} ...", test.name()));
            (self.announced, self.after_name) = (true, true);
        }
    }

    pub fn finish(&mut self, test: &Test, bucket: Bucket) {
        self.summary.get_or_insert_default().add(bucket, 1);
        self.test = None;
        let word = match bucket {
            Bucket::Failed => "FAILED",
            Bucket::Leaked => "LEAKED",
            Bucket::QuotaLeaked => "QUOTA-LEAKED",
            _ if self.quiet => return,
            Bucket::Pending => "[STUB]",
            Bucket::Skipped => "skipped",
            Bucket::Passed => "ok",
        };
        if self.after_name {
            self.write(RUNNER, format_args!(" {word}\n"));
        } else {
            self.say(format_args!("test {} ... {word}", test.name()));
        }
    }

    pub fn note(&mut self, part: &Part) {
        if let Part::Open { kind, .. } = part {
            self.muted_note = self.quiet && matches!(kind, NoteKind::Reason | NoteKind::Remark);
        }
        if self.muted_note {
            return;
        }
        match part {
            Part::Open {
                kind, file, line, ..
            } => {
                if !self.announced {
                    self.announce();
                }
                self.end_line();
                if !file.is_empty() {
                    self.write(NOTE, format_args!("{file}:{line}: "));
                }
                if *kind == NoteKind::Panic {
                    self.write(NOTE, format_args!("panicked: "));
                }
            }
            Part::Text(text) => _ = Lines(self, NOTE).write_str(text),
            Part::Frames(frames) => {
                for &address in frames {
                    self.write(NOTE, format_args!("\n  at {:#x}", address as usize));
                }
            }
            Part::Phrase(phrase) => _ = Lines(self, NOTE).write_str(phrase.text()),
            Part::Replay { .. } | Part::Ledger { .. } | Part::OncePerPlace => {}
            Part::Step {
                side,
                action,
                frames,
            } => {
                let (indent, name) = if *side == 0 { (2, 'a') } else { (40, 'b') };
                let (words, address) = (action.words(), frames.first().map_or(0, |&a| a as usize));
                self.write(
                    NOTE,
                    format_args!("\n{:indent$}{name} {words} at {address:#x}", ""),
                );
            }
        }
    }

    pub fn log(&mut self, text: &str) {
        if !self.quiet {
            _ = Lines(self, LOG).write_str(text);
        }
    }

    /// Counts a fault that belongs to no test.
    pub fn fail_run(&mut self) {
        self.planned += 1;
        self.summary.get_or_insert_default().add(Bucket::Failed, 1);
        self.say(format_args!("test (run) ... FAILED"));
    }

    /// Ends the run after a crash. The tests that are left count as failed.
    pub fn abandon(&mut self) {
        match self.test {
            Some(test) => self.finish(test, Bucket::Failed),
            None => self.fail_run(),
        }
        let summary = self.summary.get_or_insert_default();
        let left = self.planned.saturating_sub(summary.total());
        summary.add(Bucket::Failed, left);
        if left > 0 {
            self.say(format_args!("kharness: {left} tests were not run"));
        }
        self.summarise();
    }

    /// Prints the summary line, and says whether the run passed.
    pub fn summarise(&mut self) -> bool {
        let summary = self.summary.unwrap_or_default();
        let micros = platform::micros().wrapping_sub(self.began);
        let elapsed = Duration::new((micros / 1_000_000).into(), micros % 1_000_000 * 1000);
        self.say(format_args!("{}", summary.line(elapsed)));
        !summary.is_red()
    }

    /// Whether every test so far was skipped.
    pub fn all_skipped(&self) -> bool {
        let summary = self.summary.unwrap_or_default();
        summary.count(Bucket::Skipped) == summary.total()
    }
}
