//! System calls, as a user program sees them.

use kernel_example::Error;
use kernel_example::mm::{PAGE_SIZE, USER_END, USER_START};
use kernel_example::quota::Account;
use kernel_example::syscall::{MAX_TRANSFER, Process, number::*};
use kharness::{Result, check_eq, fault, require_eq, require_gt};

/// The one page that `process` maps. It starts with the bytes `data`.
const PAGE: usize = USER_START;

fn process() -> Result<Process> {
    let mut process = Process::new(&Account::unlimited()?)?;
    require_eq!(process.call(MAP, [PAGE, 1, 0, 0]), 0);
    process.space.copy_to_user(PAGE, b"data")?;
    Ok(process)
}

fn process_with_file() -> Result<(Process, usize)> {
    let mut process = process()?;
    let handle = process.call(CREATE_FILE, [PAGE, 4, 0, 0]);
    require_gt!(handle, 0);
    Ok((process, handle as usize))
}

fn process_with_pipe() -> Result<(Process, usize, usize)> {
    let mut process = process()?;
    require_eq!(process.call(PIPE, [PAGE + 8, 16, 0, 0]), 0);
    let mut pair = [[0; 8]; 2];
    process
        .space
        .copy_from_user(pair.as_flattened_mut(), PAGE + 8)?;
    let [reader, writer] = pair.map(usize::from_le_bytes);
    Ok((process, reader, writer))
}

fn failure(error: Error) -> isize {
    -(error as isize)
}

#[kharness::test]
fn numbers_never_change() {
    check_eq!(
        [MAP, UNMAP, CLOSE, CREATE_FILE, PIPE, READ, WRITE],
        [1, 2, 3, 4, 5, 6, 7]
    );
    let errors = [
        Error::NoMemory,
        Error::BadHandle,
        Error::BadAddress,
        Error::NoSuchCall,
    ];
    check_eq!(errors.map(failure), [-1, -5, -9, -13]);
}

#[kharness::test]
fn an_unknown_call_is_refused() -> Result {
    check_eq!(process()?.call(0, [0; 4]), failure(Error::NoSuchCall));
    Ok(())
}

#[kharness::test]
fn a_file_round_trips_through_user_memory() -> Result {
    let (mut process, file) = process_with_file()?;
    check_eq!(process.call(WRITE, [file, PAGE, 4, 0]), 4);
    check_eq!(process.call(READ, [file, PAGE + 100, 50, 1]), 3);
    let mut read = [0; 3];
    process.space.copy_from_user(&mut read, PAGE + 100)?;
    check_eq!(&read, b"ata");
    Ok(())
}

#[kharness::test]
fn a_pipe_runs_one_way() -> Result {
    let (mut process, reader, writer) = process_with_pipe()?;
    check_eq!(
        process.call(WRITE, [reader, PAGE, 4, 0]),
        failure(Error::AccessDenied)
    );
    check_eq!(process.call(WRITE, [writer, PAGE, 4, 0]), 4);
    check_eq!(process.call(READ, [reader, PAGE, 9, 0]), 4);
    check_eq!(process.call(CLOSE, [reader, 0, 0, 0]), 0);
    check_eq!(
        process.call(WRITE, [writer, PAGE, 4, 0]),
        failure(Error::BrokenPipe)
    );
    Ok(())
}

#[kharness::test]
fn a_bad_buffer_loses_no_byte_of_a_pipe() -> Result {
    let (mut process, reader, writer) = process_with_pipe()?;
    check_eq!(process.call(WRITE, [writer, PAGE, 4, 0]), 4);
    check_eq!(
        process.call(READ, [reader, PAGE + PAGE_SIZE, 4, 0]),
        failure(Error::BadAddress)
    );
    check_eq!(process.call(READ, [reader, PAGE, 4, 0]), 4);
    Ok(())
}

#[kharness::test(cases(
    null = 0,
    kernel = 0x20_0000,
    unmapped = PAGE + PAGE_SIZE,
    half_mapped = PAGE + PAGE_SIZE - 2,
    past_the_end = USER_END - 2,
    not_canonical = 1 << 63,
    wrapping = usize::MAX - 1,
))]
fn a_bad_pointer_is_an_error(address: usize) -> Result {
    let (mut process, file) = process_with_file()?;
    check_eq!(
        process.call(WRITE, [file, address, 4, 0]),
        failure(Error::BadAddress)
    );
    check_eq!(process.files.open("data")?.size(), 0);
    Ok(())
}

#[kharness::test]
fn a_long_write_is_cut_short() -> Result {
    let (mut process, file) = process_with_file()?;
    check_eq!(
        process.call(WRITE, [file, PAGE, usize::MAX, 0]),
        MAX_TRANSFER as isize
    );
    Ok(())
}

#[kharness::test]
fn a_name_must_be_short_text() -> Result {
    let mut process = process()?;
    process.space.copy_to_user(PAGE, &[0xff])?;
    check_eq!(
        process.call(CREATE_FILE, [PAGE, 4, 0, 0]),
        failure(Error::InvalidArgument)
    );
    check_eq!(
        process.call(CREATE_FILE, [PAGE, 999, 0, 0]),
        failure(Error::InvalidArgument)
    );
    Ok(())
}

#[kharness::test]
fn handles_that_cannot_be_returned_are_closed() -> Result {
    let mut process = process()?;
    fault::USER_COPY.fail_next();
    check_eq!(
        process.call(PIPE, [PAGE, 16, 0, 0]),
        failure(Error::BadAddress)
    );
    check_eq!(process.handles.handle_count(), 0);
    Ok(())
}

#[kharness::test]
fn sweep_creating_a_file() -> Result {
    let account = Account::unlimited()?;
    fault::sweep(|| {
        let Ok(mut process) = Process::new(&account) else {
            return;
        };
        if process.call(MAP, [PAGE, 1, 0, 0]) == 0 && process.space.copy_to_user(PAGE, b"f").is_ok()
        {
            let created = usize::from(process.call(CREATE_FILE, [PAGE, 1, 0, 0]) > 0);
            check_eq!(process.files.file_count(), created);
            check_eq!(process.handles.handle_count(), created);
        }
    });
    Ok(())
}
