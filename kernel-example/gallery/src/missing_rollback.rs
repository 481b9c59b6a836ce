//! Saving a new file creates it and then writes it. When the write fails, an empty file stays
//! behind. Nothing leaks, so it takes a check in the sweep to see it.

use kernel_example::Result;
use kernel_example::fs::FileSystem;
use kernel_example::quota::Account;
use kharness::{check_eq, fault};

fn buggy_save(files: &FileSystem, name: &str, bytes: &[u8]) -> Result {
    files.create(name)?.write_at(0, bytes) // reported
}

fn correct_save(files: &FileSystem, name: &str, bytes: &[u8]) -> Result {
    let written = files.create(name)?.write_at(0, bytes);
    written.or_else(|error| files.remove(name).and(Err(error)))
}

fn saves_all_or_nothing(save: fn(&FileSystem, &str, &[u8]) -> Result) -> Result {
    let account = Account::unlimited()?;
    fault::sweep(|| {
        let files = FileSystem::new(&account);
        let saved = save(&files, "settings", b"quiet=1").is_ok();
        check_eq!(files.file_count(), usize::from(saved)); // reported
    });
    Ok(())
}

#[kharness::test(category = "planted")]
fn planted() -> Result {
    saves_all_or_nothing(buggy_save)
}

#[kharness::test(category = "twin")]
fn twin() -> Result {
    saves_all_or_nothing(correct_save)
}
