//! Pipes and events.

use kernel_example::Error;
use kernel_example::ob::{Event, Table};
use kernel_example::pipe::{self, Reader, Writer};
use kernel_example::quota::Account;
use kernel_example::sched::thread;
use kharness::{Result, check, check_eq, fault};

fn pipe(capacity: usize) -> Result<(Reader, Writer)> {
    Ok(pipe::open(&Account::unlimited()?, capacity)?)
}

#[kharness::test]
fn bytes_keep_their_order_around_the_ring() -> Result {
    let (reader, writer) = pipe(4)?;
    let mut buffer = [0; 4];
    writer.write_all(b"abc")?;
    check_eq!(reader.read(&mut buffer[..2]), 2);
    writer.write_all(b"def")?;
    check_eq!(reader.read(&mut buffer), 4);
    check_eq!(&buffer, b"cdef");
    Ok(())
}

#[kharness::test]
fn a_pipe_needs_room() -> Result {
    check_eq!(
        pipe::open(&Account::unlimited()?, 0).err(),
        Some(Error::InvalidArgument)
    );
    Ok(())
}

#[kharness::test]
fn an_empty_pipe_would_block() -> Result {
    let (reader, _writer) = pipe(4)?;
    check_eq!(reader.try_read(&mut [0]), Err(Error::WouldBlock));
    check_eq!(reader.try_read(&mut []), Ok(0));
    Ok(())
}

#[kharness::test]
fn a_full_pipe_would_block() -> Result {
    let (_reader, writer) = pipe(4)?;
    check_eq!(writer.try_write(b"abcdef"), Ok(4));
    check_eq!(writer.try_write(b"ef"), Err(Error::WouldBlock));
    Ok(())
}

#[kharness::test]
fn the_stream_ends_after_its_last_byte() -> Result {
    let (reader, writer) = pipe(4)?;
    writer.write_all(b"z")?;
    drop(writer);
    check_eq!(reader.read(&mut [0; 4]), 1);
    check_eq!(reader.read(&mut [0; 4]), 0);
    Ok(())
}

#[kharness::test]
fn closing_wakes_a_blocked_reader() -> Result {
    let (reader, writer) = pipe(4)?;
    let blocked = thread::spawn_on(0, move || reader.read(&mut [0]))?;
    thread::yield_now();
    drop(writer);
    check_eq!(blocked.join(), 0);
    Ok(())
}

#[kharness::test]
fn closing_wakes_a_blocked_writer() -> Result {
    let (reader, writer) = pipe(1)?;
    let blocked = thread::spawn_on(0, move || writer.write_all(b"ab"))?;
    thread::yield_now();
    drop(reader);
    check_eq!(blocked.join(), Err(Error::BrokenPipe));
    Ok(())
}

#[kharness::test]
fn a_long_message_fits_through_a_short_pipe() -> Result {
    let message: [u8; 200] = core::array::from_fn(|index| index as u8);
    let (reader, writer) = pipe(32)?;
    let sender = thread::spawn(move || writer.write_all(&message))?;
    let (mut received, mut length) = ([0; 256], 0);
    while let count @ 1.. = reader.read(&mut received[length..]) {
        length += count;
    }
    check_eq!(received[..length], message);
    Ok(sender.join()?)
}

#[kharness::test]
fn an_open_pipe_needs_no_more_memory() -> Result {
    let (reader, writer) = pipe(64)?;
    fault::HEAP.fail_next();
    writer.write_all(&[1; 64])?;
    check_eq!(reader.read(&mut [0; 64]), 64);
    check!(Account::unlimited().is_err(), "the fault is still armed");
    Ok(())
}

#[kharness::test]
fn an_event_releases_its_waiters() -> Result {
    let event = Event::new();
    thread::in_parallel::<3>(|index| {
        match index {
            2 => event.signal(),
            _ => event.wait(),
        }
        check!(event.is_signalled());
    })?;
    Ok(())
}

#[kharness::test]
fn sweep_opening_a_pipe() -> Result {
    let account = Account::unlimited()?;
    fault::sweep(|| {
        let table = Table::new(&account);
        match table.create_pipe(16) {
            Ok(_) => check_eq!(table.handle_count(), 2),
            Err(_) => check_eq!((table.handle_count(), account.used()), (0, 0)),
        }
    });
    Ok(())
}
