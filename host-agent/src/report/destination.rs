//! Where a report goes, and how it gets there whole without harming another file.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use crate::os::{replace_file, same_file};

pub enum Destination {
    /// A regular file, which appears by a rename, with the permissions of the one before it.
    File {
        path: PathBuf,
        permissions: Option<Permissions>,
    },
    /// A device, a pipe, or a file that can be written but not replaced.
    InPlace(File),
    Stdout,
    Stderr,
}

impl Destination {
    /// Clears the way to `path`. Also gives a nameless file for the entries.
    pub fn open(path: &Path, inputs: &[&Path]) -> io::Result<(Self, File)> {
        let destination = Self::clear(path, inputs)?;
        let spool = match &destination {
            Self::File { path, .. } => tempfile::tempfile_in(folder_of(path)),
            _ => tempfile::tempfile(),
        };
        // The library's own message names a temporary file that the user never heard of.
        Ok((destination, spool.map_err(|error| error.kind())?))
    }

    fn clear(path: &Path, inputs: &[&Path]) -> io::Result<Self> {
        if path.is_file() && inputs.iter().any(|input| same_file(path, input)) {
            return Err(io::Error::other("this command reads that file"));
        }
        if !same_file(path, Path::new("/dev/null")) {
            if path == Path::new("-") || is_stream(path, "/dev/stdout", "/dev/stderr") {
                return Ok(Self::Stdout);
            }
            if same_file(path, Path::new("/dev/stderr")) {
                return Ok(Self::Stderr);
            }
        }
        if path.is_file() && is_binary(path) {
            return Err(io::Error::other(
                "it holds no text, so it is no earlier report",
            ));
        }
        let mut permissions = None;
        match File::options().append(true).open(path) {
            Ok(old) if !path.is_file() || path.starts_with("/dev/fd") => {
                return Ok(Self::InPlace(old));
            }
            Ok(old) => permissions = Some((old.metadata()?.permissions(), old)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let path = follow_links(path)?;
        let (permissions, old) = permissions.unzip();
        if let Some(old) = old
            && fs::remove_file(&path).is_err()
        {
            old.set_len(0)?;
            return Ok(Self::InPlace(old));
        }
        Ok(Self::File { path, permissions })
    }

    /// The regular file that this is to be.
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Delivers what `body` writes.
    pub fn write(self, body: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(64 * 1024, out);
            body(&mut out).and_then(|()| out.flush())
        };
        let streamed = match self {
            Self::File { path, permissions } => {
                return replace_file(&path, permissions, |file| buffered(file), |error| error);
            }
            Self::InPlace(mut file) => buffered(&mut file),
            Self::Stdout => buffered(&mut io::stdout().lock()),
            Self::Stderr => buffered(&mut io::stderr().lock()),
        };
        match streamed {
            // The reader has all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other,
        }
    }
}

/// Whether `path` means `stream`, though `other` may be the same terminal.
fn is_stream(path: &Path, stream: &str, other: &str) -> bool {
    path != Path::new(other) && same_file(path, Path::new(stream))
}

/// Keeps `--json IMAGE`, with the flag taken for a switch, from destroying the image.
fn is_binary(path: &Path) -> bool {
    let mut start = Vec::new();
    _ = File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start));
    start.contains(&0)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// The absolute path at which a chain of links ends, whether or not a file is there.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    // A loop of links cannot get here: opening it has already failed.
    while let Ok(target) = fs::read_link(&path) {
        path = folder_of(&path).join(target);
    }
    let name = path.file_name().ok_or(io::ErrorKind::IsADirectory)?;
    Ok(fs::canonicalize(folder_of(&path))?.join(name))
}
