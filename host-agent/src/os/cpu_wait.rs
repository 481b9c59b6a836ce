//! Measures how long a busy host has kept a program waiting for a CPU.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

/// The time that a process's threads have spent ready to run, but not running. A thread that
/// sleeps is not waiting in this sense.
#[derive(Debug)]
pub struct CpuWait {
    threads: PathBuf,
    /// Each thread's total at the last look, in nanoseconds.
    totals: HashMap<PathBuf, u64>,
}

impl CpuWait {
    pub(super) fn of(process: u32) -> Self {
        Self {
            threads: format!("/proc/{process}/task").into(),
            totals: HashMap::new(),
        }
    }

    /// The longest wait of any one thread since the last call. Zero if Linux keeps no count.
    pub fn take(&mut self) -> Duration {
        let threads = self.threads.read_dir().into_iter().flatten().flatten();
        let waits = threads.filter_map(|thread| {
            let counts = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
            let total: u64 = counts.split(' ').nth(1)?.parse().ok()?;
            total.checked_sub(self.totals.insert(thread.path(), total).unwrap_or(0))
        });
        Duration::from_nanos(waits.max().unwrap_or(0))
    }
}
