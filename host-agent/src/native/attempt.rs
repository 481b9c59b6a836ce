//! One run of one test: the job that waits for it, and the status that its result and notes give.

use std::time::Duration;

use kharness_protocol::event::{Cause, NoteKind};

use super::note::Note;
use super::transcript::{Ending, Evidence};
use crate::image::Test;
use crate::outcome::Status;

/// A test that is waiting to run.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// Its index in the kernel's tests.
    pub test: u32,
    /// It gets a kernel to itself.
    pub alone: bool,
    /// Its result gets a frame of its own, so that a silent crash fails the right test.
    pub unbatched: bool,
    /// How often its result has been lost on the line.
    pub losses: u8,
    /// How often it has been retried after a failure.
    pub retries: u32,
}

/// What came of a [`Job`].
#[derive(Debug)]
pub struct Attempt {
    /// What was run.
    pub job: Job,
    /// How it ended.
    pub status: Status,
    /// How long it took.
    pub time: Duration,
    /// What it said.
    pub evidence: Evidence,
    /// How many tests its kernel had run before it, with those of the kernels before a restart.
    pub position: u32,
    /// If it reset the machine, perhaps by a triple fault, or trapped with no handler: the index of the note that says so.
    pub reset_note: Option<usize>,
}

/// The status of a test that ended so. `None` if its result is lost and nothing speaks against it.
pub fn judge(test: &Test, ending: Ending, notes: &mut Vec<Note>) -> Option<Status> {
    let any_red = notes.iter().any(Note::is_red);
    Some(match ending {
        Ending::Result(bucket) if bucket.is_red() => {
            if !any_red {
                notes.push(Note::problem("its report was damaged on the line"));
            }
            bucket.into()
        }
        // Another thread failed a check while the result was on its way.
        Ending::Result(_) | Ending::Lost if any_red => Status::Failed,
        Ending::Result(bucket) => bucket.into(),
        Ending::Lost => return None,
        Ending::Halted(Cause::PanicInBody) => judge_wanted_panic(test, notes),
        Ending::Halted(Cause::FaultInBody) if any_red => Status::Failed,
        Ending::Halted(Cause::FaultInBody) => Status::Passed,
        Ending::Halted(Cause::Abandoned) => Status::Failed,
        Ending::Halted(Cause::Panic) => Status::Panicked,
        Ending::Halted(Cause::Fault | Cause::Tainted) => Status::Crashed,
    })
}

fn judge_wanted_panic(test: &Test, notes: &mut Vec<Note>) -> Status {
    let mut red = notes.iter().filter(|note| note.is_red());
    let (Some(panic), None, Some(expected)) = (red.next(), red.next(), test.expected_panic())
    else {
        return Status::Panicked;
    };
    if panic.kind == NoteKind::Panic && panic.says(expected) {
        notes.retain(|note| !note.is_red());
        return Status::Passed;
    }
    let why = format!("the panic's message should have contained {expected:?}");
    notes.push(Note::problem(&why));
    Status::Panicked
}
