//! Where the benchmark finds and keeps its files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// `relative`, within the checkout.
pub fn project(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(relative)
}

/// `relative`, within the user's cache, which outlives a checkout.
pub fn cache(relative: &str) -> PathBuf {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let home = || std::env::home_dir().unwrap_or_default().join(".cache");
    chosen.unwrap_or_else(home).join(relative)
}

/// Writes `text` unless the file holds it already, so that nothing is built again for no reason.
pub fn update(path: &Path, text: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}
