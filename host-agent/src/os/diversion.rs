//! Keeps a user's tests from printing past their report, and from ending the process before it.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicI32, AtomicU8, Ordering};
use std::time::Duration;

/// Standard output and standard error as they were before the first [`Diversion`].
static OWN_OUTPUT: std::sync::OnceLock<[File; 2]> = std::sync::OnceLock::new();
/// The thread that has a [`Diversion`], or 0.
static DIVERTER: AtomicI32 = AtomicI32::new(0);

const EXITED: u8 = 1;
const ABORTED: u8 = 2;
static ATTEMPT: AtomicU8 = AtomicU8::new(0);

/// How long the reports may take after an attempt, whose thread may hold any lock.
const GRACE: Duration = Duration::from_secs(60);

/// How a thread has tried to end the process. That thread stands still, and
/// [`std::process::exit`] no longer returns to anyone: use [`exit_at_once`].
pub fn attempt_to_end() -> Option<&'static str> {
    match ATTEMPT.load(Ordering::SeqCst) {
        EXITED => Some("it called `exit`"),
        ABORTED => Some("it aborted the process"),
        _ => None,
    }
}

/// Ends the process, and runs no exit handler.
pub fn exit_at_once(code: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

fn this_thread() -> i32 {
    // SAFETY: `gettid` has no preconditions.
    unsafe { libc::gettid() }
}

fn hold_back(attempt: u8) {
    let (diverter @ 1.., Some([_, error])) = (DIVERTER.load(Ordering::SeqCst), own_output()) else {
        return;
    };
    if diverter != this_thread() {
        ATTEMPT.store(attempt, Ordering::SeqCst);
        std::thread::sleep(GRACE);
    }
    let _ = rustix::io::write(error, b"error: a test or a plugin ended the process\n");
    exit_at_once(crate::error::exit::FAILED);
}

/// Where our own words go, once there has been a [`Diversion`].
pub fn own_output() -> Option<&'static [File; 2]> {
    OWN_OUTPUT.get()
}

/// While this lives, standard output and standard error lead to a file, and no other thread can end
/// the process: see [`attempt_to_end`]. For running a user's tests.
#[derive(Debug)]
pub struct Diversion(());

impl Diversion {
    /// Diverts both to `file`.
    pub fn to(file: &File) -> io::Result<Self> {
        extern "C" fn on_exit() {
            hold_back(EXITED);
        }
        extern "C" fn on_abort(_: libc::c_int) {
            hold_back(ABORTED);
        }

        use std::os::fd::AsFd;
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        let error = io::stderr().as_fd().try_clone_to_owned()?;
        if OWN_OUTPUT.set([output.into(), error.into()]).is_ok() {
            // SAFETY: the functions live as long as the process, and may run in a signal handler.
            unsafe {
                libc::atexit(on_exit);
                libc::signal(libc::SIGABRT, on_abort as *const () as libc::sighandler_t);
            }
        }
        let diversion = Self(());
        DIVERTER.store(this_thread(), Ordering::SeqCst);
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
        DIVERTER.store(0, Ordering::SeqCst);
    }
}
