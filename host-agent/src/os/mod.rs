//! All that is particular to the host's operating system, which is Linux.

mod cancel;
mod diversion;
mod serial;

pub use cancel::Cancel;
pub use diversion::{Diversion, attempt_to_end, exit_at_once, own_output};
pub use serial::{Claim, open_serial_port};

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, geteuid, getpid, getppid, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Turns Ctrl-C, SIGTERM and SIGHUP into [`interrupted`], so that a run can end in good order.
pub fn catch_interrupts() {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))
            .expect("these signals can be caught");
    }
}

/// Asks every loop to end as it would after Ctrl-C.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Whether the user has asked us to stop. Every loop that waits looks here at least every 100 ms.
pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Makes the child die with the thread that spawns it, even after SIGKILL, and gives it a process
/// group of its own, so that Ctrl-C reaches us alone.
pub fn tie_to_this_thread(command: &mut Command) -> &mut Command {
    die_with_this_thread(command.process_group(0))
}

/// Makes the child die with the thread that spawns it, even after SIGKILL.
pub fn die_with_this_thread(command: &mut Command) -> &mut Command {
    let parent = getpid();
    let tie = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // We may have died before the line above took effect.
        if getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::ErrorKind::Interrupted.into())
        }
    };
    // SAFETY: `tie` makes two system calls and does not allocate, so it may run after a fork.
    unsafe { command.pre_exec(tie) }
}

/// Lets the child inherit `fd` under its present number. Ours closes when `command` is dropped.
pub fn give_fd(command: &mut Command, fd: OwnedFd) {
    let inherit = move || Ok(fcntl_setfd(&fd, FdFlags::empty())?);
    // SAFETY: `inherit` makes one system call and does not allocate, so it may run after a fork.
    unsafe { command.pre_exec(inherit) };
}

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

/// Text that is the same for all children of one process, and for no others.
pub fn parent_identity() -> String {
    const START_TIME: usize = 19;
    let parent = std::os::unix::process::parent_id();
    let status = std::fs::read_to_string(format!("/proc/{parent}/stat")).unwrap_or_default();
    let after_name = status.rsplit(')').next().unwrap_or_default();
    let started = after_name.split_whitespace().nth(START_TIME);
    format!("{parent} {}", started.unwrap_or_default())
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

/// The width of the terminal on standard output or standard error.
pub fn terminal_columns() -> Option<usize> {
    use rustix::termios::tcgetwinsize;
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stderr()));
    Some(size.ok()?.ws_col.into()).filter(|&columns| columns > 0)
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

/// Waits until `from` has bytes or has ended, and says whether it does. A signal, or room in
/// `or_write`, ends the wait early.
pub fn wait_to_read(
    from: BorrowedFd,
    or_write: Option<BorrowedFd>,
    timeout: std::time::Duration,
) -> io::Result<bool> {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut watched = [
        PollFd::from_borrowed_fd(from, PollFlags::IN),
        PollFd::from_borrowed_fd(or_write.unwrap_or(from), PollFlags::OUT),
    ];
    let count = 1 + usize::from(or_write.is_some());
    match poll(&mut watched[..count], timeout.try_into().ok().as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(!watched[0].revents().is_empty()),
        Err(error) => Err(error.into()),
    }
}

/// Kills a process group when it is dropped, and when we die, even by SIGKILL.
///
/// It is a pipe with SIGKILL for its I/O signal and the group for its owner: whichever end closes
/// first, the kernel signals the other. The kernel holds the group itself, not its number, so a
/// later group of the same number is safe.
#[derive(Debug)]
pub struct ProcessGroup {
    _pipe: (io::PipeReader, io::PipeWriter),
}

impl ProcessGroup {
    /// The group of a child that was spawned after [`tie_to_this_thread`] and not yet waited for.
    pub fn led_by(leader: &std::process::Child) -> io::Result<Self> {
        const F_SETSIG: i32 = 10;
        let pipe = io::pipe()?;
        for end in [pipe.0.as_raw_fd(), pipe.1.as_raw_fd()] {
            let owner = (libc::F_SETOWN, -leader.id().cast_signed());
            for (command, value) in [
                owner,
                (F_SETSIG, libc::SIGKILL),
                (libc::F_SETFL, libc::O_ASYNC),
            ] {
                // SAFETY: `end` is open, and each of these commands takes one integer.
                if unsafe { libc::fcntl(end, command, value) } < 0 {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        Ok(Self { _pipe: pipe })
    }
}

/// Whether KVM is usable and backed by the processor's own virtualisation.
pub fn has_hardware_kvm() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        let (vmx, svm) = (__cpuid(1).ecx >> 5 & 1, __cpuid(0x8000_0001).ecx >> 2 & 1);
        vmx | svm != 0
            && File::options()
                .read(true)
                .write(true)
                .open("/dev/kvm")
                .is_ok()
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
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

/// Sends `bytes`, and a copy of `fd` with them.
pub fn send_with_fd(socket: impl AsFd, bytes: &[u8], fd: BorrowedFd) -> io::Result<()> {
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
    let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, fds) = (SendAncillaryBuffer::new(&mut space), [fd]);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(
        socket,
        &[io::IoSlice::new(bytes)],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

/// Whether `pipe` is a pipe whose reading end has been closed.
pub fn has_no_reader(pipe: impl AsFd) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut watched = [PollFd::new(&pipe, PollFlags::empty())];
    poll(&mut watched, Some(&Default::default())).is_ok()
        && watched[0].revents().contains(PollFlags::ERR)
}

/// Has glibc give the child its heap in a few huge pages. QEMU starts a tenth sooner without the
/// page faults.
pub fn tune_allocator(command: &mut Command) {
    const TUNABLES: &str =
        "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=8000000:glibc.malloc.arena_max=1";
    if std::env::var_os("GLIBC_TUNABLES").is_none() {
        command.env("GLIBC_TUNABLES", TUNABLES);
    }
}
