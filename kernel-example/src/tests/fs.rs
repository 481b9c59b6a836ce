//! The RAM file system.

use kernel_example::Error;
use kernel_example::fs::{File, FileSystem, MAX_FILE_SIZE};
use kernel_example::mm::{PAGE_SIZE, frames};
use kernel_example::quota::Account;
use kernel_example::sched::thread;
use kharness::{Result, check, check_eq, fault};

/// A file system with one file, `notes`, that holds `text`.
fn with_notes(text: &[u8]) -> Result<(FileSystem, File)> {
    let files = FileSystem::new(&Account::unlimited()?);
    let file = files.create("notes")?;
    file.write_at(0, text)?;
    Ok((files, file))
}

fn holds(file: &File, offset: usize, expected: &[u8]) -> bool {
    let mut buffer = [0xff; 16];
    let count = file.read_at(offset, &mut buffer);
    buffer[..count] == *expected
}

#[kharness::test]
fn a_file_reads_back_through_its_name() -> Result {
    let (files, _) = with_notes(b"hello")?;
    check!(holds(&files.open("notes")?, 0, b"hello"));
    Ok(())
}

#[kharness::test]
fn names_are_exact_and_unique() -> Result {
    let (files, _) = with_notes(b"")?;
    check_eq!(files.create("notes").err(), Some(Error::AlreadyExists));
    check_eq!(files.open("Notes").err(), Some(Error::NotFound));
    check_eq!(files.create("a/b").err(), Some(Error::InvalidArgument));
    Ok(())
}

#[kharness::test(cases(at_the_end = 5, far_away = usize::MAX))]
fn nothing_lies_past_the_end(offset: usize) -> Result {
    check!(holds(&with_notes(b"hello")?.1, offset, b""));
    Ok(())
}

#[kharness::test]
fn overwriting_keeps_the_size() -> Result {
    let (_, file) = with_notes(b"hello")?;
    file.write_at(1, b"ipp")?;
    check!(holds(&file, 0, b"hippo"));
    Ok(())
}

#[kharness::test]
fn a_gap_reads_as_zeros_across_pages() -> Result {
    let (_, file) = with_notes(b"")?;
    file.write_at(2 * PAGE_SIZE - 2, b"span")?;
    check_eq!(file.size(), 2 * PAGE_SIZE + 2);
    check!(holds(&file, 2 * PAGE_SIZE - 4, b"\0\0span"));
    Ok(())
}

#[kharness::test]
fn cut_bytes_do_not_come_back() -> Result {
    let (_, file) = with_notes(b"secret")?;
    file.resize(2)?;
    file.resize(6)?;
    check!(holds(&file, 0, b"se\0\0\0\0"));
    Ok(())
}

#[kharness::test]
fn a_file_has_a_largest_size() -> Result {
    kharness::suppress_log("fs");
    let (_, file) = with_notes(b"")?;
    check_eq!(file.write_at(MAX_FILE_SIZE, b"x"), Err(Error::LimitReached));
    check_eq!(file.write_at(usize::MAX, b"x"), Err(Error::LimitReached));
    check_eq!(file.size(), 0);
    Ok(())
}

#[kharness::test]
fn a_removed_file_lasts_until_it_is_closed() -> Result {
    let (files, file) = with_notes(b"hello")?;
    let free = frames::available();
    files.remove("notes")?;
    check_eq!(files.remove("notes"), Err(Error::NotFound));
    check!(holds(&file, 0, b"hello"));
    drop(file);
    check_eq!(frames::available(), free + 1);
    Ok(())
}

#[kharness::test]
fn renaming_replaces_no_file() -> Result {
    let (files, _) = with_notes(b"hello")?;
    files.create("taken")?;
    check_eq!(files.rename("notes", "taken"), Err(Error::AlreadyExists));
    files.rename("notes", "diary")?;
    check!(holds(&files.open("diary")?, 0, b"hello"));
    check!(files.open("notes").is_err());
    Ok(())
}

#[kharness::test]
fn threads_write_side_by_side() -> Result {
    let (_, file) = with_notes(b"")?;
    thread::in_parallel::<4>(|index| {
        check_eq!(file.write_at(index, &[b'a' + index as u8]), Ok(()))
    })?;
    check!(holds(&file, 0, b"abcd"));
    Ok(())
}

#[kharness::test]
fn sweep_writing_a_file() -> Result {
    let account = Account::unlimited()?;
    fault::sweep(|| {
        let files = FileSystem::new(&account);
        let Ok(file) = files.create("swept") else {
            return check_eq!(files.file_count(), 0);
        };
        match file.write_at(2 * PAGE_SIZE - 1, b"ab") {
            Ok(()) => check!(holds(&file, 2 * PAGE_SIZE - 1, b"ab")),
            Err(_) => check_eq!((file.size(), account.used()), (0, 0)),
        }
    });
    Ok(())
}
