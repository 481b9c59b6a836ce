//! Replaces functions with closures, until the test or the round ends.
//!
//! `#[mockable]` puts a call of [`Mockable::enter`] at the start of a function's own body, so every
//! inlined copy has it too. A *mock* is a closure that [`Mockable::replace`] has put in the table.
//! A *retired* mock takes no new calls, and is dropped once those in progress have returned.

mod caller;
mod table;

use core::any::TypeId;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use kharness_protocol::event::NoteKind;

use super::{Crash, Detector};
use crate::base::lock::Lock;
use crate::base::once::Once;
use crate::test::phase::Phase;
use crate::test::records::Scope;
use crate::test::report::{self, Bucket, Note, Place, wire};
use crate::test::{fresh_kernel, timed_wait};
use caller::Caller;
use table::{Entered, Entry, MOST_CALLS, MOST_MOCKS, POOL_BYTES, Table};

static TABLE: Lock<Table> = Lock::new(Table::new());

/// Whether any mock takes calls. While none does, a mockable function reads nothing else.
static ANY_MOCK: AtomicBool = AtomicBool::new(false);

/// The scope that a new mock belongs to, plus 1; or 0 between tests.
static SCOPE: AtomicU8 = AtomicU8::new(0);

/// [`end_scope`], from the first mock on. A kernel with no mock does not link it.
static END_SCOPE: Once<fn(Scope)> = Once::new();

pub struct Mocks;

impl Detector for Mocks {
    #[inline]
    fn begin(scope: Scope) {
        SCOPE.store(scope as u8 + 1, Ordering::Relaxed);
    }

    #[inline]
    fn end(scope: Scope) {
        // After a round comes its test, and after a test nothing.
        SCOPE.store(scope as u8, Ordering::Relaxed);
        // Another CPU's first mock either sees that the scope has ended, or is seen here.
        core::sync::atomic::fence(Ordering::SeqCst);
        if let Some(end_scope) = END_SCOPE.get() {
            end_scope(scope);
        }
    }

    #[inline]
    fn on_crash(_: Crash) {
        ANY_MOCK.store(false, Ordering::Relaxed);
    }
}

/// A mock that [`mock!`](crate::mock!) has made. Dropping this does not end it.
#[derive(Clone, Copy, Debug)]
pub struct Mock {
    id: Option<u64>,
}

impl Mock {
    /// How often the closure has been called. A test that asks gets no warning if that is never.
    ///
    /// Once the mock has ended or been replaced, this fails the test and gives 0.
    #[track_caller]
    pub fn calls(self) -> usize {
        let calls = self.id.and_then(|id| TABLE.lock().calls_of(id));
        if calls.is_none() {
            report::fail(format_args!(
                "this mock has ended or been replaced: ask for its calls before that"
            ));
        }
        calls.unwrap_or(0)
    }
}

/// One mockable function, whose signature is the `dyn Fn` type `S`.
pub struct Mockable<S: ?Sized> {
    /// Stands for both the function and `S`, so a mock is never called with another signature.
    key: TypeId,
    /// `S` is invariant: a subtype would have another key.
    signature: PhantomData<fn(&S) -> &S>,
}

/// A closure in the pool, after the pointer by which callers that know only `S` reach it.
#[repr(C)]
struct Stored<S: ?Sized, F> {
    erased: Option<NonNull<S>>,
    closure: F,
}

impl<S: ?Sized + Sync + 'static> Mockable<S> {
    /// The function that the marker's type is unique to.
    #[inline(always)]
    pub fn new<Marker: 'static>(_: Marker) -> Self {
        Self {
            key: TypeId::of::<(Marker, PhantomData<S>)>(),
            signature: PhantomData,
        }
    }

    /// Begins a call of the function's mock, if it has one that the caller is not inside already.
    #[inline(always)]
    pub fn enter(self) -> Option<Call<S>> {
        if !ANY_MOCK.load(Ordering::Relaxed) {
            return None;
        }
        let entered = enter(self.key)?;
        // SAFETY: the key says that `replace` stored this with the same `S`, and it set the first
        // field. The mock is not dropped before the call has left.
        let closure = unsafe { entered.stored.cast::<Option<NonNull<S>>>().read() }?;
        Some(Call { closure, entered })
    }

    /// Makes `closure` the function's mock. `erase` is the coercion from `F` to `S`.
    #[track_caller]
    pub fn replace<F: Send + Sync + 'static>(
        self,
        name: &'static str,
        closure: F,
        erase: fn(&F) -> &S,
    ) -> Mock {
        /// # Safety
        /// `stored` holds a `T` that nothing else uses or drops.
        unsafe fn drop_stored<T>(stored: NonNull<u8>) {
            // SAFETY: the caller's promise is the same.
            unsafe { stored.cast::<T>().drop_in_place() }
        }

        let layout = core::alloc::Layout::new::<Stored<S, F>>();
        let Some(room) = TABLE.lock().allocate(layout) else {
            return refuse(format_args!(
                "mocks may capture {POOL_BYTES} bytes in all: keep large state in a static or a box"
            ));
        };
        let (stored, erased) = (room.cast::<Stored<S, F>>().as_ptr(), None);
        // SAFETY: `room` has this layout, and nothing else knows of it yet.
        unsafe {
            stored.write(Stored { erased, closure });
            (*stored).erased = Some(erase(&(*stored).closure).into());
        }
        let drop = drop_stored::<Stored<S, F>>;
        // SAFETY: `room` holds what `drop` expects, and `F` is `Send`.
        let closure = unsafe { table::Closure::new(room, layout, drop) };
        add(self.key, name, closure)
    }
}

