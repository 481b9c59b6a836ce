//! The system call interface: plain numbers and user addresses in, one number out.
//!
//! The kernel runs no user code, so callers enter at [`Process::call`], where a `syscall`
//! instruction's handler would.

use crate::fs::FileSystem;
use crate::mm::{AddressSpace, paging::Access};
use crate::ob::{Body, Handle, MAX_NAME, Rights, Table};
use crate::quota::Account;
use crate::{Error, Result};

/// The number of each call. Its arguments follow in brackets.
pub mod number {
    /// `[address, pages]`: maps writable pages of zeros.
    pub const MAP: usize = 1;
    /// `[address, pages]`: unmaps pages.
    pub const UNMAP: usize = 2;
    /// `[handle]`: closes a handle.
    pub const CLOSE: usize = 3;
    /// `[name, name length]`: creates a file, and returns a handle to it.
    pub const CREATE_FILE: usize = 4;
    /// `[address, capacity]`: opens a pipe, and stores its reading and writing handle, 8 bytes each.
    pub const PIPE: usize = 5;
    /// `[handle, address, length, file offset]`: reads without blocking, and returns the count.
    pub const READ: usize = 6;
    /// `[handle, address, length, file offset]`: writes without blocking, and returns the count.
    pub const WRITE: usize = 7;
}

/// The most bytes that one call reads or writes.
pub const MAX_TRANSFER: usize = 256;

/// All that a user program owns.
pub struct Process {
    /// Its memory.
    pub space: AddressSpace,
    /// Its open objects.
    pub handles: Table,
    /// The files that it sees.
    pub files: FileSystem,
}

impl Process {
    /// A process that owns nothing yet, and charges `account` for its objects and files.
    pub fn new(account: &Account) -> Result<Self> {
        Ok(Self {
            space: AddressSpace::new()?,
            handles: Table::new(account),
            files: FileSystem::new(account),
        })
    }

    /// Makes a system call. A negative result is an [`Error`]'s number, negated.
    pub fn call(&mut self, number: usize, arguments: [usize; 4]) -> isize {
        let [a, b, c, d] = arguments;
        let result = match number {
            number::MAP => self.space.map(a, b, Access::ReadWrite).map(|()| 0),
            number::UNMAP => self.space.unmap(a, b).map(|()| 0),
            number::CLOSE => self.handles.close(Handle(a)).map(|()| 0),
            number::CREATE_FILE => self.create_file(a, b).map(|handle| handle.0),
            number::PIPE => self.pipe(a, b).map(|()| 0),
            number::READ => self.read(Handle(a), b, c, d),
            number::WRITE => self.write(Handle(a), b, c, d),
            _ => Err(Error::NoSuchCall),
        };
        result.map_or_else(|error| -(error as isize), |value| value as isize)
    }

    fn create_file(&self, name: usize, length: usize) -> Result<Handle> {
        let mut buffer = [0; MAX_NAME];
        let buffer = buffer.get_mut(..length).ok_or(Error::InvalidArgument)?;
        self.space.copy_from_user(buffer, name)?;
        let name = str::from_utf8(buffer).map_err(|_| Error::InvalidArgument)?;
        let file = Body::File(self.files.create(name)?);
        let handle = self.handles.insert(file, Rights::All);
        handle.or_else(|error| self.files.remove(name).and(Err(error)))
    }

    fn pipe(&self, address: usize, capacity: usize) -> Result {
        let (reader, writer) = self.handles.create_pipe(capacity)?;
        let pair = [reader.0.to_le_bytes(), writer.0.to_le_bytes()];
        // A caller that never learns the handles cannot close them.
        self.space
            .copy_to_user(address, pair.as_flattened())
            .or_else(|error| {
                self.handles.close(reader)?;
                self.handles.close(writer)?;
                Err(error)
            })
    }

    fn read(&self, handle: Handle, address: usize, length: usize, offset: usize) -> Result<usize> {
        let buffer = &mut [0; MAX_TRANSFER][..length.min(MAX_TRANSFER)];
        let count = match self.handles.get(handle, Rights::Read)?.body() {
            Body::Reader(reader) => {
                // Bytes cannot go back into a pipe, so try the destination first.
                self.space.copy_from_user(buffer, address)?;
                reader.try_read(buffer)?
            }
            Body::File(file) => file.read_at(offset, buffer),
            _ => return Err(Error::WrongType),
        };
        self.space.copy_to_user(address, &buffer[..count])?;
        Ok(count)
    }

    fn write(&self, handle: Handle, address: usize, length: usize, offset: usize) -> Result<usize> {
        let object = self.handles.get(handle, Rights::Write)?;
        let buffer = &mut [0; MAX_TRANSFER][..length.min(MAX_TRANSFER)];
        self.space.copy_from_user(buffer, address)?;
        match object.body() {
            Body::Writer(writer) => writer.try_write(buffer),
            Body::File(file) => file.write_at(offset, buffer).map(|()| buffer.len()),
            _ => Err(Error::WrongType),
        }
    }
}
