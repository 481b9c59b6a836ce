//! The agent's own standard streams, and the terminal that they may lead to.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

/// Standard input without a buffer, so that waiting for it misses no bytes.
pub fn stdin_file() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// The width of the terminal on standard output or standard error.
pub fn terminal_columns() -> Option<usize> {
    use rustix::termios::tcgetwinsize;
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stderr()));
    Some(size.ok()?.ws_col.into()).filter(|&columns| columns > 0)
}
