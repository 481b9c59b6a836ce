//! The commands and files that system tests on the host reach over the serial line.

use alloc::string::String;

use kharness::remote::{Command, FileResult, Remote};

use crate::arch::clock;
use crate::fs::FileSystem;
use crate::mm::frames;
use crate::quota::Account;
use crate::sched::{Lock, thread};
use crate::{Error, Result, log, pipe};

pub(crate) static REMOTE: Remote = Remote {
    commands: &[
        ("cat", cat),
        ("check-no-files", check_no_files),
        ("echo", echo),
        ("false", |_| 1),
        ("free", free),
        ("logger", logger),
        ("panic", |command| panic!("{}", joined(command))),
        ("pipe", through_a_pipe),
        ("printf", printf),
        ("rm", remove),
        ("sleep", sleep),
    ],
    create: |path| {
        let open = |files: &FileSystem| files.open(path).or_else(|_| files.create(path));
        explain(with_files(open).and_then(|file| file.resize(0)))
    },
    write: |path, offset, bytes| {
        explain(with_files(|files| {
            files.open(path)?.write_at(offset as usize, bytes)
        }))
    },
    read: |path, offset, buffer| {
        explain(with_files(|files| {
            Ok(files.open(path)?.read_at(offset as usize, buffer))
        }))
    },
};

fn with_files<T>(action: impl FnOnce(&FileSystem) -> Result<T>) -> Result<T> {
    static FILES: Lock<Option<FileSystem>> = Lock::new(None);
    match &mut *FILES.lock() {
        Some(files) => action(files),
        empty => action(empty.insert(FileSystem::new(&Account::unlimited()?))),
    }
}

fn explain<T>(result: Result<T>) -> FileResult<T> {
    result.map_err(|error| match error {
        Error::NotFound => "no such file",
        Error::InvalidArgument => "no file can have this name",
        _ => "no room",
    })
}

fn joined(command: &Command) -> String {
    command
        .arguments()
        .collect::<alloc::vec::Vec<_>>()
        .join(" ")
}

fn for_each_path(command: &mut Command, action: fn(&mut Command, &str) -> FileResult) -> i32 {
    for path in command.arguments().filter(|&word| word != "--") {
        if let Err(why) = action(command, path) {
            command.complain(format_args!("{path}: {why}"));
            return 1;
        }
    }
    0
}

fn cat(command: &mut Command) -> i32 {
    for_each_path(command, |command, path| {
        let (mut buffer, mut offset) = ([0; 512], 0);
        while let count @ 1.. = (REMOTE.read)(path, offset, &mut buffer)? {
            command.write(&buffer[..count]);
            offset += count as u64;
        }
        Ok(())
    })
}

fn remove(command: &mut Command) -> i32 {
    for_each_path(command, |_, path| {
        explain(with_files(|files| files.remove(path)))
    })
}

/// A command can use the harness's checks. One that fails is an error on the host.
fn check_no_files(_: &mut Command) -> i32 {
    kharness::check_eq!(with_files(|files| Ok(files.file_count())), Ok(0));
    0
}

fn echo(command: &mut Command) -> i32 {
    let line = joined(command);
    writeln!(command, "{line}");
    0
}

/// Prints each further argument in place of the first one's `%s`.
fn printf(command: &mut Command) -> i32 {
    let mut arguments = command.arguments();
    let Some((before, after)) = arguments.next().and_then(|format| format.split_once("%s")) else {
        command.complain("usage: printf FORMAT-WITH-%s WORD...");
        return 2;
    };
    arguments.for_each(|word| write!(command, "{before}{word}{after}"));
    0
}

/// Prints how many frames are free.
fn free(command: &mut Command) -> i32 {
    writeln!(command, "{}", frames::available());
    0
}

fn logger(command: &mut Command) -> i32 {
    log!("user", "{}", joined(command));
    0
}

/// Echoes through a small pipe that another thread writes to.
fn through_a_pipe(command: &mut Command) -> i32 {
    let line = joined(command);
    let echoed = Account::unlimited().and_then(|account| {
        let (reader, writer) = pipe::open(&account, 16)?;
        let thread = thread::spawn(move || writer.write_all(line.as_bytes()))?;
        let mut buffer = [0; 16];
        while let count @ 1.. = reader.read(&mut buffer) {
            command.write(&buffer[..count]);
        }
        thread.join()
    });
    echoed.map_or_else(|error| error as i32, |()| 0)
}

fn sleep(command: &mut Command) -> i32 {
    let Some(Ok(seconds)) = command.arguments().next().map(str::parse::<u32>) else {
        command.complain("usage: sleep SECONDS");
        return 2;
    };
    let end = clock::micros() + u64::from(seconds) * 1_000_000;
    while clock::micros() < end && !command.is_cancelled() {
        thread::sleep(1000);
    }
    0
}
