//! Captures what system tests print, and keeps them from ending the process before the report.
//!
//! An *attempt* is a call of `exit` or `abort` by a test. Its thread is put to sleep.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicI32, AtomicU8, Ordering};
use std::time::Duration;

/// Standard output and standard error as they were before the first [`OutputCapture`].
static OWN_OUTPUT: std::sync::OnceLock<[File; 2]> = std::sync::OnceLock::new();
/// The thread that has an [`OutputCapture`], or 0.
static CAPTURING_THREAD: AtomicI32 = AtomicI32::new(0);

const EXITED: u8 = 1;
const ABORTED: u8 = 2;
static ATTEMPT: AtomicU8 = AtomicU8::new(0);

/// How long the reports may take after an attempt, whose thread may hold any lock.
const REPORT_TIMEOUT: Duration = Duration::from_secs(60);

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

fn suspend_attempt(attempt: u8) {
    let (capturer @ 1.., Some([_, error])) =
        (CAPTURING_THREAD.load(Ordering::SeqCst), own_output())
    else {
        return;
    };
    if capturer != this_thread() {
        ATTEMPT.store(attempt, Ordering::SeqCst);
        std::thread::sleep(REPORT_TIMEOUT);
    }
    let _ = rustix::io::write(error, b"error: a test or a plugin ended the process\n");
    exit_at_once(crate::error::exit::FAILED);
}

/// The real standard output and standard error, once there has been an [`OutputCapture`].
pub fn own_output() -> Option<&'static [File; 2]> {
    OWN_OUTPUT.get()
}

/// While this lives, standard output and standard error lead to a file, and no other thread can end
/// the process: see [`attempt_to_end`]. For running a user's tests.
#[derive(Debug)]
pub struct OutputCapture(());

impl OutputCapture {
    /// Redirects both to `file`.
    pub fn to(file: &File) -> io::Result<Self> {
        extern "C" fn on_exit() {
            suspend_attempt(EXITED);
        }
        extern "C" fn on_abort(_: libc::c_int) {
            suspend_attempt(ABORTED);
        }

        use std::os::fd::AsFd;
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        let error = io::stderr().as_fd().try_clone_to_owned()?;
        if OWN_OUTPUT.set([output.into(), error.into()]).is_ok() {
            // SAFETY: the functions live as long as the process, and make only calls that a signal
            // handler may make.
            unsafe {
                libc::atexit(on_exit);
                libc::signal(libc::SIGABRT, on_abort as *const () as libc::sighandler_t);
            }
        }
        let capture = Self(());
        CAPTURING_THREAD.store(this_thread(), Ordering::SeqCst);
        rustix::stdio::dup2_stdout(file)?;
        rustix::stdio::dup2_stderr(file)?;
        Ok(capture)
    }
}

impl Drop for OutputCapture {
    fn drop(&mut self) {
        if let Some([output, error]) = own_output() {
            // Both are open, so neither call can fail.
            let _ = rustix::stdio::dup2_stdout(output).and(rustix::stdio::dup2_stderr(error));
        }
        CAPTURING_THREAD.store(0, Ordering::SeqCst);
    }
}
