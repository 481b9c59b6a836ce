//! Kernel objects, and the table of handles through which a process uses them.

mod event;
mod table;

use alloc::string::String;

use crate::quota::Charge;
use crate::{Error, Result, fs, pipe};

pub use event::Event;
pub use table::{HANDLES, Handle, MAX_HANDLES, Rights, Table};

/// The longest name of an object or a file, in bytes.
pub const MAX_NAME: usize = 32;

/// What an object costs its account, besides what its body holds.
pub const OBJECT_COST: usize = 128;

/// Something that handles refer to. It lives until the last reference to it is gone.
pub struct Object {
    name: Option<String>,
    body: Body,
    _charge: Charge,
}

/// What kind of thing an object is.
pub enum Body {
    /// A flag that threads can wait for.
    Event(Event),
    /// The reading end of a pipe.
    Reader(pipe::Reader),
    /// The writing end of a pipe.
    Writer(pipe::Writer),
    /// An open file.
    File(fs::File),
}

impl Object {
    /// The name under which the object can be opened, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// What the object is.
    pub fn body(&self) -> &Body {
        &self.body
    }

    /// The object as an event.
    pub fn event(&self) -> Result<&Event> {
        match &self.body {
            Body::Event(event) => Ok(event),
            _ => Err(Error::WrongType),
        }
    }
}

/// A name has 1 to [`MAX_NAME`] bytes, and no slash or control character.
pub(crate) fn check_name(name: &str) -> Result {
    let forbidden = |byte: u8| byte == b'/' || byte.is_ascii_control();
    if name.is_empty() || name.len() > MAX_NAME || name.bytes().any(forbidden) {
        return Err(Error::InvalidArgument);
    }
    Ok(())
}
