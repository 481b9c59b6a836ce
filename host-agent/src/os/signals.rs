//! Turns the signals that ask the agent to stop into a flag, which its loops check.

use std::sync::atomic::{AtomicBool, Ordering};

use libc::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Turns Ctrl-C, SIGTERM and SIGHUP into [`interrupted`], so that a run can end in good order.
pub fn catch_interrupts() {
    extern "C" fn on_signal(_: libc::c_int) {
        interrupt();
    }
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // SAFETY: `on_signal` only stores to an atomic, which a signal handler may do.
        unsafe { libc::signal(signal, on_signal as *const () as libc::sighandler_t) };
    }
}

/// Asks every loop to end as it would after Ctrl-C.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Whether the user has asked us to stop. Every loop that waits looks here at least every 100 ms.
pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}
