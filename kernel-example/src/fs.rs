//! A file system in RAM: one flat directory of files, whose contents are frames.

use alloc::{string::String, vec::Vec};
use core::{iter, ops::Range};

use kharness::fault::Site;

use crate::mm::fallible::{try_push, try_string};
use crate::mm::{Frame, PAGE_SIZE, Shared};
use crate::ob::check_name;
use crate::quota::{Account, Charge};
use crate::sched::Lock;
use crate::{Error, Result, log};

/// The most bytes that a file can hold.
pub const MAX_FILE_SIZE: usize = 16 << 20;

/// A fault site of the kernel's own: tests can make any file's growth by a page fail.
pub static GROW: Site = Site::new("file growth");

/// A directory of files. Their pages are charged to one account.
pub struct FileSystem {
    entries: Lock<Vec<(String, File)>>,
    account: Account,
}

impl FileSystem {
    /// An empty file system.
    pub fn new(account: &Account) -> Self {
        Self {
            entries: Lock::new(Vec::new()),
            account: account.clone(),
        }
    }

    /// Makes an empty file, and opens it.
    pub fn create(&self, name: &str) -> Result<File> {
        check_name(name)?;
        let mut entries = self.entries.lock();
        if position(&entries, name).is_ok() {
            return Err(Error::AlreadyExists);
        }
        let file = File(Shared::new(Lock::new(Contents {
            pages: Vec::new(),
            size: 0,
            account: self.account.clone(),
        }))?);
        try_push(&mut entries, (try_string(name)?, file.clone()))?;
        Ok(file)
    }

    /// Opens a file that exists.
    pub fn open(&self, name: &str) -> Result<File> {
        let entries = self.entries.lock();
        Ok(entries[position(&entries, name)?].1.clone())
    }

    /// Removes a name. The contents stay until nobody has the file open.
    pub fn remove(&self, name: &str) -> Result {
        let mut entries = self.entries.lock();
        let index = position(&entries, name)?;
        entries.swap_remove(index);
        Ok(())
    }

    /// Gives a file a name that is not taken.
    pub fn rename(&self, from: &str, to: &str) -> Result {
        check_name(to)?;
        let mut entries = self.entries.lock();
        let index = position(&entries, from)?;
        if position(&entries, to).is_ok() {
            return Err(Error::AlreadyExists);
        }
        entries[index].0 = try_string(to)?;
        log::trace!(info, "renamed {=str} to {=str}", from, to);
        Ok(())
    }

    /// How many files have a name.
    pub fn file_count(&self) -> usize {
        self.entries.lock().len()
    }
}

fn position(entries: &[(String, File)], name: &str) -> Result<usize> {
    let found = entries.iter().position(|entry| entry.0 == name);
    found.ok_or(Error::NotFound)
}

/// An open file. Clones share the contents.
#[derive(Clone)]
pub struct File(Shared<Lock<Contents>>);

/// The bytes past `size` in the last page are zero.
struct Contents {
    pages: Vec<(Frame, Charge)>,
    size: usize,
    account: Account,
}

impl File {
    /// The file's size in bytes.
    pub fn size(&self) -> usize {
        self.0.lock().size
    }

    /// Reads from `offset` until the buffer is full or the file ends, and counts the bytes.
    pub fn read_at(&self, offset: usize, buffer: &mut [u8]) -> usize {
        let contents = self.0.lock();
        let count = buffer.len().min(contents.size.saturating_sub(offset));
        for (page, in_page, in_buffer) in pieces(offset, count) {
            buffer[in_buffer].copy_from_slice(&contents.pages[page].0[in_page]);
        }
        count
    }

    /// Writes all of `bytes` at `offset`, or changes nothing. A gap before them reads as zeros.
    pub fn write_at(&self, offset: usize, bytes: &[u8]) -> Result {
        let mut contents = self.0.lock();
        let end = offset.saturating_add(bytes.len());
        if end > contents.size && !bytes.is_empty() {
            contents.resize(end)?;
        }
        for (page, in_page, in_bytes) in pieces(offset, bytes.len()) {
            contents.pages[page].0[in_page].copy_from_slice(&bytes[in_bytes]);
        }
        Ok(())
    }

    /// Cuts the file to `size` bytes, or pads it with zeros.
    pub fn resize(&self, size: usize) -> Result {
        self.0.lock().resize(size)
    }
}

impl Contents {
    fn resize(&mut self, size: usize) -> Result {
        if size > MAX_FILE_SIZE {
            log!("fs", "a file cannot grow to {size} bytes");
            return Err(Error::LimitReached);
        }
        let (before, needed) = (self.pages.len(), size.div_ceil(PAGE_SIZE));
        if let Err(error) = (before..needed).try_for_each(|_| self.add_page()) {
            self.pages.truncate(before);
            return Err(error);
        }
        self.pages.truncate(needed);
        if size < self.size && !size.is_multiple_of(PAGE_SIZE) {
            self.pages[needed - 1].0[size % PAGE_SIZE..].fill(0);
        }
        self.size = size;
        Ok(())
    }

    fn add_page(&mut self) -> Result {
        if GROW.should_fail() {
            return Err(Error::NoMemory);
        }
        let charge = self.account.charge(PAGE_SIZE)?;
        try_push(&mut self.pages, (Frame::zeroed()?, charge))
    }
}

/// Splits `length` bytes from `offset` at page boundaries. Each piece is a page's number, a range
/// within that page, and the same bytes' range within the whole.
fn pieces(
    offset: usize,
    length: usize,
) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    let mut done = 0;
    iter::from_fn(move || {
        (done < length).then(|| {
            let (page, start) = ((offset + done) / PAGE_SIZE, (offset + done) % PAGE_SIZE);
            let count = (length - done).min(PAGE_SIZE - start);
            done += count;
            (page, start..start + count, done - count..done)
        })
    })
}
