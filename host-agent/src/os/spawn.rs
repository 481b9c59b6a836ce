//! Sets up a command before it starts: when its process dies, and what it inherits.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Gives the child a process group of its own, so that Ctrl-C does not reach it.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

/// Makes the child die with the thread that spawns it, even after SIGKILL, and gives it a process
/// group of its own, so that Ctrl-C reaches us alone.
pub fn tie_to_this_thread(command: &mut Command) -> &mut Command {
    die_with_this_thread(in_own_group(command))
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

/// Replaces this process with `command`. It returns only if that fails.
pub fn replace_process(command: &mut Command) -> io::Error {
    command.exec()
}

/// Lets the child inherit `fd`, and gives its number there. Ours closes when `command` is dropped.
pub fn give_fd(command: &mut Command, fd: impl Into<OwnedFd>) -> i32 {
    let fd = fd.into();
    let number = fd.as_raw_fd();
    let inherit = move || Ok(fcntl_setfd(&fd, FdFlags::empty())?);
    // SAFETY: `inherit` makes one system call and does not allocate, so it may run after a fork.
    unsafe { command.pre_exec(inherit) };
    number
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

/// Text that is the same for all children of one process, and for no others.
pub fn parent_identity() -> String {
    const START_TIME: usize = 19;
    let parent = std::os::unix::process::parent_id();
    let status = std::fs::read_to_string(format!("/proc/{parent}/stat")).unwrap_or_default();
    let after_name = status.rsplit(')').next().unwrap_or_default();
    let started = after_name.split_whitespace().nth(START_TIME);
    format!("{parent} {}", started.unwrap_or_default())
}

/// Kills a process group when it is dropped, and when we die, even by SIGKILL.
///
/// It is a pipe with SIGKILL for its I/O signal and the group for its owner: whichever end closes
/// first, the kernel signals the other. The kernel holds the group itself, not its number, so a
/// later group of the same number is safe.
#[derive(Debug)]
pub(super) struct ProcessGroup(io::PipeReader, io::PipeWriter);

impl ProcessGroup {
    /// The group of a child that was spawned after [`tie_to_this_thread`] and not yet waited for.
    pub fn led_by(leader: &std::process::Child) -> io::Result<Self> {
        const F_SETSIG: i32 = 10;
        let (reader, writer) = io::pipe()?;
        let group = Self(reader, writer);
        group.fcntl(libc::F_SETOWN, -leader.id().cast_signed())?;
        group.fcntl(F_SETSIG, libc::SIGKILL)?;
        group.fcntl(libc::F_SETFL, libc::O_ASYNC)?;
        Ok(group)
    }

    /// Lets the group's processes live on.
    pub fn release(self) -> io::Result<()> {
        self.fcntl(libc::F_SETFL, 0)
    }

    fn fcntl(&self, command: i32, value: i32) -> io::Result<()> {
        for end in [self.0.as_raw_fd(), self.1.as_raw_fd()] {
            // SAFETY: `end` is open, and each command that this type uses takes one integer.
            if unsafe { libc::fcntl(end, command, value) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }
}
