//! The kinds of target. A *target* is what a system test drives: a container, a VM or a board.
//!
//! A [`Launcher`] starts a [`Backend`], which is particular to one kind of target. A [`Target`]
//! wraps it in all that is the same for every kind, and is what a test gets.

mod backend;
mod choose;
mod console;
mod docker;
mod kernel;
mod linux;
mod local_file;
mod remote_shell;
mod rpc_client;
mod secrets;
mod ssh_connection;
mod ssh_host;
mod target;

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use backend::{Backend, Capability, Launcher, Upload};
pub use console::Console;
pub(crate) use secrets::Secrets;
pub use ssh_connection::{Sftp, Ssh};
pub use target::Target;
pub(crate) use target::fresh_backend;

pub use crate::config::TargetOptions;
use crate::error::Error;
pub use crate::os::{Deadline, Output, Streams};

/// How long a command may take, unless its caller says.
pub const EXECUTE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a target may take to start or restart, unless the settings say.
pub const BOOT_TIMEOUT: Duration = Duration::from_secs(120);

/// The next step when a target has died.
const RESTART_HELP: &str = "look at the target's log (--plugin log); a restart brings it back";

/// Locks `mutex` even after a panic, which must not keep a target from being torn down.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn file_refused(verb: &str, path: &str, why: impl Display) -> Error {
    Error::cannot_run(
        format!("cannot {verb} {path} on the target: {why}"),
        "name a file in a folder that exists there, and check the free space",
    )
}
