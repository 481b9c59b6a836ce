//! A tour of the harness, one feature to a test. Copy from here.
//!
//! A test's category is its module's name unless it says otherwise, as these do.

use alloc::{boxed::Box, vec::Vec};
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use kernel_example::fs::{self, FileSystem};
use kernel_example::mm::{Frame, PAGE_SIZE, Shared, fallible::try_box};
use kernel_example::ob::{Event, Handle, Rights, Table};
use kernel_example::quota::Account;
use kernel_example::sched::{Lock, thread};
use kernel_example::syscall::Process;
use kernel_example::{Error, arch, pipe};
use kharness::{Result, fault};
use kharness::{check, check_eq, check_logged, check_ne, check_not_null};
use kharness::{pending, require, require_eq, require_ok, skip};

// Checks

/// A failed `check!` records its file, line and values, and the test goes on.
#[kharness::test(category = "mm")]
fn checks_go_on() {
    let numbers = Vec::from([1, 2, 3]);
    check!(numbers.contains(&2));
    check_eq!(numbers.len(), 3, "a message can follow, as in {numbers:?}");
    check_not_null!(numbers.as_ptr());
}

/// A failed `require!` returns, so destructors run. `require_ok!` also unwraps.
#[kharness::test(category = "mm")]
fn requirements_return() {
    let frame = require_ok!(Frame::zeroed());
    require!(frame.address().is_multiple_of(PAGE_SIZE));
    check_eq!(frame[0], 0);
}

/// A helper that can end its test returns `kharness::Result`.
fn table_with_event(name: &str) -> Result<(Table, Handle)> {
    let table = Table::new(&Account::unlimited()?);
    let handle = table.create_event(name)?;
    require_eq!(table.handle_count(), 1);
    Ok((table, handle))
}

/// So can a test. `?` on any error fails it at that line.
#[kharness::test(category = "ob")]
fn question_marks_work() -> Result {
    let (table, first) = table_with_event("ready")?;
    check_ne!(table.open("ready", Rights::Read)?, first);
    Ok(())
}

/// Each case is a test of its own, with its own name and result.
#[kharness::test(category = "ob", cases(short = "a", spaced = "a b", accented = "é"))]
fn cases_share_a_body(name: &str) -> Result {
    let (table, handle) = table_with_event(name)?;
    check_eq!(
        table
            .get(handle, Rights::Read)
            .as_deref()
            .map(|it| it.name()),
        Ok(Some(name))
    );
    Ok(())
}

/// As in libtest. The tests after this one run on a fresh kernel.
#[kharness::test(category = "sched")]
#[should_panic(expected = "may not wait while it holds a lock")]
fn a_panic_can_be_expected() {
    let lock = kernel_example::sched::Lock::new(());
    let _held = lock.lock();
    thread::yield_now();
}

// Tests that cannot run everywhere, or not yet

/// `requires` takes `smp`, `threads`, `heap`, `clock`, and the kernel's own words from
/// `testing.rs`. A hang would fail the test after `timeout_ms`.
#[kharness::test(category = "sched", requires = "smp", timeout_ms = 5000)]
fn needs_are_declared() -> Result {
    check_eq!(thread::spawn_on(1, arch::cpu::index)?.join(), 1);
    Ok(())
}

/// `skip!` is for what only shows at run time.
#[kharness::test(category = "mm")]
fn a_test_can_skip_itself() {
    const SIZE: usize = 32 << 20;
    if kernel_example::mm::heap::size() < 2 * SIZE {
        skip!("the heap is too small: give the machine 256 MiB");
    }
    check!(black_box(Vec::<u8>::new()).try_reserve_exact(SIZE).is_ok());
}

/// `pending!` pins a placeholder. The test counts as pending, and fails once the feature arrives.
#[kharness::test(category = "abi")]
fn a_contract_can_be_pending() -> Result {
    const FORK: usize = 8;
    let result = Process::new(&Account::unlimited()?)?.call(FORK, [0; 4]);
    pending!(
        result == -(Error::NoSuchCall as isize),
        "fork is not built yet"
    );
    Ok(())
}

// Cleanup and leaks. After each test, all that it took must be back: heap blocks, frames,
// threads, quota, and this kernel's handles.

static CACHE: Lock<Option<Box<[u8; 100]>>> = Lock::new(None);

/// Deferred actions run after the body, last in first out, whether it passed or failed.
#[kharness::test(category = "mm")]
fn cleanup_is_deferred() {
    *CACHE.lock() = Some(Box::new([0; 100]));
    kharness::defer(|| *CACHE.lock() = None);
    require!(CACHE.lock().is_some());
}

/// Memory that is meant to stay is declared, to the byte. `isolate` gives the test a kernel of its
/// own, so that no other sees what it leaves behind.
#[kharness::test(category = "mm", isolate)]
fn a_leak_can_be_expected() {
    kharness::expect_leak(100, "the cache keeps its block");
    check!(CACHE.lock().replace(Box::new([0; 100])).is_none());
}

