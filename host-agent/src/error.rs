//! Why a command could not do its job, and the exit codes.

use std::fmt::Display;

/// The exit codes of the `kharness` command.
pub mod exit {
    /// Every test passed, or was skipped or pending.
    pub const PASSED: u8 = 0;
    /// A test failed, leaked, crashed or timed out.
    pub const FAILED: u8 = 1;
    /// Wrong use: an unknown category, no test selected, a bad file.
    pub const USAGE: u8 = 2;
    /// The tests could not be run: no QEMU, or the kernel never started.
    pub const CANNOT_RUN: u8 = 3;
}

/// A problem that is no test's fault. Each names its cause and the next step.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's input is wrong.
    #[error("{cause}\n  help: {help}")]
    Usage {
        /// What is wrong.
        cause: String,
        /// What to do about it.
        help: String,
    },
    /// The input is fine, but the machine or the kernel did not do its part.
    #[error("{cause}\n  help: {help}")]
    CannotRun {
        /// What went wrong.
        cause: String,
        /// What to do about it.
        help: String,
    },
}

/// The result of anything that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An [`Error::Usage`].
    pub fn usage(cause: impl Display, help: impl Display) -> Self {
        let (cause, help) = (cause.to_string(), help.to_string());
        Self::Usage { cause, help }
    }

    /// An [`Error::CannotRun`].
    pub fn cannot_run(cause: impl Display, help: impl Display) -> Self {
        let (cause, help) = (cause.to_string(), help.to_string());
        Self::CannotRun { cause, help }
    }

    /// What is wrong, without the next step.
    pub fn cause(&self) -> &str {
        let (Self::Usage { cause, .. } | Self::CannotRun { cause, .. }) = self;
        cause
    }

    /// Adds lines to the cause, such as what a program said.
    pub fn with_detail(mut self, detail: &str) -> Self {
        let (Self::Usage { cause, .. } | Self::CannotRun { cause, .. }) = &mut self;
        if !detail.trim().is_empty() {
            cause.extend(["\n", detail.trim_end()]);
        }
        self
    }

    /// The code that the command exits with.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Usage { .. } => exit::USAGE,
            Self::CannotRun { .. } => exit::CANNOT_RUN,
        }
    }
}
