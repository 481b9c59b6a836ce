//! Objects and the handle table.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use kernel_example::Error;
use kernel_example::ob::{Handle, MAX_HANDLES, OBJECT_COST, Rights, Table};
use kernel_example::quota::Account;
use kernel_example::sched::thread;
use kharness::{Result, check, check_eq, check_logged, check_ne, fault};

fn table() -> Result<Table> {
    Ok(Table::new(&Account::unlimited()?))
}

#[kharness::test]
fn rejects_empty_name() -> Result {
    kharness::suppress_log("ob");
    check_eq!(table()?.create_event(""), Err(Error::InvalidArgument));
    check_logged!("refused the name \"\"");
    Ok(())
}

#[kharness::test(cases(
    slash = "a/b",
    newline = "a\n",
    too_long = "a name of just thirty-three bytes"
))]
fn rejects_bad_name(name: &str) -> Result {
    kharness::suppress_log("ob");
    check_eq!(table()?.create_event(name), Err(Error::InvalidArgument));
    Ok(())
}

#[kharness::test]
fn a_name_is_taken_until_its_last_handle_closes() -> Result {
    let table = table()?;
    let first = table.create_event("door")?;
    let second = table.open("door", Rights::Read)?;
    table.close(first)?;
    check_eq!(table.create_event("door"), Err(Error::AlreadyExists));
    table.close(second)?;
    check_eq!(table.open("door", Rights::Read), Err(Error::NotFound));
    check!(table.create_event("door").is_ok());
    Ok(())
}

#[kharness::test]
fn two_handles_reach_one_object() -> Result {
    let table = table()?;
    let first = table.create_event("bell")?;
    let second = table.duplicate(first, Rights::Read)?;
    table.get(first, Rights::Write)?.event()?.signal();
    check!(table.get(second, Rights::Read)?.event()?.is_signalled());
    Ok(())
}

#[kharness::test]
fn rights_only_shrink() -> Result {
    let table = table()?;
    let reader = table.duplicate(table.create_event("bell")?, Rights::Read)?;
    check_eq!(
        table.get(reader, Rights::Write).err(),
        Some(Error::AccessDenied)
    );
    check_eq!(
        table.duplicate(reader, Rights::All),
        Err(Error::AccessDenied)
    );
    Ok(())
}

#[kharness::test]
fn a_handle_closes_once() -> Result {
    let table = table()?;
    let handle = table.create_event("once")?;
    check_eq!(table.close(handle), Ok(()));
    check_eq!(table.close(handle), Err(Error::BadHandle));
    Ok(())
}

#[kharness::test]
fn a_stale_handle_misses_the_next_object_in_its_slot() -> Result {
    let table = table()?;
    let stale = table.create_event("old")?;
    table.close(stale)?;
    check_ne!(table.create_event("new")?, stale);
    check_eq!(table.get(stale, Rights::Read).err(), Some(Error::BadHandle));
    Ok(())
}

#[kharness::test(cases(zero = 0, huge = usize::MAX))]
fn a_made_up_handle_is_bad(number: usize) -> Result {
    let table = table()?;
    table.create_event("real")?;
    check_eq!(table.close(Handle(number)), Err(Error::BadHandle));
    Ok(())
}

#[kharness::test]
fn a_reference_outlives_its_handle() -> Result {
    let table = table()?;
    let handle = table.create_event("kept")?;
    let object = table.get(handle, Rights::Read)?;
    table.close(handle)?;
    check_eq!(object.name(), Some("kept"));
    Ok(())
}

#[kharness::test]
fn a_pipe_is_no_event() -> Result {
    let table = table()?;
    let (reader, _) = table.create_pipe(8)?;
    check_eq!(
        table.get(reader, Rights::Read)?.event().err(),
        Some(Error::WrongType)
    );
    Ok(())
}

#[kharness::test]
fn one_free_slot_is_too_few_for_a_pipe() -> Result {
    let table = table()?;
    let handle = table.create_event("many")?;
    for _ in 2..MAX_HANDLES {
        table.duplicate(handle, Rights::Read)?;
    }
    check_eq!(table.create_pipe(8), Err(Error::LimitReached));
    check!(table.duplicate(handle, Rights::Read).is_ok());
    check_eq!(
        table.duplicate(handle, Rights::Read),
        Err(Error::LimitReached)
    );
    Ok(())
}

#[kharness::test]
fn one_of_many_threads_gets_a_name() -> Result {
    let table = table()?;
    let winners = AtomicUsize::new(0);
    thread::in_parallel::<4>(|_| match table.create_event("prize") {
        Ok(_) => _ = winners.fetch_add(1, SeqCst),
        Err(error) => check_eq!(error, Error::AlreadyExists),
    })?;
    check_eq!(winners.into_inner(), 1);
    Ok(())
}

#[kharness::test]
fn sweep_creating_an_object() -> Result {
    let account = Account::unlimited()?;
    fault::sweep(|| {
        let table = Table::new(&account);
        let created = usize::from(table.create_event("swept").is_ok());
        check_eq!(table.handle_count(), created);
        check_eq!(account.used(), created * OBJECT_COST);
    });
    Ok(())
}
