//! Recovers the message of an early panic whose handler ends the machine, and its memory with it.

use std::time::{Duration, Instant};

use super::Driver;
use crate::machine::Reading;
use crate::native::Note;

const LOOK_INTERVAL: Duration = Duration::from_millis(20);

impl Driver<'_> {
    /// Boots the kernel once more on a machine that it cannot end, and reads its record of a crash.
    /// The last boot took `boot_time`, so this one has passed the same place well before thrice that.
    pub fn crash_before_exit(&mut self, boot_time: Duration) -> Option<Note> {
        self.machine.inspector()?.forbid_exit();
        self.machine.start(&self.request).ok()?;
        let (began, limit) = (Instant::now(), 3 * boot_time + Duration::from_secs(1));
        loop {
            let reading = self.machine.read(&mut self.buffer, LOOK_INTERVAL).ok()?;
            let is_last = matches!(reading, Reading::Stopped(_))
                || began.elapsed() > limit
                || self.stop.is_cancelled();
            if is_last || reading == Reading::Quiet {
                let crash = self.early_crash();
                if is_last || crash.is_some() {
                    return crash;
                }
            }
        }
    }
}
