//! Remembers that an image lacked no test, so that the next run need not read its source again.
//!
//! The record lists the size and time of each file that the answer rests on. The files that rustc
//! read are not among them: when one changes, cargo writes a new image.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::os;

type Stamp = Option<(u64, SystemTime)>;

/// The files and folders that a check has read.
pub struct Inputs {
    record: PathBuf,
    stamps: Vec<(PathBuf, Stamp)>,
}

fn stamp(path: &Path) -> Stamp {
    let metadata = path.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

impl Inputs {
    /// Starts a check of `image`, unless one has passed and none of its inputs has changed since.
    pub fn unless_unchanged(image: &Path) -> Option<Self> {
        let hash = crc32fast::hash(image.as_os_str().as_encoded_bytes());
        let mut inputs = Self {
            record: os::cache_folder().join(format!("checked/{hash:08x}")),
            stamps: Vec::new(),
        };
        inputs.add(image);
        // Another agent may check more.
        inputs.add(&std::env::current_exe().unwrap_or_default());
        let text = fs::read(&inputs.record).unwrap_or_default();
        let last: Vec<(PathBuf, Stamp)> = serde_json::from_slice(&text).unwrap_or_default();
        let is_unchanged = last.starts_with(&inputs.stamps)
            && last.iter().all(|(path, then)| stamp(path) == *then);
        (!is_unchanged).then_some(inputs)
    }

    /// Notes one more input.
    pub fn add(&mut self, path: &Path) {
        self.stamps.push((path.to_owned(), stamp(path)));
    }

    /// Records that the check has passed. A record that is lost or cut short only costs time.
    pub fn record_pass(self) {
        if let (Some(folder), Ok(text)) = (self.record.parent(), serde_json::to_vec(&self.stamps)) {
            _ = fs::create_dir_all(folder).and_then(|()| fs::write(&self.record, text));
        }
    }
}