/// A call of a mock that is in progress. It derefs to the closure.
pub struct Call<S: ?Sized> {
    closure: NonNull<S>,
    entered: Entered,
}

impl<S: ?Sized> Deref for Call<S> {
    type Target = S;

    fn deref(&self) -> &S {
        // SAFETY: the table keeps the closure until this call has left, and `S` is `Sync`.
        unsafe { self.closure.as_ref() }
    }
}

impl<S: ?Sized> Drop for Call<S> {
    fn drop(&mut self) {
        TABLE.lock().leave(&self.entered);
    }
}

#[cold]
fn enter(key: TypeId) -> Option<Entered> {
    if !TABLE.lock().has_mock(key) {
        return None;
    }
    // A mock of the serial driver must not swallow the harness's own report.
    let caller = Caller::current(wire::is_held_by_this_cpu)?;
    let entered = TABLE.lock().enter(key, caller);
    entered.unwrap_or_else(|place| {
        // The report may call this very function, which by then is not mocked.
        ANY_MOCK.store(false, Ordering::Relaxed);
        Note::new(Bucket::Failed, place).text(format_args!(
            "more than {MOST_CALLS} calls of mocks are in progress at once"
        ));
        None
    })
}

#[track_caller]
fn add(key: TypeId, name: &'static str, closure: table::Closure) -> Mock {
    END_SCOPE.set(end_scope);
    core::sync::atomic::fence(Ordering::SeqCst);
    let mut table = TABLE.lock();
    let scope = [Scope::Test, Scope::Round].into_iter();
    let scope = scope
        .zip(1..)
        .find(|it| it.1 == SCOPE.load(Ordering::Relaxed));
    let (Some((scope, _)), false) = (scope, table.is_full()) else {
        drop(table);
        discard(closure);
        return match scope {
            None => refuse(format_args!(
                "no test is running that this mock could end with"
            )),
            Some(_) => refuse(format_args!("a test may have {MOST_MOCKS} mocks at once")),
        };
    };
    let id = table.add(Entry {
        key,
        name,
        scope,
        place: Place::caller(),
        // A set-up serves many tests, and a round may end early on its error path.
        expects_a_call: scope == Scope::Test && !Phase::Setup.is_current(),
        closure,
    });
    ANY_MOCK.store(true, Ordering::Relaxed);
    drop(table);
    discard_retired();
    Mock { id: Some(id) }
}

#[track_caller]
fn refuse(why: core::fmt::Arguments) -> Mock {
    report::fail(why);
    Mock { id: None }
}

/// What a closure has captured is the kernel's, so it is dropped outside the lock.
fn discard(closure: table::Closure) {
    let room = closure.drop_captures();
    TABLE.lock().free(room);
}

/// Drops each retired mock that no call is in.
fn discard_retired() {
    loop {
        let Some(entry) = TABLE.lock().take_retired() else {
            return;
        };
        if entry.expects_a_call && report::standing() != Bucket::Skipped {
            Note::open(NoteKind::Warning, entry.place).text(format_args!(
                "this mock of `{}` was never called",
                entry.name
            ));
        }
        discard(entry.closure);
    }
}

fn end_scope(scope: Scope) {
    let mut table = TABLE.lock();
    ANY_MOCK.store(table.retire(scope), Ordering::Relaxed);
    drop(table);
    let busy = || TABLE.lock().still_in_use(scope);
    timed_wait::wait(
        timed_wait::DEFAULT_TIMEOUT_MS,
        timed_wait::yield_now,
        &mut || busy().is_none(),
    );
    let left = busy();
    discard_retired();
    if let Some((name, place)) = left {
        Note::new(Bucket::Failed, place).text(format_args!(
            "this mock of `{name}` has ended, but another thread is still in it: wait for that thread"
        ));
        fresh_kernel::request();
    }
}

/// Keeps the code that makes a function mockable.
#[cfg(feature = "enabled")]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_enabled {
    ($($code:tt)*) => { $($code)* };
}

/// Leaves a mockable function as it was written.
#[cfg(not(feature = "enabled"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_enabled {
    ($($code:tt)*) => {};
}
