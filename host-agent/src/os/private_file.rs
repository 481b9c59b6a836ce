//! Temporary files and folders that other users cannot open.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

/// A file that has no name, so that nothing is left behind even after SIGKILL.
#[derive(Debug)]
pub struct PrivateFile(pub File);

impl PrivateFile {
    /// An empty file.
    pub fn new() -> io::Result<Self> {
        Ok(Self(memfd_create("kharness", MemfdFlags::CLOEXEC)?.into()))
    }

    /// An empty file that may outgrow memory. `/tmp` comes last, because it is often RAM.
    pub fn on_disk() -> io::Result<Self> {
        let folder = std::env::var_os("TMPDIR").unwrap_or_else(|| "/var/tmp".into());
        let file = tempfile::tempfile_in(folder).or_else(|_| tempfile::tempfile());
        file.map(Self)
    }

    /// The writing end of a pipe, for a program that takes only a path to write to.
    pub fn of_pipe(writer: io::PipeWriter) -> Self {
        Self(OwnedFd::from(writer).into())
    }

    /// The path by which another program of this user opens the file while we hold it.
    pub fn path(&self) -> PathBuf {
        path_of(&self.0)
    }
}

/// A path that opens `file` anew while we hold it, even if it has no name.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// A temporary folder that only this user can enter.
pub fn private_folder() -> io::Result<tempfile::TempDir> {
    private_folder_in(&std::env::temp_dir())
}

/// A folder that only this user can enter, with a path short enough for a Unix socket.
pub fn private_socket_folder() -> io::Result<tempfile::TempDir> {
    private_folder_in(Path::new("/tmp"))
}

fn private_folder_in(parent: &Path) -> io::Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let mut folder = tempfile::Builder::new();
    folder
        .prefix("kharness-")
        .permissions(private)
        .tempdir_in(parent)
}