/// The blunt way, for when the amount is not known. Reports list the reason.
#[kharness::test(category = "mm")]
fn leaks_can_be_ignored() {
    kharness::ignore_leaks("a vector's spare room is up to `alloc`");
    let squares: Vec<usize> = (0..10).map(|n| n * n).filter(|n| n % 2 == 1).collect();
    check_eq!(squares.leak(), &[1, 9, 25, 49, 81]);
}

/// Set-up and teardown run around each test of their module.
mod fixtures {
    use super::*;

    static READY: AtomicBool = AtomicBool::new(false);

    #[kharness::setup]
    fn prepare() {
        check!(!READY.swap(true, SeqCst), "the last teardown ran");
    }

    #[kharness::teardown]
    fn tidy() {
        READY.store(false, SeqCst);
    }

    #[kharness::test(category = "boot")]
    fn surround_each_test() {
        check!(READY.load(SeqCst));
    }
}

// Fault injection

/// `HEAP`, `FRAMES`, `MAPPING` and `USER_COPY` are built in. A fault that never fires fails its test.
#[kharness::test(category = "mm")]
fn a_chosen_call_fails() {
    fault::HEAP.fail_nth(2);
    let results = black_box([try_box(1), try_box(2), try_box(3)]);
    check_eq!(results.map(|result| result.is_ok()), [true, false, true]);
}

/// A kernel declares a site of its own in one line. Options come before the arming call.
#[kharness::test(category = "fs")]
fn a_kernel_has_its_own_sites() -> Result {
    let file = FileSystem::new(&Account::unlimited()?).create("log")?;
    fs::GROW.times(2).fail_next();
    check_eq!(file.write_at(0, b"a"), Err(Error::NoMemory));
    check_eq!(file.write_at(0, b"a"), Err(Error::NoMemory));
    check_eq!(file.write_at(0, b"a"), Ok(()));
    Ok(())
}

/// A fault is for the thread that armed it, unless `in_task` or `any_task` says otherwise.
#[kharness::test(category = "sched")]
fn a_fault_can_aim_at_another_thread() -> Result {
    let go = Shared::new(Event::new())?;
    let signal = go.clone();
    let worker = thread::spawn(move || {
        go.wait();
        Frame::zeroed().is_ok()
    })?;
    fault::FRAMES.in_task(worker.id()).fail_next();
    check!(Frame::zeroed().is_ok());
    signal.signal();
    check!(!worker.join());
    Ok(())
}

/// A sweep runs its closure once for each way that its fallible calls can fail, and checks the
/// ledgers each time. So the closure accepts an error, and checks what must hold either way.
#[kharness::test(category = "ipc")]
fn a_sweep_takes_every_error_path() -> Result {
    let account = Account::unlimited()?;
    fault::sweep(|| match pipe::open(&account, 64) {
        Ok(_ends) => check_eq!(account.used(), 64),
        Err(error) => check_eq!((error, account.used()), (Error::NoMemory, 0)),
    });
    Ok(())
}

// Exceptions, futures and mocks

/// The text is the name that the kernel's handler gives to `kharness::on_fault`.
#[kharness::test(category = "mm", expect_fault = "page fault")]
fn an_exception_can_be_expected() {
    // SAFETY: Nothing is mapped at the null page, so the read faults and touches no memory.
    unsafe { core::arch::asm!("mov al, [8]", out("al") _) };
}

/// The harness polls the future, unless the kernel's `Platform` has a `block_on`.
#[kharness::test(category = "sched")]
async fn a_test_can_be_async() {
    check_eq!(core::future::ready(7).await, 7);
}

/// A `#[kharness::mockable]` function can be replaced until the test ends.
#[kharness::test(category = "boot")]
fn a_function_can_be_mocked() {
    let mock = kharness::mock!(arch::serial::write, |byte| check_eq!(byte, b'!'));
    arch::serial::write(b'!');
    check_eq!(mock.calls(), 1);
}

// Buffers and logs

/// A scratch buffer may be far larger than the stack. It is not from the heap, so it works while a
/// fault is armed.
#[kharness::test(category = "fs")]
fn scratch_buffers_are_large() -> Result {
    let mut buffer = kharness::scratch(512 * 1024);
    let file = FileSystem::new(&Account::unlimited()?).create("small")?;
    file.write_at(0, b"abc")?;
    check_eq!(file.read_at(0, &mut buffer), 3);
    check_eq!(&buffer[..4], b"abc\0");
    Ok(())
}

/// What a test prints and logs is shown if it fails. Expected noise can be quieted, and checked.
#[kharness::test(category = "quota")]
fn logs_can_be_checked() -> Result {
    kharness::println!("this line belongs to the test");
    kharness::suppress_log("quota");
    check!(Account::new(10)?.charge(11).is_err());
    check_logged!("refused 11 bytes");
    Ok(())
}
