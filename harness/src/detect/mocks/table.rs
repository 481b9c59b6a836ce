//! The live mocks, the calls that are in them, and the *pool*: the memory of their closures.
//!
//! It is all static, not from the arena, so that a kernel with no mock gives up no memory.

use core::alloc::Layout;
use core::any::TypeId;
use core::ptr::NonNull;

use heapless::Vec;
use linked_list_allocator::Heap;

use super::caller::Caller;
use crate::base::arena::StaticArena;
use crate::test::records::Scope;
use crate::test::report::Place;

const IS_MICROCONTROLLER: bool = cfg!(target_arch = "arm");
pub const MOST_MOCKS: usize = if IS_MICROCONTROLLER { 8 } else { 64 };
pub const MOST_CALLS: usize = 4 * MOST_MOCKS;
pub const POOL_BYTES: usize = if IS_MICROCONTROLLER { 512 } else { 16 * 1024 };

static POOL: StaticArena<POOL_BYTES> = StaticArena::new();

/// A part of the pool.
pub struct Room(NonNull<u8>, Layout);

/// A closure of any type in the pool.
pub struct Closure {
    room: Room,
    drop: unsafe fn(NonNull<u8>),
}

// SAFETY: `new` asks for a closure that is `Send`.
unsafe impl Send for Closure {}

impl Closure {
    /// # Safety
    /// `start` is from [`Table::allocate`] with this layout. It holds a value that is `Send`, that
    /// only the result owns, and that `drop` drops.
    pub unsafe fn new(start: NonNull<u8>, layout: Layout, drop: unsafe fn(NonNull<u8>)) -> Self {
        let room = Room(start, layout);
        Self { room, drop }
    }

    pub fn drop_captures(self) -> Room {
        // SAFETY: `self` owns the value. The table gives a closure up only when no call is in it.
        unsafe { (self.drop)(self.room.0) };
        self.room
    }
}

/// One mock.
pub struct Entry {
    /// Its function.
    pub key: TypeId,
    pub name: &'static str,
    pub scope: Scope,
    pub place: Place<'static>,
    /// Whether the test is still to be warned that nothing has called it.
    pub expects_a_call: bool,
    pub closure: Closure,
}

struct Slot {
    entry: Entry,
    id: u64,
    calls: usize,
    retired: bool,
}

/// A call in progress, which keeps its mock from being dropped.
pub struct Entered {
    pub stored: NonNull<u8>,
    call: (u64, Caller),
}

pub struct Table {
    /// Oldest first.
    slots: Vec<Slot, MOST_MOCKS>,
    /// The mock's id and the caller, for each call in progress.
    calls: Vec<(u64, Caller), MOST_CALLS>,
    last_id: u64,
    heap: Heap,
}

impl Table {
    pub const fn new() -> Self {
        Self {
            slots: Vec::new(),
            calls: Vec::new(),
            last_id: 0,
            heap: Heap::empty(),
        }
    }

    pub fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        if self.heap.size() == 0 {
            self.heap.init_from_slice(POOL.take());
        }
        self.heap.allocate_first_fit(layout).ok()
    }

    pub fn free(&mut self, Room(start, layout): Room) {
        // SAFETY: a `Room` is the only owner of a block that `allocate` gave with this layout.
        unsafe { self.heap.deallocate(start, layout) }
    }

    pub fn is_full(&self) -> bool {
        self.slots.is_full()
    }

    /// Adds a mock to a table that is not full, and gives its id. It retires the function's mock
    /// of the same scope. That of the test is only hidden by that of a round.
    pub fn add(&mut self, entry: Entry) -> u64 {
        for slot in self.slots.iter_mut().filter(|it| it.entry.key == entry.key) {
            slot.retired |= slot.entry.scope == entry.scope;
            slot.entry.expects_a_call = false;
        }
        self.last_id += 1;
        _ = self.slots.push(Slot {
            entry,
            id: self.last_id,
            calls: 0,
            retired: false,
        });
        self.last_id
    }

    pub fn has_mock(&self, key: TypeId) -> bool {
        self.slots.iter().any(|slot| slot.serves(key))
    }

    /// Begins a call of the function's newest mock, unless `caller` is in one of its mocks.
    /// The error is the mock's place, if too many calls are in progress.
    pub fn enter(
        &mut self,
        key: TypeId,
        caller: Caller,
    ) -> Result<Option<Entered>, Place<'static>> {
        let mut own = self.slots.iter().filter(|slot| slot.entry.key == key);
        let is_inside = own.any(|slot| self.calls.contains(&(slot.id, caller)));
        let newest = self.slots.iter_mut().rfind(|slot| slot.serves(key));
        let Some(slot) = newest.filter(|_| !is_inside) else {
            return Ok(None);
        };
        let (call, stored) = ((slot.id, caller), slot.entry.closure.room.0);
        self.calls.push(call).map_err(|_| slot.entry.place)?;
        slot.calls = slot.calls.saturating_add(1);
        slot.entry.expects_a_call = false;
        Ok(Some(Entered { stored, call }))
    }

    pub fn leave(&mut self, entered: &Entered) {
        self.calls.retain(|call| *call != entered.call);
    }

    pub fn calls_of(&mut self, id: u64) -> Option<usize> {
        let slot = self
            .slots
            .iter_mut()
            .find(|it| it.id == id && !it.retired)?;
        slot.entry.expects_a_call = false;
        Some(slot.calls)
    }

    /// Retires the mocks that end with `scope`, and says whether any other takes calls.
    pub fn retire(&mut self, scope: Scope) -> bool {
        for slot in &mut self.slots {
            slot.retired |= slot.ends_with(scope);
        }
        self.slots.iter().any(|slot| !slot.retired)
    }

    /// Removes a retired mock that no call is in.
    pub fn take_retired(&mut self) -> Option<Entry> {
        let mut slots = self.slots.iter();
        let index = slots.position(|slot| slot.retired && !self.is_in_use(slot))?;
        Some(self.slots.remove(index).entry)
    }

    /// The name and the place of a mock that ends with `scope`, and that a call is in.
    pub fn still_in_use(&self, scope: Scope) -> Option<(&'static str, Place<'static>)> {
        let mut slots = self.slots.iter();
        let slot = slots.find(|slot| slot.ends_with(scope) && self.is_in_use(slot))?;
        Some((slot.entry.name, slot.entry.place))
    }

    fn is_in_use(&self, slot: &Slot) -> bool {
        self.calls.iter().any(|call| call.0 == slot.id)
    }
}

impl Slot {
    fn serves(&self, key: TypeId) -> bool {
        self.entry.key == key && !self.retired
    }

    fn ends_with(&self, scope: Scope) -> bool {
        scope == Scope::Test || self.entry.scope == scope
    }
}
