//! Waits until a pipe, a socket or a device is ready. A signal ends each wait early.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

/// Waits until `from` has bytes or has ended, and says whether it does.
pub fn wait_to_read(from: &impl AsFd, timeout: Duration) -> io::Result<bool> {
    wait_to_read_or_write(from, false, timeout)
}

/// [`wait_to_read`], but room to write ends the wait too if the caller `has_unsent` bytes.
pub fn wait_to_read_or_write(
    line: &impl AsFd,
    has_unsent: bool,
    timeout: Duration,
) -> io::Result<bool> {
    let write = has_unsent.then(|| line.as_fd());
    Ok(wait_for_any([Some(line.as_fd()), None], write, timeout)?[0])
}

/// Says which of `read[0]`, `read[1]` and `write` are ready. With none of them, it sleeps.
pub(super) fn wait_for_any(
    read: [Option<BorrowedFd>; 2],
    write: Option<BorrowedFd>,
    timeout: Duration,
) -> io::Result<[bool; 3]> {
    let fds = [read[0], read[1], write];
    let wanted = fds
        .iter()
        .zip([PollFlags::IN, PollFlags::IN, PollFlags::OUT]);
    let watched = wanted.filter_map(|(fd, flags)| Some(PollFd::from_borrowed_fd((*fd)?, flags)));
    let mut watched = Vec::from_iter(watched);
    match poll(&mut watched, timeout.try_into().ok().as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut ready = watched.iter().map(|fd| !fd.revents().is_empty());
    Ok(fds.map(|fd| fd.is_some() && ready.next() == Some(true)))
}

/// Whether `pipe` is a pipe whose reading end has been closed.
pub fn has_no_reader(pipe: impl AsFd) -> bool {
    let mut watched = [PollFd::new(&pipe, PollFlags::empty())];
    poll(&mut watched, Some(&Default::default())).is_ok()
        && watched[0].revents().contains(PollFlags::ERR)
}
