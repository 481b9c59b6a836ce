//! The object table, pipes and the frame allocator, each used from two CPUs at once.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use kernel_example::Error;
use kernel_example::mm::{Frame, frames};
use kernel_example::ob::{Event, Handle, Rights, Table};
use kernel_example::pipe::{self, Reader, Writer};
use kernel_example::quota::Account;
use kernel_example::sched::Lock;
use kharness::race::{self, RaceBarrier};
use kharness::{Result, check, check_eq, check_matches};

/// For the longer operations, where a second preemption would take most of the whole run's time.
const BRIEF: race::Explorer = race::Explorer::new().preemptions(1);

fn table_with_event(account: &Account) -> (Table, Handle) {
    let table = Table::new(account);
    let handle = table.create_event("ready").expect("room for an event");
    (table, handle)
}

fn open_pipe(account: &Account, capacity: usize) -> (Reader, Writer) {
    pipe::open(account, capacity).expect("room for a pipe")
}

#[kharness::test]
fn a_name_is_given_out_once() -> Result {
    let account = Account::unlimited()?;
    let create = |table: &Table| {
        check_matches!(table.create_event("x"), Ok(_) | Err(Error::AlreadyExists));
    };
    BRIEF.explore(
        || Table::new(&account),
        create,
        create,
        |table| check_eq!(table.handle_count(), 1),
    );
    Ok(())
}

#[kharness::test]
fn an_object_outlives_a_close_while_it_is_in_use() -> Result {
    let account = Account::unlimited()?;
    race::explore(
        || table_with_event(&account),
        |(table, handle)| table.close(*handle),
        |(table, handle)| match table.get(*handle, Rights::Write) {
            Ok(object) => object.event().map(Event::signal),
            Err(Error::BadHandle) => Ok(()),
            Err(other) => Err(other),
        },
        |_| check_eq!(account.used(), 0),
    );
    Ok(())
}

#[kharness::test]
fn a_handle_is_closed_once() -> Result {
    let (account, closed) = (Account::unlimited()?, AtomicUsize::new(0));
    let close = |(table, handle): &(Table, Handle)| {
        closed.fetch_add(table.close(*handle).is_ok().into(), SeqCst);
    };
    race::explore(
        || table_with_event(&account),
        close,
        close,
        |_| check_eq!(closed.swap(0, SeqCst), 1),
    );
    Ok(())
}

#[kharness::test]
fn a_name_is_free_before_its_object_is_gone() -> Result {
    let (table, handle) = table_with_event(&Account::unlimited()?);
    let barrier = RaceBarrier::new();
    barrier.run(
        || barrier.first_until("ob: handle closed", || table.close(handle)),
        || barrier.second(|| table.create_event("ready").map(drop)),
    );
    check_eq!(table.handle_count(), 1);
    Ok(())
}

#[kharness::test]
fn a_pipe_takes_no_more_than_it_holds() -> Result {
    let account = Account::unlimited()?;
    race::explore(
        || open_pipe(&account, 3),
        |(_, writer)| writer.try_write(b"aa").map(drop),
        |(_, writer)| writer.try_write(b"bb").map(drop),
        |(reader, _)| {
            let mut bytes = [0; 4];
            check_eq!(reader.try_read(&mut bytes), Ok(3));
            check_matches!(&bytes, b"aab\0" | b"bba\0");
        },
    );
    Ok(())
}

#[kharness::test(requires = "smp")]
fn a_blocked_reader_gets_what_is_written() -> Result {
    let account = Account::unlimited()?;
    BRIEF.explore(
        || open_pipe(&account, 1),
        |(_, writer)| writer.write_all(b"x"),
        |(reader, _)| {
            let mut byte = [0];
            check_eq!((reader.read(&mut byte), &byte), (1, b"x"));
        },
        |_| (),
    );
    Ok(())
}

#[kharness::test]
fn both_ends_of_a_pipe_can_close_at_once() -> Result {
    let account = Account::unlimited()?;
    race::explore(
        || {
            let (reader, writer) = open_pipe(&account, 1);
            (Lock::new(Some(reader)), Lock::new(Some(writer)))
        },
        |(reader, _)| drop(reader.lock().take()),
        |(_, writer)| drop(writer.lock().take()),
        |_| check_eq!(account.used(), 0),
    );
    Ok(())
}

#[kharness::test]
fn no_frame_is_handed_out_twice() {
    let stamp = |mark: u8| {
        move |_: &usize| {
            Frame::dirty().map(|mut frame| {
                frame[100] = mark;
                check!(core::hint::black_box(&*frame)[100] == mark);
            })
        }
    };
    // With frames on the free list, no schedule needs a fresh kernel.
    drop([Frame::dirty(), Frame::dirty()]);
    BRIEF.explore(frames::available, stamp(1), stamp(2), |before| {
        check_eq!(frames::available(), *before);
    });
}
