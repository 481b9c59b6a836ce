//! Keeps the test programs of one `cargo test` from writing over each other's reports.
//!
//! The first takes the names that the user gave. Each later one puts its own name before the
//! extension. A record in the cache folder says which cargo came last, and what it wrote.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cli::run;
use crate::os;

/// Changes the names of the files that `args` ask for, where that is needed.
pub fn make_unique(args: &mut run::Args) {
    let program = args.image.file_name().unwrap_or_default().to_string_lossy();
    let report = &mut args.report;
    let reports = [
        &mut report.junit,
        &mut report.json,
        &mut report.tap,
        &mut args.coverage,
    ];
    let log_file = report.libtest.as_mut().map(|libtest| &mut libtest.logfile);
    for wanted in reports.into_iter().chain(log_file) {
        let is_file = |path: &&PathBuf| {
            let is_special = os::is_special_path(path);
            *path != Path::new("-") && !is_special && (path.is_file() || !path.exists())
        };
        let path = wanted.as_ref().filter(is_file);
        let Some(path) = path.and_then(|path| std::path::absolute(path).ok()) else {
            continue;
        };
        if super::is_under_nextest() {
            // Each test is a process there, and nextest writes the report of them all.
            *wanted = None;
        } else if std::env::var_os("CARGO_MANIFEST_DIR").is_some() {
            *wanted = Some(unique_name(path, &program, &os::parent_identity()));
        }
    }
}

/// The name under which `program` writes the report `path`. `cargo` identifies the cargo process.
fn unique_name(path: PathBuf, program: &str, cargo: &str) -> PathBuf {
    let folder = os::cache_folder().join("reports");
    let hash = crc32fast::hash(path.as_os_str().as_encoded_bytes());
    let record = folder.join(format!("{hash:08x}"));
    let named_for = |program: &str| {
        let extension = path.extension().unwrap_or_default();
        path.with_extension(program).with_added_extension(extension)
    };
    let text = fs::read_to_string(&record).unwrap_or_default();
    let mut lines = text.lines();
    let (text, name) = if lines.next() == Some(cargo) {
        (format!("{text}\n{program}"), named_for(program))
    } else {
        lines.for_each(|stale| _ = fs::remove_file(named_for(stale)));
        (cargo.to_owned(), path.clone())
    };
    match fs::create_dir_all(folder).and_then(|()| fs::write(record, text)) {
        Ok(()) => name,
        // With no record, no program can know that it is the first.
        Err(_) => named_for(program),
    }
}
