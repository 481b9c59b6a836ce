//! A board on a serial port, with the user's commands to flash and reset it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::device::{Commands, ImageCopy, take_turn};
use super::{Machine, Reading};
use crate::error::{Error, Result};
use crate::os::{self, Deadline};

/// How long a USB port may be gone, as it is while some boards reset.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A line that is quiet for this long holds nothing more from before a reset.
const QUIET_TIME: Duration = Duration::from_millis(50);

pub(super) struct SerialMachine {
    path: PathBuf,
    baud: u32,
    commands: Commands,
    image: Option<ImageCopy>,
    /// The port, or since when it has been gone.
    port: Result<File, Instant>,
    /// The request in the image that the board holds.
    flashed: Option<Vec<u8>>,
    /// Whether that image is another framework's, which has no request.
    is_foreign: bool,
    /// How many bytes were dropped because they came before the end of flashing.
    dropped: usize,
    unsent: Vec<u8>,
    claim: Option<os::Claim>,
}

impl SerialMachine {
    pub fn new(path: &Path, baud: u32, commands: Commands, image: Option<ImageCopy>) -> Self {
        Self {
            path: path.to_owned(),
            baud,
            commands,
            image,
            port: Err(Instant::now()),
            flashed: None,
            is_foreign: false,
            dropped: 0,
            unsent: Vec::new(),
            claim: None,
        }
    }

    fn image(&self) -> Option<&Path> {
        self.image.as_ref().map(ImageCopy::path)
    }

    fn open(&self) -> Result<File> {
        os::open_serial_port(&self.path, self.baud).map_err(|error| {
            let help = match error.kind() {
                ErrorKind::PermissionDenied => "join the group that owns it, often `dialout`",
                _ => "connect the board, and name its port, such as /dev/ttyUSB0",
            };
            let cause = format!(
                "cannot use {} as a serial port: {error}",
                self.path.display()
            );
            Error::cannot_run(cause, help)
        })
    }

    fn claim(&mut self) -> Result<()> {
        if self.claim.is_none() {
            let port = self
                .path
                .canonicalize()
                .unwrap_or_else(|_| self.path.clone());
            self.claim = Some(take_turn(&port.to_string_lossy())?);
        }
        Ok(())
    }

    /// Drops what the board sent before its reset.
    fn drain_until_quiet(&mut self) -> Result<()> {
        self.unsent.clear();
        let deadline = Deadline::after(20 * QUIET_TIME);
        while self.read(&mut [0; 4096], QUIET_TIME)? != Reading::Quiet && !deadline.has_passed() {}
        Ok(())
    }

    /// Drops what came while the board was flashed: a flash tool may let the old firmware run once
    /// more. The new firmware may be printing already, so this does not wait for a quiet line.
    fn drop_output_of_old_firmware(&mut self) -> Result<()> {
        let deadline = Deadline::after(QUIET_TIME);
        while let Reading::Bytes(count) = self.read(&mut [0; 4096], Duration::ZERO)? {
            self.dropped += count;
            // Once the port's buffer was full, older bytes may still wait behind it.
            if self.dropped >= 4000 || deadline.has_passed() {
                return self.drain_until_quiet();
            }
        }
        Ok(())
    }

    fn exchange(
        port: &mut File,
        unsent: &mut Vec<u8>,
        buffer: &mut [u8],
        wait: Duration,
    ) -> io::Result<Reading> {
        if !unsent.is_empty() {
            match port.write(unsent) {
                Ok(sent) => drop(unsent.drain(..sent)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        if buffer.is_empty() || !os::wait_to_read_or_write(port, !unsent.is_empty(), wait)? {
            return Ok(Reading::Quiet);
        }
        match port.read(buffer) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => Ok(Reading::Bytes(count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Reading::Quiet),
            Err(error) => Err(error),
        }
    }
}

impl Machine for SerialMachine {
    fn start(&mut self, request: &[u8]) -> Result<()> {
        // Flashing is slow, and wears the board.
        if self.flashed.as_deref() == Some(request) {
            return self.reset();
        }
        self.claim()?;
        self.is_foreign = request.is_empty();
        // A wrong port is found out before the wait for the flash tool, which may need it free.
        self.port = Err(Instant::now());
        self.open()?;
        self.image
            .iter()
            .try_for_each(|image| image.write(request))?;
        if self.commands.reset.is_some() {
            self.commands.flash(self.image())?;
            self.port = Err(Instant::now());
        }
        self.reset()?;
        self.flashed = Some(request.to_vec());
        Ok(())
    }

    fn reset(&mut self) -> Result<()> {
        self.drain_until_quiet()?;
        match &self.commands.reset {
            Some(reset) => reset.run(self.image())?,
            None => {
                self.commands.flash(self.image())?;
                // Our own kernel's frames carry the run's id, so no other firmware's can count.
                if self.image.is_some() && self.is_foreign {
                    self.drop_output_of_old_firmware()?;
                }
            }
        }
        // The tool may have set another speed. The old file stays open, so that no byte is lost.
        self.port = self.open().map_err(|_| Instant::now());
        Ok(())
    }

    fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<Reading> {
        if let Err(since) = self.port {
            match self.open() {
                Ok(port) => self.port = Ok(port),
                Err(error) if since.elapsed() > RECONNECT_TIMEOUT => return Err(error),
                Err(_) => {}
            }
        }
        if let Ok(port) = &mut self.port {
            match Self::exchange(port, &mut self.unsent, buffer, timeout) {
                Ok(reading) => return Ok(reading),
                Err(_) => self.port = Err(Instant::now()),
            }
        }
        std::thread::sleep(timeout.min(QUIET_TIME));
        Ok(Reading::Quiet)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.unsent.extend_from_slice(bytes);
        self.read(&mut [], Duration::ZERO).map(drop)
    }

    fn stderr(&mut self) -> String {
        match self.dropped {
            0 => String::new(),
            bytes => format!(
                "{bytes} bytes came before the flash command ended, and may be the old firmware's. \
                 If the new one starts that early, give a --reset-command."
            ),
        }
    }

    fn is_noisy(&self) -> bool {
        true
    }
}

impl Drop for SerialMachine {
    fn drop(&mut self) {
        if self.claim.is_some() {
            self.commands.stop(self.image());
        }
    }
}
