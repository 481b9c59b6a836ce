//! Commands and files that system tests on the host reach over the serial line, so that a kernel
//! needs no network stack for them. It takes the cargo feature `remote`.
//!
//! ```
//! use kharness::remote::{Command, Remote};
//! # fn create(_: &str) -> Result<(), &'static str> { Ok(()) }
//! # fn write(_: &str, _: u64, _: &[u8]) -> Result<(), &'static str> { Ok(()) }
//! # fn read(_: &str, _: u64, _: &mut [u8]) -> Result<usize, &'static str> { Ok(0) }
//!
//! fn greet(command: &mut Command) -> i32 {
//!     for name in command.arguments() {
//!         writeln!(command, "hello, {name}");
//!     }
//!     0
//! }
//!
//! // For `Platform::remote`.
//! static REMOTE: Remote = Remote { commands: &[("greet", greet)], create, write, read };
//! ```

mod link;

use core::fmt::{self, Arguments};

use kharness_protocol::frame::Key;
use kharness_protocol::remote::{CHUNK, MAX_WORDS, State, Verb};

use link::Link;

/// What a shell exits with when it finds no such command.
const NOT_FOUND: i32 = 127;

/// A command's name, and the function that runs it and gives its exit code.
pub type Entry = (&'static str, fn(&mut Command) -> i32);

/// A result whose error is shown to the user.
pub type FileResult<T = ()> = Result<T, &'static str>;

/// What a kernel offers to system tests. All of it runs on the thread that called
/// [`run`](crate::run), and may allocate and block.
#[derive(Clone, Copy)]
pub struct Remote {
    /// The commands.
    pub commands: &'static [Entry],
    /// Creates the file at a path, or empties it.
    pub create: fn(path: &str) -> FileResult,
    /// Writes all of `bytes` to a file.
    pub write: fn(path: &str, offset: u64, bytes: &[u8]) -> FileResult,
    /// Reads from a file and says how many bytes: 0 at its end.
    pub read: fn(path: &str, offset: u64, buffer: &mut [u8]) -> FileResult<usize>,
}

/// A running command: its arguments and its output. `write!` prints to its standard output.
pub struct Command<'a> {
    words: &'a str,
    link: &'a mut Link,
    unsent: heapless::Vec<u8, CHUNK>,
    is_stderr: bool,
}

impl<'a> Command<'a> {
    /// The words after the command's name.
    pub fn arguments(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        self.words.split('\0').skip(1)
    }

    /// Prints any bytes to standard output.
    pub fn write(&mut self, bytes: &[u8]) {
        self.print(false, bytes);
    }

    /// What `write!` calls. It cannot fail.
    pub fn write_fmt(&mut self, text: Arguments) {
        _ = fmt::write(&mut Text(self, false), text);
    }

    /// Prints a line to standard error.
    pub fn complain(&mut self, line: impl fmt::Display) {
        _ = fmt::write(&mut Text(self, true), format_args!("{line}\n"));
    }

    /// Whether the host has stopped waiting. The kernel serves nothing else until the command
    /// returns, so one that may take long should ask now and then.
    pub fn is_cancelled(&mut self) -> bool {
        self.flush();
        self.link.has_call()
    }

    fn print(&mut self, is_stderr: bool, bytes: &[u8]) {
        if is_stderr != self.is_stderr {
            self.flush();
            self.is_stderr = is_stderr;
        }
        for &byte in bytes {
            if self.unsent.is_full() {
                self.flush();
            }
            _ = self.unsent.push(byte);
        }
    }

    fn flush(&mut self) {
        if !self.unsent.is_empty() && self.send(None) && self.link.await_call() == Verb::Continue {
            self.link.take_call();
        }
    }

    /// Says whether anybody was listening.
    fn send(&mut self, code: Option<i32>) -> bool {
        let (is_stderr, is_wanted) = (self.is_stderr, !self.link.has_call());
        if is_wanted {
            self.link
                .reply(State::Printed { is_stderr, code }, &self.unsent);
        }
        self.unsent.clear();
        is_wanted
    }
}

/// One of a command's streams: standard error if the flag is set.
struct Text<'c, 'a>(&'c mut Command<'a>, bool);

impl fmt::Write for Text<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.print(self.1, text.as_bytes());
        Ok(())
    }
}

impl Remote {
    /// Answers the host's calls for as long as the machine runs.
    pub(crate) fn serve(&self, read: fn() -> Option<u8>, key: Key, anchor: u64) -> ! {
        let mut link = Link::new(read, key);
        link.reply(State::Booted { anchor }, &[]);
        let mut words = heapless::Vec::<u8, MAX_WORDS>::new();
        loop {
            let verb = link.await_call();
            let mut bytes = link.take_call();
            if let Verb::Words(kept) | Verb::Execute(kept) = verb {
                words.truncate(kept.into());
                // The host has checked the length.
                _ = words.extend_from_slice(&bytes);
            }
            let text = str::from_utf8(&words).unwrap_or_default();
            let count = match verb {
                Verb::Execute(_) => {
                    self.execute(text, &mut link);
                    continue;
                }
                Verb::Words(_) | Verb::Continue => Ok(0),
                Verb::Create => (self.create)(text).map(|()| 0),
                Verb::Write(offset) => (self.write)(text, offset, &bytes).map(|()| 0),
                Verb::Read(offset) => {
                    _ = bytes.resize(CHUNK, 0);
                    (self.read)(text, offset, &mut bytes)
                }
            };
            match count {
                Ok(count) => link.reply(State::Done, &bytes[..count]),
                Err(why) => link.reply(State::Refused, &why.as_bytes()[..why.len().min(CHUNK)]),
            }
        }
    }

    fn execute(&self, words: &str, link: &mut Link) {
        let mut command = Command {
            words,
            link,
            unsent: heapless::Vec::new(),
            is_stderr: false,
        };
        let name = words.split('\0').next().unwrap_or_default();
        let code = match self.commands.iter().find(|(known, _)| *known == name) {
            Some((_, run)) => run(&mut command),
            None => {
                command.complain(format_args!("{name}: not found. The kernel offers:"));
                for (known, _) in self.commands {
                    command.complain(format_args!("  {known}"));
                }
                NOT_FOUND
            }
        };
        command.send(Some(code));
    }
}
