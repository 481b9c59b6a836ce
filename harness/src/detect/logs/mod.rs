//! The kernel's log during a run: kept whole on the line, muted by subsystem, and searchable.

use core::fmt::Arguments;
use core::sync::atomic::{AtomicBool, Ordering};

use super::Detector;
use crate::base::arena::{Arena, RAISE_LIMIT, Region};
use crate::base::lock::Lock;
use crate::test::check::Check;
use crate::test::platform::{self, Platform};
use crate::test::records::Scope;
use crate::test::report::{self, wire};

static LOG: Lock<Log> = Lock::new(Log {
    suppressed: heapless::Vec::new(),
    kept: &mut [],
    size: 0,
    overflowed: false,
});

/// Whether the test has left anything in [`LOG`].
static USED: AtomicBool = AtomicBool::new(false);

struct Log {
    suppressed: heapless::Vec<&'static str, 8>,
    /// The test's latest lines, in the first `size` bytes.
    kept: Region,
    size: usize,
    overflowed: bool,
}

impl Log {
    fn keep(&mut self, text: &str) {
        if self.size + text.len() > self.kept.len() {
            let newer_half = self.size / 2..self.size;
            self.size = newer_half.len();
            self.kept.copy_within(newer_half, 0);
            self.overflowed = true;
        }
        if let Some(room) = self.kept.get_mut(self.size..self.size + text.len()) {
            room.write_copy_of_slice(text.as_bytes());
            self.size += text.len();
        }
    }
}

pub struct Logs;

impl Detector for Logs {
    fn install(arena: &mut Arena, _: &Platform) {
        LOG.lock().kept = arena.share(8, 1 << 18);
    }

    /// Forgets the test's lines and what it suppressed.
    #[inline]
    fn end(scope: Scope) {
        if scope == Scope::Test && USED.load(Ordering::Relaxed) {
            USED.store(false, Ordering::Relaxed);
            let mut log = LOG.lock();
            log.suppressed.clear();
            (log.size, log.overflowed) = (0, false);
        }
    }
}

/// Logs a line of `subsystem` under the running test. Gives `false`, and does nothing, when no
/// run is active: then the kernel prints the line itself.
///
/// ```
/// # fn print_to_serial(_: core::fmt::Arguments) {}
/// fn log(subsystem: &str, line: core::fmt::Arguments) {
///     if !kharness::log::write(subsystem, line) {
///         print_to_serial(line);
///     }
/// }
/// ```
#[inline(always)]
pub fn write(subsystem: &str, line: Arguments) -> bool {
    fn write_line(subsystem: &str, line: Arguments) {
        let shown = !LOG.lock().suppressed.contains(&subsystem);
        emit(format_args!("[{subsystem}] {line}\n"), shown);
    }

    let active = crate::ENABLED && platform::active().is_some();
    if active {
        write_line(subsystem, line);
    }
    active
}

#[doc(hidden)]
#[inline(always)]
pub fn print(text: Arguments) {
    if crate::ENABLED {
        emit(text, true);
    }
}

fn emit(text: Arguments, shown: bool) {
    wire::in_chunks(text, &mut |chunk| {
        let mut log = LOG.lock();
        log.keep(chunk);
        // Under the lock, where a race search does not see it.
        USED.store(true, Ordering::Relaxed);
        drop(log);
        if shown && let Some(mut wire) = wire::lock() {
            wire.print(chunk);
        }
    });
}

/// Keeps the lines of `subsystem` off the console for the rest of this test.
/// [`check_logged!`](crate::check_logged!) still sees them.
#[track_caller]
pub fn suppress_log(subsystem: &'static str) {
    let mut log = LOG.lock();
    let full = !log.suppressed.contains(&subsystem) && log.suppressed.push(subsystem).is_err();
    drop(log);
    USED.store(true, Ordering::Relaxed);
    if full {
        report::fail(format_args!("a test can suppress at most 8 subsystems"));
    }
}

#[doc(hidden)]
pub fn check_logged(check: &Check, text: &str) {
    let log = LOG.lock();
    // SAFETY: `keep` wrote the first `size` bytes.
    let kept = unsafe { log.kept[..log.size].assume_init_ref() };
    let found = !text.is_empty() && kept.windows(text.len()).any(|w| w == text.as_bytes());
    let overflowed = log.overflowed;
    drop(log);
    if !found {
        let mut note = check.fail(Some(format_args!("no line has {text:?}")));
        if overflowed {
            note.text(format_args!(
                "\n  the test's oldest lines were dropped: check sooner, or {RAISE_LIMIT}"
            ));
        }
    }
}

/// Prints into the running test's log.
#[macro_export]
macro_rules! print {
    ($($text:tt)+) => { $crate::__private::print(::core::format_args!($($text)+)) };
}

/// Prints a line into the running test's log.
#[macro_export]
macro_rules! println {
    () => { $crate::print!("\n") };
    ($($text:tt)+) => { $crate::print!("{}\n", ::core::format_args!($($text)+)) };
}

/// Fails the test unless it has logged this text, and goes on. A line from
/// [`log::write`](crate::log::write) reads `[subsystem] text`.
#[macro_export]
macro_rules! check_logged {
    ($text:expr $(,)?) => {
        $crate::__private::check_logged($crate::__site!("the log"), $text)
    };
}
