//! Reads Rust source for its tests, without compiling it.

mod attribute;
mod cfg;
mod imports;
mod opt_out;
mod scanner;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use attribute::TestAttribute;
pub use cfg::{Cfg, Truth, target_arch};
pub use imports::{Imports, Name};
pub use opt_out::{MARKER, OptOuts};
pub use scanner::{Found, Scanner};

/// A source file.
pub struct File {
    /// Its whole path.
    pub path: PathBuf,
    /// What it holds.
    pub text: String,
}

/// Reads a text file. The error names it.
pub fn read(path: &Path) -> io::Result<String> {
    match fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8(bytes)
            .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned())),
        Err(error) => Err(io::Error::other(format!("{}: {error}", path.display()))),
    }
}

/// Leaves out the files that rustc read as data, for `include_str!` or `include_bytes!`.
pub fn without_included_text(mut files: Vec<File>) -> Vec<File> {
    let mut included = Vec::new();
    for File { path, text } in &files {
        for at in memchr::memmem::find_iter(text.as_bytes(), "include_") {
            let mut parts = text[at..].split('"');
            if let (Some(call), Some(name)) = (parts.next(), parts.next())
                && matches!(call.trim_end(), "include_str!(" | "include_bytes!(")
            {
                included.push(path.with_file_name(name));
            }
        }
    }
    included.retain(|path| *path != files[0].path);
    files.retain(|file| !included.contains(&file.path));
    files
}
