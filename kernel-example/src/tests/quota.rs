//! Accounts, and what objects, pipes and files cost them.

use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use kernel_example::fs::FileSystem;
use kernel_example::mm::PAGE_SIZE;
use kernel_example::ob::{OBJECT_COST, Rights, Table};
use kernel_example::quota::Account;
use kernel_example::sched::thread;
use kernel_example::{Error, pipe};
use kharness::{Result, check, check_eq};

#[kharness::setup]
fn expect_refusals() {
    kharness::suppress_log("quota");
}

#[kharness::test]
fn the_limit_is_exact() -> Result {
    let account = Account::new(100)?;
    let all = account.charge(100)?;
    check_eq!(account.charge(1).err(), Some(Error::QuotaExceeded));
    drop(all);
    check_eq!(account.used(), 0);
    Ok(())
}

#[kharness::test]
fn a_huge_charge_does_not_wrap() -> Result {
    let account = Account::unlimited()?;
    let _one = account.charge(1)?;
    check_eq!(account.charge(usize::MAX).err(), Some(Error::QuotaExceeded));
    Ok(())
}

#[kharness::test]
fn an_object_costs_once_however_many_handles_it_has() -> Result {
    let account = Account::new(OBJECT_COST)?;
    let table = Table::new(&account);
    table.duplicate(table.create_event("first")?, Rights::Read)?;
    check_eq!(table.create_event("second"), Err(Error::QuotaExceeded));
    drop(table);
    check_eq!(account.used(), 0);
    Ok(())
}

#[kharness::test]
fn a_pipe_costs_until_both_ends_close() -> Result {
    let account = Account::unlimited()?;
    let (reader, writer) = pipe::open(&account, 500)?;
    drop(reader);
    check_eq!(account.used(), 500);
    drop(writer);
    check_eq!(account.used(), 0);
    Ok(())
}

#[kharness::test]
fn half_a_pipe_is_refunded() -> Result {
    let account = Account::new(16 + OBJECT_COST)?;
    let table = Table::new(&account);
    check_eq!(table.create_pipe(16), Err(Error::QuotaExceeded));
    check_eq!((account.used(), table.handle_count()), (0, 0));
    Ok(())
}

#[kharness::test]
fn a_file_pays_by_the_page() -> Result {
    let account = Account::new(2 * PAGE_SIZE)?;
    let file = FileSystem::new(&account).create("grows")?;
    file.resize(1)?;
    check_eq!(file.resize(2 * PAGE_SIZE + 1), Err(Error::QuotaExceeded));
    check_eq!((file.size(), account.used()), (1, PAGE_SIZE));
    file.resize(0)?;
    check_eq!(account.used(), 0);
    Ok(())
}

#[kharness::test]
fn threads_cannot_overdraw_together() -> Result {
    let account = Account::new(30)?;
    let granted = AtomicUsize::new(0);
    thread::in_parallel::<4>(|_| {
        if account.debit(10).is_ok() {
            granted.fetch_add(10, SeqCst);
        }
    })?;
    check!(granted.load(SeqCst) == 30 && account.used() == 30);
    account.refund(granted.into_inner());
    Ok(())
}
