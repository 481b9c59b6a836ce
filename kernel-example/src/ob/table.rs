//! The handle table: numbers that stand for objects, each with the rights that it grants.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kharness::ledger::Ledger;

use super::{Body, Event, OBJECT_COST, Object, check_name};
use crate::mm::Shared;
use crate::mm::fallible::{try_push, try_string};
use crate::quota::Account;
use crate::sched::Lock;
use crate::{Error, Result, log, pipe};

/// The most handles that a table holds.
pub const MAX_HANDLES: usize = 256;

/// A ledger of the kernel's own: a test that leaves a handle open is told where it was opened.
pub static HANDLES: Ledger = Ledger::new("handles");

/// A slot of a table, and how often that slot was closed before. So a stale handle stays invalid
/// when its slot is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub usize);

/// What a handle allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    /// Reading and waiting.
    Read = 1,
    /// Writing and signalling.
    Write = 2,
    /// Both.
    All = 3,
}

impl Rights {
    fn include(self, wanted: Self) -> bool {
        self == Self::All || self == wanted
    }
}

/// The handles of one process. Dropping the table closes them all.
pub struct Table {
    slots: Lock<Slots>,
    account: Account,
}

struct Slots(Vec<Slot>);

struct Slot {
    handle: Handle,
    entry: Option<Entry>,
}

struct Entry {
    object: Shared<Object>,
    rights: Rights,
    serial: u64,
}

impl Table {
    /// An empty table, whose objects are charged to `account`.
    pub fn new(account: &Account) -> Self {
        Self {
            slots: Lock::new(Slots(Vec::new())),
            account: account.clone(),
        }
    }

    /// Makes an event with a name that no open object of this table has.
    pub fn create_event(&self, name: &str) -> Result<Handle> {
        check_name(name).inspect_err(|_| log!("ob", "refused the name {name:?}"))?;
        let object = self.new_object(Some(name), Body::Event(Event::new()))?;
        let mut slots = self.slots.lock();
        if slots.named(name).is_some() {
            return Err(Error::AlreadyExists);
        }
        slots.add(object, Rights::All)
    }

    /// Opens a pipe, and returns the handles of its reading and its writing end: both, or neither.
    pub fn create_pipe(&self, capacity: usize) -> Result<(Handle, Handle)> {
        let (reader, writer) = pipe::open(&self.account, capacity)?;
        let reader = self.insert(Body::Reader(reader), Rights::Read)?;
        match self.insert(Body::Writer(writer), Rights::Write) {
            Ok(writer) => Ok((reader, writer)),
            Err(error) => self.close(reader).and(Err(error)),
        }
    }

    /// Makes an object without a name.
    pub fn insert(&self, body: Body, rights: Rights) -> Result<Handle> {
        let object = self.new_object(None, body)?;
        self.slots.lock().add(object, rights)
    }

    /// Opens another handle to the object called `name`.
    pub fn open(&self, name: &str, rights: Rights) -> Result<Handle> {
        let mut slots = self.slots.lock();
        let object = slots.named(name).ok_or(Error::NotFound)?.clone();
        slots.add(object, rights)
    }

    /// Opens another handle to the same object, with the same rights or fewer.
    pub fn duplicate(&self, handle: Handle, rights: Rights) -> Result<Handle> {
        let mut slots = self.slots.lock();
        let object = slots.object(handle, rights)?;
        slots.add(object, rights)
    }

    /// The object behind `handle`, if the handle grants `rights`.
    pub fn get(&self, handle: Handle, rights: Rights) -> Result<Shared<Object>> {
        self.slots.lock().object(handle, rights)
    }

    /// Closes a handle. The object goes with the last reference to it.
    pub fn close(&self, handle: Handle) -> Result {
        let mut slots = self.slots.lock();
        let slot = slots.slot(handle)?;
        let entry = slot.entry.take().ok_or(Error::BadHandle)?;
        slot.handle.0 += MAX_HANDLES;
        // Tearing an object down can take long, so the table is unlocked first.
        drop(slots);
        kharness::race::pause_point("ob: handle closed");
        drop(entry);
        Ok(())
    }

    /// How many handles are open.
    pub fn handle_count(&self) -> usize {
        self.slots.lock().entries().count()
    }

    fn new_object(&self, name: Option<&str>, body: Body) -> Result<Shared<Object>> {
        let _charge = self.account.charge(OBJECT_COST)?;
        let name = name.map(try_string).transpose()?;
        Shared::new(Object {
            name,
            body,
            _charge,
        })
    }
}

impl Slots {
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter_map(|slot| slot.entry.as_ref())
    }

    fn named(&self, name: &str) -> Option<&Shared<Object>> {
        let mut objects = self.entries().map(|entry| &entry.object);
        objects.find(|object| object.name() == Some(name))
    }

    fn slot(&mut self, handle: Handle) -> Result<&mut Slot> {
        let slot = self.0.get_mut(handle.0 % MAX_HANDLES);
        slot.filter(|slot| slot.handle == handle)
            .ok_or(Error::BadHandle)
    }

    fn object(&mut self, handle: Handle, rights: Rights) -> Result<Shared<Object>> {
        match &self.slot(handle)?.entry {
            None => Err(Error::BadHandle),
            Some(entry) if entry.rights.include(rights) => Ok(entry.object.clone()),
            Some(_) => Err(Error::AccessDenied),
        }
    }

    fn add(&mut self, object: Shared<Object>, rights: Rights) -> Result<Handle> {
        let free = self.0.iter().position(|slot| slot.entry.is_none());
        let index = free.unwrap_or(self.0.len());
        if index == MAX_HANDLES {
            log::trace!(warn, "all {=usize} handles are in use", index);
            return Err(Error::LimitReached);
        }
        if free.is_none() {
            // Counting from one round keeps zero from ever being a handle.
            let handle = Handle(MAX_HANDLES + index);
            try_push(
                &mut self.0,
                Slot {
                    handle,
                    entry: None,
                },
            )?;
        }
        self.0[index].entry = Some(Entry::new(object, rights));
        Ok(self.0[index].handle)
    }
}

impl Entry {
    fn new(object: Shared<Object>, rights: Rights) -> Self {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = NEXT_SERIAL.fetch_add(1, Relaxed);
        HANDLES.acquire(serial, 1);
        Self {
            object,
            rights,
            serial,
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        HANDLES.release(self.serial);
    }
}
