//! What a kind of target has to provide.

use std::any::Any;
use std::fmt;
use std::io::{Read, Write};

use super::{Console, Deadline, Ssh, Streams};
use crate::error::Result;

/// Something that a target can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capability {
    /// It runs commands. Every target does.
    Exec,
    /// It takes and gives files. Every target does.
    FileTransfer,
    /// It restarts. Every target does.
    Restart,
    /// It has a POSIX `sh`.
    Shell,
    /// It hands out an [`Ssh`] session.
    Ssh,
    /// It hands out an [`Sftp`](super::Sftp) session.
    Sftp,
    /// It hands out its [`Console`].
    Console,
    /// A word that a custom target and its tests agree on.
    Custom(&'static str),
}

impl Capability {
    /// What every target can do.
    pub const ALWAYS: [Self; 3] = [Self::Exec, Self::FileTransfer, Self::Restart];
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exec => "exec",
            Self::FileTransfer => "file_transfer",
            Self::Restart => "restart",
            Self::Shell => "shell",
            Self::Ssh => "ssh",
            Self::Sftp => "sftp",
            Self::Console => "console",
            Self::Custom(word) => word,
        })
    }
}

/// A file on its way to a target.
pub struct Upload<'a> {
    /// Its bytes.
    pub content: &'a mut dyn Read,
    /// Whether it is a program.
    pub executable: bool,
}

/// A running target of one kind. Dropping it leaves nothing behind.
///
/// Tests see it through a [`Target`](super::Target), which adds all that is the same for every
/// kind. Each method returns soon after its deadline has passed.
pub trait Backend: Any + Send {
    /// Runs a program with these arguments, as they are, and gives its exit code. `words` is not
    /// empty. A target that dies meanwhile is an error, never an exit code.
    fn execute(&mut self, words: &[&str], streams: Streams, deadline: Deadline) -> Result<i32>;

    /// Creates or replaces the file at `path`.
    fn write_file(&mut self, path: &str, file: Upload, deadline: Deadline) -> Result<()>;

    /// Copies the file at `path` into `content`.
    fn read_file(&mut self, path: &str, content: &mut dyn Write, deadline: Deadline) -> Result<()>;

    /// Restarts the target, and returns once it takes commands again.
    fn restart(&mut self, deadline: Deadline) -> Result<()>;

    /// Makes the target as good as new for the next test, if that is quicker than to start
    /// another, and says whether it did.
    fn refresh(&mut self, _deadline: Deadline) -> Result<bool> {
        Ok(false)
    }

    /// What the target has logged since the last call.
    fn take_log(&mut self, _deadline: Deadline) -> Result<String> {
        Ok(String::new())
    }

    /// The session of a target that has [`Capability::Ssh`].
    fn ssh(&mut self) -> Option<Ssh> {
        None
    }

    /// The console of a target that has [`Capability::Console`].
    fn console(&mut self) -> Option<Console> {
        None
    }
}

/// Starts targets of one kind.
pub trait Launcher {
    /// What its targets can do beyond [`Capability::ALWAYS`]. Asked before any is started, so that
    /// a test that has to be skipped costs nothing and is listed as ignored, and again afterwards.
    fn capabilities(&self) -> Vec<Capability>;

    /// Starts a fresh target, and returns once it takes commands.
    fn launch(&mut self, deadline: Deadline) -> Result<Box<dyn Backend>>;

    /// For `kharness target`: takes a target that exists already as it is, without a reset.
    fn attach(&mut self, deadline: Deadline) -> Result<Box<dyn Backend>> {
        self.launch(deadline)
    }
}
