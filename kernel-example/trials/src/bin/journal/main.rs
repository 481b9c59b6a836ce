//! A kernel whose tests write to a virtio disk, reboot and cut the power. Each byte of the disk
//! is 7 at first, except in sector 1, which is all zeros.

#![no_std]
#![no_main]

mod disk;
mod ide;
mod journal;

use disk::Disk;
use journal::{Journal, Missing};
use kharness::{check, check_eq, power_cut, reboot, reboots};

const AT_FIRST: u8 = 7;

kharness_boot::entry!(start);

fn start(boot: kharness_boot::BootInfo) -> ! {
    let platform = kharness::Platform {
        heap: false,
        boot_conf: boot.boot_conf(),
        ..kharness::qemu::pc()
    };
    kharness::run(platform, kharness::arena!(8192))
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    kharness::on_panic(info);
    kharness::qemu::debug_exit(false)
}

/// Expects a clean disk, and leaves a dirty one.
fn dirty_a_clean_disk() {
    let mut disk = Disk::open();
    check_eq!(disk.read(0), AT_FIRST);
    disk.write(0, 1);
    check_eq!(disk.read(0), 1);
}

#[kharness::test(category = "clean")]
#[should_panic]
fn a_writes_and_crashes() {
    dirty_a_clean_disk();
    panic!("on purpose");
}

#[kharness::test(category = "clean")]
fn b_follows_a_crash() {
    dirty_a_clean_disk();
}

#[kharness::test(category = "clean", isolate)]
fn c_is_isolated() {
    dirty_a_clean_disk();
}

#[kharness::test(category = "reboot")]
fn a_leaves_an_unflushed_write() {
    Disk::open().write(0, 1);
}

#[kharness::test(category = "reboot")]
fn b_keeps_its_own_writes() {
    let mut disk = Disk::open();
    check_eq!(disk.read(5), AT_FIRST + reboots() as u8);
    if reboots() < 3 {
        disk.write(5, AT_FIRST + reboots() as u8 + 1);
        reboot();
    }
    check_eq!(disk.read(0), AT_FIRST);
}

#[kharness::test(category = "reboot")]
fn c_follows_a_reboot() {
    check_eq!((reboots(), Disk::open().read(5)), (0, AT_FIRST));
}

#[kharness::test(category = "no_disk")]
fn counts_its_boots() {
    kharness::println!("boot {}", reboots());
    match reboots() {
        0 => reboot(),
        1 => power_cut(),
        _ => {}
    }
}

#[kharness::test(category = "no_disk")]
fn fails_before_it_reboots() {
    check_eq!(reboots(), 1);
    if reboots() == 0 {
        reboot();
    }
}

/// Cuts the power after the given number of `writes` of a transaction of `size` sectors.
fn transaction_is_atomic(missing: Missing, size: usize, writes: usize) {
    let mut journal = Journal::open(missing);
    if reboots() == 0 {
        journal.fill(size, 1);
        journal.cut_power_after(writes);
        journal.fill(size, 2);
        unreachable!("the transaction has fewer writes");
    }
    journal.recover();
    let first = journal.read(0);
    check!(
        (1..size).all(|index| journal.read(index) == first),
        "half of the transaction is on the disk"
    );
}

#[kharness::test(
    category = "correct",
    cases(in_log = 2, at_commit = 3, at_home = 4, at_end = 6)
)]
fn correct_journal(writes: usize) {
    transaction_is_atomic(Missing::Nothing, 2, writes);
}

#[kharness::test(category = "correct")]
fn correct_journal_of_8_sectors() {
    transaction_is_atomic(Missing::Nothing, 8, 8);
}

#[kharness::test(category = "correct")]
fn correct_recovery_that_is_cut_too() {
    let mut journal = Journal::open(Missing::Nothing);
    match reboots() {
        0 => {
            journal.cut_power_after(4);
            journal.fill(2, 2);
        }
        1 => journal.cut_power_after(2),
        _ => {}
    }
    journal.recover();
    check_eq!([journal.read(0), journal.read(1)], [2, 2]);
}

#[kharness::test(category = "planted")]
fn commits_before_its_log_is_flushed() {
    transaction_is_atomic(Missing::FlushOfLog, 2, 3);
}

#[kharness::test(category = "planted")]
fn commits_before_its_log_of_12_sectors_is_flushed() {
    transaction_is_atomic(Missing::FlushOfLog, 12, 13);
}

#[kharness::test(category = "planted")]
fn clears_its_commit_before_home_is_flushed() {
    transaction_is_atomic(Missing::FlushOfHome, 2, 6);
}
