//! Makes Zephyr's simulator run a part of its tests, by its `-list` and `-test` flags.

use std::ffi::OsString;
use std::time::Duration;

use super::lines::{Lines, patterns, without_timestamp};
use crate::bazel::Selection;
use crate::error::Result;
use crate::machine::process::Process;
use crate::machine::{Machine, Reading, Stop};
use crate::os;

/// The simulator's tests that are in `selection`, as `-test=` takes them. `None` for a program that
/// lists no tests within `timeout`, or for a list that is too long for a command line.
pub fn selected_tests(
    command: &[OsString],
    selection: &Selection,
    timeout: Duration,
) -> Result<Option<String>> {
    const LONGEST_FLAG: usize = 100_000;
    patterns! { TEST_NAME = r"^\w+::\w+$"; }
    let mut lister = Process::new([command, &["-list".into()]].concat());
    lister.start(&[])?;
    let (mut lines, mut buffer) = (Lines::default(), [0; 8192]);
    let (mut chosen, mut listed) = (String::new(), false);
    let began = std::time::Instant::now();
    while began.elapsed() < timeout && chosen.len() < LONGEST_FLAG && !os::interrupted() {
        match lister.read(&mut buffer, Duration::from_millis(100))? {
            Reading::Bytes(count) => lines.feed(&buffer[..count], |line| {
                let name = without_timestamp(line);
                if TEST_NAME.is_match(name.as_bytes()) {
                    listed = true;
                    if selection.admits(name) {
                        chosen.extend([name, ","]);
                    }
                }
            }),
            Reading::Quiet => {}
            // Its exit code is no matter: ZTest can hold it against a listing that no suite ran.
            Reading::Stopped(Stop::Exited(_)) if listed => {
                return Ok(Some(chosen.trim_end_matches(',').to_owned()));
            }
            Reading::Stopped(_) => break,
        }
    }
    Ok(None)
}
