//! The kernel's log. Each line belongs to a subsystem, which a test can quiet or listen to.

use core::fmt::{self, Write};

use crate::arch::serial;
use crate::sched::Lock;

/// Logs a line: `log!("fs", "no room for {name}")`.
#[macro_export]
macro_rules! log {
    ($subsystem:expr, $($message:tt)+) => {
        $crate::log::write($subsystem, format_args!($($message)+))
    };
}

/// Logs through defmt, which sends a number and the arguments and leaves the text in the ELF file
/// for the agent. The harness is the only defmt logger here, so other builds leave the line out.
macro_rules! trace {
    ($level:ident, $($message:tt)+) => {
        if kharness::ENABLED {
            defmt::$level!($($message)+);
        }
    };
}
pub(crate) use trace;

/// Logs a line. During a test run the harness takes it, and shows it under the running test.
pub fn write(subsystem: &str, message: fmt::Arguments) {
    static WHOLE_LINES: Lock<()> = Lock::new(());
    if !kharness::log::write(subsystem, message) {
        let _turn = WHOLE_LINES.lock();
        emergency(format_args!("[{subsystem}] {message}"));
    }
}

/// Prints a line without taking a lock, which a dying kernel may hold already.
pub(crate) fn emergency(line: fmt::Arguments) {
    // The console itself cannot fail, and there is nowhere else to report a value that does.
    let _ = write!(Console, "{line}\r\n");
}

struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(serial::write);
        Ok(())
    }
}
