//! Pipes: a bounded stream of bytes from one end to the other.

use alloc::collections::VecDeque;

use crate::mm::Shared;
use crate::quota::{Account, Charge};
use crate::sched::{Lock, WaitQueue};
use crate::{Error, Result};

struct Pipe {
    state: Lock<State>,
    changed: WaitQueue,
    capacity: usize,
    _charge: Charge,
}

struct State {
    bytes: VecDeque<u8>,
    /// One end is gone. The other can tell which.
    closed: bool,
}

impl Pipe {
    fn close(&self) {
        self.state.lock().closed = true;
        self.changed.wake_all();
    }

    /// Repeats `attempt` after each change until it no longer would block.
    fn blocking(&self, mut attempt: impl FnMut() -> Result<usize>) -> Result<usize> {
        self.changed
            .wait_for(|| Some(attempt()).filter(|result| *result != Err(Error::WouldBlock)))
    }
}

/// The end of a pipe that bytes come out of.
pub struct Reader(Shared<Pipe>);

/// The end of a pipe that bytes go into.
pub struct Writer(Shared<Pipe>);

/// Opens a pipe that buffers `capacity` bytes, and charges those to `account`.
pub fn open(account: &Account, capacity: usize) -> Result<(Reader, Writer)> {
    if capacity == 0 {
        return Err(Error::InvalidArgument);
    }
    let _charge = account.charge(capacity)?;
    let mut bytes = VecDeque::new();
    bytes.try_reserve_exact(capacity)?;
    let pipe = Shared::new(Pipe {
        state: Lock::new(State {
            bytes,
            closed: false,
        }),
        changed: WaitQueue::new(),
        capacity,
        _charge,
    })?;
    Ok((Reader(pipe.clone()), Writer(pipe)))
}

impl Reader {
    /// Takes the bytes that are there and fit, and counts them. Gives 0 at the end of the stream.
    pub fn try_read(&self, buffer: &mut [u8]) -> Result<usize> {
        let mut state = self.0.state.lock();
        if state.bytes.is_empty() && !state.closed && !buffer.is_empty() {
            return Err(Error::WouldBlock);
        }
        let count = buffer.len().min(state.bytes.len());
        for (place, byte) in buffer.iter_mut().zip(state.bytes.drain(..count)) {
            *place = byte;
        }
        drop(state);
        self.0.changed.wake_all();
        Ok(count)
    }

    /// Like [`Self::try_read`], but waits for the first byte.
    pub fn read(&self, buffer: &mut [u8]) -> usize {
        self.0.blocking(|| self.try_read(buffer)).unwrap_or(0)
    }
}

impl Writer {
    /// Puts in as many of `bytes` as there is room for, and counts them.
    pub fn try_write(&self, bytes: &[u8]) -> Result<usize> {
        let mut state = self.0.state.lock();
        if state.closed {
            return Err(Error::BrokenPipe);
        }
        let count = bytes.len().min(self.0.capacity - state.bytes.len());
        if count == 0 && !bytes.is_empty() {
            return Err(Error::WouldBlock);
        }
        state.bytes.extend(&bytes[..count]);
        drop(state);
        self.0.changed.wake_all();
        Ok(count)
    }

    /// Puts in all of `bytes`, waiting for room as often as it takes.
    pub fn write_all(&self, mut bytes: &[u8]) -> Result {
        while !bytes.is_empty() {
            bytes = &bytes[self.0.blocking(|| self.try_write(bytes))?..];
        }
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.close();
    }
}
