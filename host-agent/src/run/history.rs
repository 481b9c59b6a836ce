//! Which tests of an image were red when they last ran, for `--rerun-failed`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::os;

/// The record of one image, in the user's cache folder.
pub struct History(PathBuf);

impl History {
    /// The record of the image at this path, whatever has been built there since.
    pub fn of(image: &Path) -> Self {
        let image = image.canonicalize().unwrap_or_else(|_| image.to_owned());
        let hash = crc32fast::hash(image.as_os_str().as_encoded_bytes());
        Self(os::cache_folder().join(format!("failed/{hash:08x}")))
    }

    /// The tests that were red when they last ran.
    pub fn red_tests(&self) -> HashSet<String> {
        let text = std::fs::read_to_string(&self.0).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    /// Records a run. Tests that it left out keep their record.
    pub fn record<'a>(
        &self,
        ran: impl Iterator<Item = &'a str>,
        red: Vec<String>,
    ) -> io::Result<()> {
        let mut after = self.red_tests();
        let was_empty = after.is_empty();
        if !was_empty {
            ran.for_each(|name| _ = after.remove(name));
        }
        after.extend(red);
        if after.is_empty() && was_empty {
            return Ok(());
        }
        let folder = self.0.parent().unwrap_or(&self.0);
        std::fs::create_dir_all(folder)?;
        let text = Vec::from_iter(after).join("\n");
        os::replace_file(&self.0, None, |file| file.write_all(text.as_bytes()), |e| e)
    }
}
