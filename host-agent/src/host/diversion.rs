//! Captures all that this process prints, while it runs a user's tests.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

/// Standard output and standard error as they were before the first [`Diversion`].
static OWN_OUTPUT: std::sync::OnceLock<[File; 2]> = std::sync::OnceLock::new();
static DIVERTED: AtomicBool = AtomicBool::new(false);

/// Where our own words go, once there has been a [`Diversion`].
pub fn own_output() -> Option<&'static [File; 2]> {
    OWN_OUTPUT.get()
}

/// While this lives, standard output and standard error lead to a file, and a call of
/// [`std::process::exit`] fails the process whatever its code. For running a user's tests.
#[derive(Debug)]
pub struct Diversion(());

impl Diversion {
    /// Diverts both to `file`.
    pub fn to(file: &File) -> io::Result<Self> {
        extern "C" fn refuse_exit() {
            if let (true, Some([_, error])) = (DIVERTED.load(Ordering::SeqCst), own_output()) {
                let _ = rustix::io::write(error, b"error: a test ended the process\n");
                // SAFETY: `_exit` has no preconditions.
                unsafe { libc::_exit(crate::error::exit::FAILED.into()) }
            }
        }

        use std::os::fd::AsFd;
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        let error = io::stderr().as_fd().try_clone_to_owned()?;
        if OWN_OUTPUT.set([output.into(), error.into()]).is_ok() {
            // SAFETY: the function lives as long as the process, and does not unwind.
            unsafe { libc::atexit(refuse_exit) };
        }
        let diversion = Self(());
        DIVERTED.store(true, Ordering::SeqCst);
        rustix::stdio::dup2_stdout(file)?;
        rustix::stdio::dup2_stderr(file)?;
        Ok(diversion)
    }
}

impl Drop for Diversion {
    fn drop(&mut self) {
        if let Some([output, error]) = own_output() {
            // Both are open, so neither call can fail.
            let _ = rustix::stdio::dup2_stdout(output).and(rustix::stdio::dup2_stderr(error));
        }
        DIVERTED.store(false, Ordering::SeqCst);
    }
}
