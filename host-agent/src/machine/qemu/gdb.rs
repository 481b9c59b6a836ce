//! Runs a guest to a breakpoint through QEMU's gdb stub, and then leaves the stub to the user.
//!
//! The stub listens on a Unix socket in a folder that only this user can enter. It pauses the
//! guest when a client connects, and does not resume it when one just hangs up.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;

use crate::os;

/// The stub of one machine.
pub struct GdbStub {
    breakpoint: u64,
    folder: TempDir,
    /// Our own connection, until the breakpoint is hit.
    stub: Option<BufReader<os::Socket>>,
}

impl GdbStub {
    pub fn new(breakpoint: u64) -> io::Result<Self> {
        Ok(Self {
            breakpoint,
            folder: os::private_socket_folder()?,
            stub: None,
        })
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("gdb")
    }

    /// QEMU's arguments: listen, and wait before the first instruction.
    pub fn arguments(&self) -> [OsString; 3] {
        let listen = format!("unix:{},server=on,wait=off", self.socket().display());
        ["-S".into(), "-gdb".into(), listen.into()]
    }

    pub fn run_to_breakpoint(&mut self) -> io::Result<()> {
        self.stub = None;
        let mut tries = 0..3000;
        let stream = loop {
            match os::Socket::connect(self.socket()) {
                Err(_) if tries.next().is_some() && !os::interrupted() => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                connected => break connected?,
            }
        };
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        let mut stub = BufReader::new(stream);
        // `?` also removes earlier breakpoints, as it will ours when the user attaches.
        send(&stub, "?")?;
        send(&stub, &format!("Z1,{:x},1", self.breakpoint))?;
        loop {
            match receive(&mut stub)?.as_str() {
                "OK" => break,
                stopped if stopped.starts_with(['S', 'T']) => {}
                _ => return Err(io::Error::other("its gdb stub refused a breakpoint")),
            }
        }
        send(&stub, "c")?;
        self.stub = Some(stub);
        Ok(())
    }

    /// Changes the breakpoint, at once if the guest has not reached the old one yet.
    pub fn move_breakpoint(&mut self, address: u64) -> io::Result<()> {
        self.breakpoint = address;
        match self.stub {
            Some(_) => self.run_to_breakpoint(),
            None => Ok(()),
        }
    }

    /// The socket, once, when the guest has stopped at the breakpoint.
    pub fn socket_at_breakpoint(&mut self) -> Option<PathBuf> {
        let stub = self.stub.as_mut()?;
        while os::wait_to_read(stub.get_ref(), Duration::ZERO).ok()? {
            let bytes = stub.fill_buf().ok().filter(|bytes| !bytes.is_empty())?;
            let (stopped, count) = (bytes.contains(&b'#'), bytes.len());
            stub.consume(count);
            if stopped {
                self.stub = None;
                return Some(self.socket());
            }
        }
        None
    }
}

fn send(stub: &BufReader<os::Socket>, packet: &str) -> io::Result<()> {
    let checksum = packet.bytes().fold(0u8, u8::wrapping_add);
    stub.get_ref()
        .write_all(format!("${packet}#{checksum:02x}").as_bytes())
}

/// QEMU does not wait for acknowledgements, and would take one for an interrupt while it runs.
fn receive(stub: &mut BufReader<os::Socket>) -> io::Result<String> {
    let mut packet = Vec::new();
    stub.skip_until(b'$')?;
    stub.read_until(b'#', &mut packet)?;
    packet.pop();
    Ok(String::from_utf8_lossy(&packet).into_owned())
}
