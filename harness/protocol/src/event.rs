//! What a kernel tells the host.
//!
//! A test is named by its *position*: how many tests this boot ran before it.

use serde::{Deserialize, Serialize};

use crate::summary::Bucket;

/// The most bytes of text in one event.
pub const TEXT_CHUNK: usize = 160;

/// The most addresses in one event.
pub const FRAMES_CHUNK: usize = 16;

/// The most addresses in one step of a schedule.
pub const STEP_FRAMES: usize = 6;

/// Begins the note of a search that has checked less than it set out to. Version 1 has no
/// [`NoteKind::Warning`], so a remark that begins so counts as one.
pub const INCOMPLETE: &str = "INCOMPLETE";

/// One message from the kernel.
///
/// `red` counts this boot's red results so far, so that a lost frame cannot hide a failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event<'a> {
    /// The kernel is ready for its first orders. It is repeated until they come.
    Hello {
        /// The kernel's [`crate::VERSION`].
        version: u16,
        /// Where the request block is in memory, which tells how far the image was moved.
        anchor: u64,
        /// How many tests the kernel holds.
        tests: u32,
        /// Whether it waits for orders on the line. If not, it obeys those in its block.
        listens: bool,
    },
    /// The kernel has taken its orders, and their first test begins.
    Started,
    /// Tests in a row passed, each too quickly to be worth a frame of its own.
    Passed {
        /// The position of the first.
        position: u32,
        /// How many passed.
        count: u32,
        /// Their time in all.
        micros: u32,
        /// See [`Event`].
        red: u32,
    },
    /// One test ended, and the next begins.
    Finished {
        /// Which test.
        position: u32,
        /// How it ended.
        bucket: Bucket,
        /// How long it took.
        micros: u32,
        /// See [`Event`].
        red: u32,
    },
    /// A piece of a note. Notes from several CPUs may interleave.
    Note {
        /// Tells open notes apart.
        id: u8,
        /// The piece.
        #[serde(borrow)]
        part: Part<'a>,
    },
    /// A sweep or a search is still getting on, which renews the timeout.
    Progress,
    /// The kernel has halted and needs a reset. The notes before this say why.
    Halted {
        /// The test that was running.
        position: Option<u32>,
        /// What kind of end it was.
        cause: Cause,
        /// See [`Event`].
        red: u32,
    },
    /// The orders are done, and the kernel waits for more. It is repeated until they come.
    Ready {
        /// How many tests this boot has run.
        position: u32,
        /// See [`Event`].
        red: u32,
    },
    /// The last orders are done, and the kernel exits.
    End {
        /// How many tests this boot has run.
        position: u32,
        /// See [`Event`].
        red: u32,
    },
    /// A piece of a defmt log frame.
    #[cfg_attr(
        all(target_os = "none", not(feature = "all-events")),
        serde(skip_serializing)
    )]
    Defmt {
        /// Its bytes, not encoded.
        bytes: &'a [u8],
        /// Whether the frame ends here.
        last: bool,
    },
    /// The answer to a system test's call.
    #[cfg_attr(
        all(target_os = "none", not(feature = "all-events")),
        serde(skip_serializing)
    )]
    Reply(#[serde(borrow)] crate::remote::Reply<'a>),
    /// The running test wants to start again on a fresh kernel, and this one has halted.
    /// Since version 2.
    Restart {
        /// Which test.
        position: u32,
        /// The bucket that it would land in now. Its final result is no better.
        standing: Bucket,
        /// See [`Event`].
        red: u32,
        /// Up to [`MAX_STATE`](crate::request::MAX_STATE) bytes, which the host hands back.
        state: &'a [u8],
        /// What the next kernel finds on the disks.
        disks: DisksAfter,
    },
}

/// Why a test starts again, which decides what is then on the disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DisksAfter {
    /// For a search: the disks are clean, or as the test's last reboot or power cut left them.
    Restart,
    /// They have every write that has completed.
    Reboot,
    /// They have the flushed writes, and any subset of the others.
    PowerCut,
}

