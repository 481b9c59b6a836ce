//! Opens serial ports.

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
