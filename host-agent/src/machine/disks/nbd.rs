//! The Network Block Device protocol, as far as QEMU needs it: a server for a disk, and a client
//! that reads a base. Both use the plain "newstyle" handshake, simple replies and no TLS.

use std::io::{self, BufReader, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Base, Overlay, SECTOR};
use crate::os::Socket;

/// The server's first bytes. Two bytes of flags follow.
const GREETING: &[u8; 16] = b"NBDMAGICIHAVEOPT";
/// The client's flags, none, and the start of the option that chooses an export by name.
const CHOOSE_EXPORT: &[u8; 16] = b"\0\0\0\0IHAVEOPT\0\0\0\x01";
/// The zeros that end the handshake.
const PADDING: usize = 124;
/// `NBD_FLAG_HAS_FLAGS` and `NBD_FLAG_SEND_FLUSH`. QEMU turns all else into writes and flushes.
const EXPORT_FLAGS: u16 = 0b101;
const REQUEST_MAGIC: u32 = 0x2560_9513;
const REPLY_MAGIC: u32 = 0x6744_6698;
const READ: u16 = 0;
const WRITE: u16 = 1;
const DISCONNECT: u16 = 2;
const FLUSH: u16 = 3;

fn take<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn expect<const N: usize>(from: &mut impl Read, wanted: &[u8; N]) -> io::Result<()> {
    match take(from)? == *wanted {
        true => Ok(()),
        false => Err(io::Error::other("QEMU sent an unexpected NBD message")),
    }
}

/// One disk of one emulator process.
pub struct Server {
    base: Arc<dyn Base>,
    /// Whether the device has a write cache. Without, no write is ever unflushed.
    has_cache: bool,
    overlay: Mutex<Overlay>,
    error: Mutex<Option<io::Error>>,
}

impl Server {
    /// Serves a disk on a thread of its own, until the other end of `socket` is closed.
    pub fn start(
        socket: Socket,
        base: Arc<dyn Base>,
        overlay: Overlay,
        has_cache: bool,
    ) -> io::Result<Arc<Self>> {
        let server = Arc::new(Self {
            base,
            has_cache,
            overlay: overlay.into(),
            error: Mutex::default(),
        });
        let shared = Arc::clone(&server);
        // An error on the socket means that the emulator is gone, which its console shows.
        std::thread::Builder::new().spawn(move || shared.serve(&socket))?;
        Ok(server)
    }

    /// The overlay. It has every write that the emulator knows to be complete.
    pub fn overlay(&self) -> MutexGuard<'_, Overlay> {
        self.overlay.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Why the disk has stopped answering, if it has.
    pub fn take_error(&self) -> Option<io::Error> {
        self.error.lock().ok()?.take()
    }

    fn serve(&self, mut socket: &Socket) -> io::Result<()> {
        let input = &mut BufReader::new(socket);
        socket.write_all(&[&GREETING[..], &[0; 2]].concat())?;
        expect(input, CHOOSE_EXPORT)?;
        // The length of the export's name, which is empty.
        expect(input, &[0; 4])?;
        let (size, flags) = (self.base.size().to_be_bytes(), EXPORT_FLAGS.to_be_bytes());
        socket.write_all(&[&size[..], &flags, &[0; PADDING]].concat())?;
        let mut data = Vec::new();
        loop {
            expect(input, &REQUEST_MAGIC.to_be_bytes())?;
            let [_, _, command @ ..] = take::<4>(input)?;
            let (command, cookie) = (u16::from_be_bytes(command), take::<8>(input)?);
            let offset = u64::from_be_bytes(take(input)?);
            data.resize(u32::from_be_bytes(take(input)?) as usize, 0);
            match command {
                WRITE => input.read_exact(&mut data)?,
                DISCONNECT => return Ok(()),
                _ => {}
            }
            if let Err(error) = self.obey(command, &mut data, offset) {
                // No reply is sent: the kernel must not be blamed for how it takes our error.
                *self.error.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
                return io::copy(input, &mut io::sink()).map(drop);
            }
            let data = if command == READ { &data[..] } else { &[] };
            socket.write_all(&[&REPLY_MAGIC.to_be_bytes()[..], &[0; 4], &cookie, data].concat())?;
        }
    }

    fn obey(&self, command: u16, data: &mut [u8], offset: u64) -> io::Result<()> {
        let mut overlay = self.overlay();
        match command {
            _ if !(offset | data.len() as u64).is_multiple_of(SECTOR) => {
                return Err(io::Error::other("QEMU asked for a part of a sector"));
            }
            READ => overlay.read(&*self.base, data, offset)?,
            WRITE => overlay.write(data, offset)?,
            FLUSH => {}
            _ => return Err(io::Error::other("QEMU sent an unknown NBD command")),
        }
        if command == FLUSH || !self.has_cache {
            overlay.flush();
        }
        Ok(())
    }
}

/// A base that an NBD server reads for us.
pub struct Client {
    socket: Mutex<Socket>,
    size: u64,
}

impl Client {
    /// Opens the export `name` of the server at the other end of `socket`.
    pub fn open(mut socket: Socket, name: &str) -> io::Result<Self> {
        expect(&mut socket, GREETING)?;
        take::<2>(&mut socket)?;
        let length = (name.len() as u32).to_be_bytes();
        socket.write_all(&[&CHOOSE_EXPORT[..], &length, name.as_bytes()].concat())?;
        let size = u64::from_be_bytes(take(&mut socket)?);
        take::<{ 2 + PADDING }>(&mut socket)?;
        let socket = socket.into();
        Ok(Self { socket, size })
    }
}

impl Base for Client {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let socket = &mut *self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        let (magic, command) = (REQUEST_MAGIC.to_be_bytes(), u32::from(READ).to_be_bytes());
        let (offset, length) = (offset.to_be_bytes(), (buffer.len() as u32).to_be_bytes());
        socket.write_all(&[&magic[..], &command, &[0; 8], &offset, &length].concat())?;
        expect(socket, &REPLY_MAGIC.to_be_bytes())?;
        let (error, _cookie) = (i32::from_be_bytes(take(socket)?), take::<8>(socket)?);
        match error {
            0 => socket.read_exact(buffer),
            _ => Err(io::Error::from_raw_os_error(error)),
        }
    }
}