/// Why a kernel halted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The test's own thread panicked in its body, with nothing else wrong: what
    /// `#[should_panic]` asks for.
    PanicInBody,
    /// Any other panic.
    Panic,
    /// A CPU exception.
    Fault,
    /// The last test left a thread running or damaged memory. It has its result already.
    Tainted,
    /// A race search found a schedule that cannot go on, such as a deadlock.
    Abandoned,
    /// The test's own thread raised, in its body and with nothing else wrong, the CPU exception
    /// that its `expect_fault` names. Since version 2.
    FaultInBody,
}

/// What a note is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoteKind {
    /// Why a test is red.
    Problem,
    /// A panic's message.
    Panic,
    /// Why a test is skipped or pending.
    Reason,
    /// Worth showing on a pass too.
    Remark,
    /// A remark that even a quiet run shows. Since version 2.
    Warning,
    /// A leak that the kernel leaves to the host to judge. It counts in `red` from its
    /// [`Part::Ledger`] on. Since version 2.
    Leak,
    /// Describes the round in which the [`Self::Leak`]s just before it were found. Since version 2.
    LeakRound,
}

/// A piece of a note.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part<'a> {
    /// Begins the note.
    Open {
        /// Its test, or none for a note on the run.
        position: Option<u32>,
        /// What it is for.
        kind: NoteKind,
        /// Its source file. If empty, the first backtrace gives the place.
        file: &'a str,
        /// Its source line.
        line: u32,
    },
    /// More of its text.
    Text(&'a str),
    /// A backtrace, innermost first. Each address lies inside the instruction that it names.
    /// Chunks in a row make one backtrace.
    Frames(heapless::Vec<u64, FRAMES_CHUNK>),
    /// What to put in the request to see this finding again.
    Replay {
        /// The text for [`crate::request::Request::replay`].
        payload: &'a str,
        /// Whether it holds for these very instructions only.
        exact_code: bool,
    },
    /// One step of a race's schedule.
    #[cfg_attr(
        all(target_os = "none", not(feature = "all-events")),
        serde(skip_serializing)
    )]
    Step {
        /// 0 for side a, 1 for side b.
        side: u8,
        /// What the side does.
        action: Action,
        /// Where, as for [`Part::Frames`].
        frames: heapless::Vec<u64, STEP_FRAMES>,
    },
    /// More of its text, by number.
    Phrase(crate::phrase::Phrase),
    /// Ends a note that is shown only if no earlier such note of its test has its place.
    /// Since version 2.
    OncePerPlace,
    /// Ends the note of a leak whose origin is known. Since version 2.
    Ledger {
        /// The name of the leak's ledger.
        name: &'a str,
        /// Where the leak puts its test.
        bucket: Bucket,
    },
}

/// What a side of a race does in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Reads memory that the other side writes.
    Reads,
    /// Writes memory that the other side touches.
    Writes,
    /// Reads and writes it with one instruction that is not atomic.
    Updates,
    /// Reads and writes it with one atomic instruction.
    UpdatesAtomically,
    /// Frees a heap block that the other side touches.
    Frees,
    /// Cannot go on until the other side does something.
    Waits,
    /// Loses its turn.
    IsPreempted,
    /// Takes more steps than are shown.
    GoesOn,
}

impl Action {
    /// The action as a report words it.
    pub const fn words(self) -> &'static str {
        match self {
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::Updates => "updates (not atomic)",
            Self::UpdatesAtomically => "updates",
            Self::Frees => "frees",
            Self::Waits => "waits",
            Self::IsPreempted => "is preempted",
            Self::GoesOn => "goes on (steps left out)",
        }
    }
}

/// The byte that says, in a batched run, that the test at `position` has passed and the next
/// begins. A tick attributes console output and silent crashes; it is never proof of a pass.
/// No UTF-8 text holds one.
pub const fn tick(position: u32) -> u8 {
    0xf8 | position as u8
}

/// Whether `byte` is the [`tick`] of any position.
pub const fn is_tick(byte: u8) -> bool {
    byte >= 0xf8
}
