//! What portable Rust cannot ask of a file: its owner, its mode, its identity and its holes.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

/// Reads and writes at an offset, which leave the file's position alone.
pub use std::os::unix::fs::FileExt;

/// Sets the permission bits of `file`, as `chmod` does.
pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

/// The permission bits of a file.
pub fn mode_of(metadata: &Metadata) -> u32 {
    metadata.mode() & 0o7777
}

/// Whether `path` is in a folder that the kernel makes up, as `/dev/stdout` is.
pub fn is_special_path(path: &Path) -> bool {
    path.starts_with("/dev") || path.starts_with("/proc")
}

/// Whether `file` belongs to someone other than this user, root and the owner of `project`.
pub fn belongs_to_a_stranger(file: &Path, project: &Path) -> bool {
    let owner = |path: &Path| path.symlink_metadata().ok().map(|metadata| metadata.uid());
    ![Some(geteuid().as_raw()), Some(0), owner(project)].contains(&owner(file))
}

/// Whether two paths lead to one file that exists, by any kind of link.
pub fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| std::fs::metadata(path).map(|file| (file.dev(), file.ino()));
    matches!((identity(a), identity(b)), (Ok(a), Ok(b)) if a == b)
}

/// Seeks `file` to the first byte from `position` on that is not in a hole, if there is one.
pub fn seek_data(file: &File, position: u64) -> io::Result<Option<u64>> {
    use rustix::fs::{SeekFrom, seek};
    match seek(file, SeekFrom::Data(position)) {
        Err(rustix::io::Errno::NXIO) => Ok(None),
        // A block device knows of no holes.
        Err(rustix::io::Errno::INVAL) => Ok(Some(seek(file, SeekFrom::Start(position))?)),
        found => Ok(Some(found?)),
    }
}

/// Where the agent keeps what it can make again. The folder may not exist yet.
pub fn cache_folder() -> PathBuf {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let home = || std::env::home_dir().unwrap_or_default().join(".cache");
    let cache = chosen.filter(|path| path.is_absolute());
    cache.unwrap_or_else(home).join("kharness")
}
