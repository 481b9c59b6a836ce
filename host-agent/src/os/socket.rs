//! Unix sockets: to talk to a child process, and as a lock between processes.

use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// A connection to another process on this machine.
pub use std::os::unix::net::UnixStream as Socket;

/// Sends `bytes`, and a copy of `fd` with them.
pub fn send_with_fd(socket: &Socket, bytes: &[u8], fd: &impl AsFd) -> io::Result<()> {
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
    let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, fds) = (SendAncillaryBuffer::new(&mut space), [fd.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(
        socket,
        &[io::IoSlice::new(bytes)],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

/// The sole use of a device among kharness processes. It is no file, so it ends with its process.
#[derive(Debug)]
pub struct Claim {
    _name: Option<UnixDatagram>,
}

impl Claim {
    /// Claims `device`, unless somebody has.
    pub fn take(device: &str) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("kharness:{device}"));
        match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => None,
            bound => Some(Self { _name: bound.ok() }),
        }
    }
}
