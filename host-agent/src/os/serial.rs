//! Serial ports.

use std::fs::File;
use std::io;
use std::path::Path;

/// Opens a terminal device as a raw 8N1 line without flow control. Reads and writes never block.
pub fn open_serial_port(path: &Path, baud: u32) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags, open};
    use rustix::termios::{ControlModes, InputModes, OptionalActions, tcgetattr, tcsetattr};
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let port = open(path, flags, Mode::empty())?;
    let mut line = tcgetattr(&port)?;
    line.make_raw();
    line.input_modes -= InputModes::IXOFF | InputModes::IXANY | InputModes::INPCK;
    line.control_modes -= ControlModes::CRTSCTS | ControlModes::CSTOPB;
    line.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    line.set_speed(baud)?;
    tcsetattr(&port, OptionalActions::Now, &line)?;
    Ok(port.into())
}

/// The sole use of a device among kharness processes. It is no file, so it ends with its process.
#[derive(Debug)]
pub struct Claim {
    _name: Option<std::os::unix::net::UnixDatagram>,
}

impl Claim {
    /// Claims `device`, unless somebody has.
    pub fn take(device: &str) -> Option<Self> {
        use std::os::linux::net::SocketAddrExt;
        use std::os::unix::net::{SocketAddr, UnixDatagram};
        let name = SocketAddr::from_abstract_name(format!("kharness:{device}"));
        match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => None,
            bound => Some(Self { _name: bound.ok() }),
        }
    }
}
