//! Turns the signals that ask the agent to stop into a flag, which its loops check.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Turns Ctrl-C, SIGTERM and SIGHUP into [`interrupted`], so that a run can end in good order.
pub fn catch_interrupts() {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))
            .expect("these signals can be caught");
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
