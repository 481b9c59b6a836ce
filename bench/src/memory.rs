//! Peak resident memory of a command's processes, sampled from `/proc`.

use std::collections::HashSet;
use std::fs;
use std::process::Child;

use anyhow::Result;

/// The highest figures seen, in KiB. What a process gains in its last millisecond may be missed.
#[derive(Clone, Copy, Default)]
pub struct Peaks {
    /// Of the `kharness` process.
    pub agent: u64,
    /// Of the QEMU processes that ran at the same time.
    pub qemu: u64,
}

impl Peaks {
    /// Samples `child` and its descendants until it ends.
    pub fn watch(&mut self, child: &mut Child) -> Result<()> {
        let mut family = HashSet::from([child.id()]);
        let mut seen = family.clone();
        while child.try_wait()?.is_none() {
            let names = fs::read_dir("/proc")?
                .flatten()
                .map(|entry| entry.file_name());
            for id in names.filter_map(|name| name.to_str()?.parse().ok()) {
                if seen.insert(id) && family.contains(&(number(&status(id), "PPid:") as u32)) {
                    family.insert(id);
                }
            }
            let statuses: Vec<_> = family.iter().map(|&id| status(id)).collect();
            let peaks = |name: &'static str| {
                let named = statuses.iter().filter(move |s| s.starts_with(name));
                named.map(|status| number(status, "VmHWM:"))
            };
            // Not the sum: between fork and exec, a child looks like a second agent.
            self.agent = peaks("Name:\tkharness\n").fold(self.agent, u64::max);
            self.qemu = self.qemu.max(peaks("Name:\tqemu").sum());
            std::thread::sleep(std::time::Duration::from_micros(300));
        }
        Ok(())
    }
}

fn status(id: u32) -> String {
    fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default()
}

fn number(status: &str, key: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(key));
    let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
    number.unwrap_or(0)
}
