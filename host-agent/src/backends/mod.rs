//! The thing that a system test drives: a container, a virtual machine or a board.
//!
//! A [`Launcher`] starts a [`Backend`], which is particular to one kind of target. A [`Target`]
//! wraps it in all that is the same for every kind, and is what a test gets.

mod backend;
mod caller;
mod console;
mod docker;
mod handle;
mod kernel;
mod linux;
mod local_file;
mod options;
mod secrets;
mod session;
mod shell;
mod ssh;

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use backend::{Backend, Capability, Launcher, Upload};
pub use console::Console;
pub use handle::Target;
pub(crate) use handle::fresh_backend;
pub use options::TargetOptions;
pub(crate) use secrets::Secrets;
pub use session::{Sftp, Ssh};

use crate::error::Error;
pub use crate::os::{Deadline, Output, Streams, run_program};

/// How long a command may take, unless its caller says.
pub const EXECUTE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a target may take to start or restart, unless the settings say.
pub const BOOT_TIMEOUT: Duration = Duration::from_secs(120);

/// The next step when a target has died.
const REVIVE: &str = "look at the target's log (--plugin log); a restart brings it back";

/// A test that panics must not keep its target from being torn down.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn file_refused(verb: &str, path: &str, why: impl Display) -> Error {
    Error::cannot_run(
        format!("cannot {verb} {path} on the target: {why}"),
        "name a file in a folder that exists there, and check the free space",
    )
}
