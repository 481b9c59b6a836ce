//! What a report says of a schedule that went wrong. It may run in the middle of a crash.

use super::plan::NAMES;
use kharness_protocol::event::{Action, Part, STEP_FRAMES};

use super::engine::{Engine, MOST_STEPS, Stop};
use super::trace::Entry;
use crate::base::arena::RAISE_LIMIT;
use crate::base::backtrace::FATAL_DEPTH;
use crate::test::report::{Bucket, Note, Place};

/// A longer turn is shown by its first and its last steps, this many of each.
const STEPS_AT_EACH_END: usize = 24;
const MOST_TURNS: usize = 32;

/// Fails the test for a schedule that could not go on.
pub fn report(engine: &Engine, stop: Stop, place: Place) {
    let (current, name) = (engine.current, NAMES[engine.current]);
    let backtrace = |side| engine.backtrace(side).take(FATAL_DEPTH.max(1));
    let mut note = Note::new(Bucket::Failed, place);
    match stop {
        Stop::Deadlock => {
            let waiting = || (0..2).filter(|&side| engine.sides[side].wait.is_some());
            note.text(match waiting().count() {
                2 => format_args!("deadlock: each side waits for the other"),
                _ => format_args!(
                    "deadlock: one side has ended, and the other still waits (no interrupt or third thread comes during a schedule)"
                ),
            });
            for side in waiting() {
                note.text(format_args!("\nside {} waits here:", NAMES[side]))
                    .frames(backtrace(side));
            }
            return;
        }
        Stop::UseAfterFree { free, offset } => {
            let (size, freer) = (free.size, NAMES[usize::from(free.side)]);
            note.text(format_args!(
                "use after free: side {name} touches offset {offset} of a freed block of {size} bytes"
            ));
            note.frames(backtrace(current))
                .text(format_args!("\nside {freer} freed it here:"))
                .frames(engine.frames(free.site, free.call).take(FATAL_DEPTH.max(1)));
            return;
        }
        Stop::Endless => note.text(format_args!(
            "side {name} has not ended after {MOST_STEPS} instructions: race a smaller operation, or, if it waits in a loop, put `spin_loop()` in that"
        )),
        Stop::Blocks if engine.one_cpu => note.text(format_args!(
            "side {name} blocks in the scheduler, which a search cannot follow without a second CPU: use a `RaceBarrier`, or a call that does not block"
        )),
        Stop::Blocks => note.text(format_args!(
            "side {name} blocks in the scheduler and switches to another thread, which a search cannot follow: use a `RaceBarrier`, or a call that does not block"
        )),
        Stop::Overflow => note.text(format_args!(
            "side {name} has run out of stack: keep large values in the state that `setup` makes"
        )),
        Stop::Refused => note.text(format_args!(
            "side {name} executes an instruction that a search cannot step (it enters or leaves an interrupt, changes a system register, or uses vector registers): move it to `setup`, or use a `RaceBarrier`"
        )),
        Stop::NoRoom => note.text(format_args!(
            "side {name} has not ended, and the schedule is too long to record: race a smaller operation, or {RAISE_LIMIT}"
        )),
    };
    note.frames(backtrace(current));
}

/// Shows the running schedule.
pub fn describe(note: &mut Note, engine: &mut Engine) {
    let schedule = &engine.plan.schedule;
    note.text(format_args!(
        "in this schedule, which has {} preemption(s) and starts with side {}{}:",
        schedule.points.len(),
        NAMES[usize::from(schedule.first)],
        if schedule.on_fresh_kernel {
            " on a fresh kernel"
        } else {
            ""
        }
    ));
    // Without room for the whole index, fewer steps are shown.
    _ = engine.trace.index();
    let turns = engine.trace.entries.chunk_by(|a, b| a.side == b.side);
    let turns = turns.filter(|turn| turn.iter().any(|entry| !entry.again));
    for (number, turn) in turns.enumerate().take(MOST_TURNS + 1) {
        let is_shown =
            |entry: &&Entry| !entry.again && (entry.size == 0 || engine.trace.conflicts(entry));
        let steps = || turn.iter().filter(is_shown);
        let middle = STEPS_AT_EACH_END..steps().count().saturating_sub(STEPS_AT_EACH_END);
        for (index, entry) in steps().enumerate() {
            if number == MOST_TURNS || index == middle.start && !middle.is_empty() {
                send(note, engine, entry, Action::GoesOn);
            } else if !middle.contains(&index) {
                send(note, engine, entry, entry.action);
            }
            if number == MOST_TURNS {
                break;
            }
        }
    }
    if engine.one_cpu {
        note.text(format_args!(
            "\nthe sides had one CPU's per-CPU data between them: if that is the cause, give the kernel `threads` and a second CPU"
        ));
    }
}

fn send(note: &mut Note, engine: &Engine, entry: &Entry, action: Action) {
    let frames = engine.frames(entry.site, entry.call).take(STEP_FRAMES);
    note.send(Part::Step {
        side: entry.side,
        action,
        frames: frames.map(|pc| pc as u64).collect(),
    });
}
