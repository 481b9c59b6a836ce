//! Words what a search has found: why a schedule is stuck, the steps of one that went wrong, and
//! the model of one that passed. The first two may run in the middle of a crash.

use kharness_protocol::event::{Action, Part, STEP_FRAMES};

use super::scheduler::{Entry, MOST_STEPS, RECORDED_LAPS, SIDE_NAMES, SIDES, Stuck};
use super::x86::Stepper;
use crate::base::arena::RAISE_LIMIT;
use crate::base::backtrace::DEPTH;
use crate::test::report::{Bucket, Note, Place};

/// A longer turn is shown by its first and its last steps, this many of each.
const STEPS_AT_EACH_END: usize = 24;
const MOST_TURNS: usize = 32;

/// Fails the test for a schedule that could not go on.
#[cold]
pub fn stuck(stepper: &Stepper, stuck: Stuck, place: Place) {
    let scheduler = &stepper.scheduler;
    let (current, name) = (scheduler.current(), SIDE_NAMES[scheduler.current()]);
    let backtrace = |side| scheduler.backtrace(side).take(DEPTH.max(1));
    let mut note = Note::new(Bucket::Failed, place);
    match stuck {
        Stuck::Deadlock => {
            let waiting = || (0..SIDES).filter(|&side| scheduler.is_waiting(side));
            note.text(match waiting().count() {
                SIDES => format_args!("deadlock: each side waits for the other"),
                _ => format_args!(
                    "deadlock: one side has ended, and the other still waits (no interrupt or third thread comes during a schedule)"
                ),
            });
            for side in waiting() {
                note.text(format_args!("\nside {} waits here:", SIDE_NAMES[side]))
                    .frames(backtrace(side));
            }
            return;
        }
        Stuck::UseAfterFree { free, offset } => {
            let (size, freer) = (free.size, SIDE_NAMES[usize::from(free.side)]);
            note.text(format_args!(
                "use after free: side {name} touches offset {offset} of a freed block of {size} bytes"
            ));
            note.frames(backtrace(current))
                .text(format_args!("\nside {freer} freed it here:"))
                .frames(scheduler.frames(free.instruction, free.call).take(DEPTH.max(1)));
            return;
        }
        Stuck::Endless => note.text(format_args!(
            "side {name} has not ended after {MOST_STEPS} instructions: race a smaller operation, or, if it waits in a loop, put `spin_loop()` in that"
        )),
        Stuck::Blocks if stepper.one_cpu => note.text(format_args!(
            "side {name} blocks in the scheduler, which a search cannot follow without a second CPU: use a `RaceBarrier`, or a call that does not block"
        )),
        Stuck::Blocks => note.text(format_args!(
            "side {name} blocks in the scheduler and switches to another thread, which a search cannot follow: use a `RaceBarrier`, or a call that does not block"
        )),
        Stuck::StackOverflow => note.text(format_args!(
            "side {name} has run out of stack: keep large values in the state that `setup` makes"
        )),
        Stuck::InterruptsOff => note.text(format_args!(
            "side {name} ends with interrupts off: turn them on again on every path"
        )),
        Stuck::Refused => note.text(format_args!(
            "side {name} executes an instruction that a search cannot step (it enters or leaves an interrupt, changes a system register, or uses vector registers): move it to `setup`, or use a `RaceBarrier`"
        )),
        Stuck::NoRoom => note.text(format_args!(
            "side {name} has not ended, and the schedule is too long to record: race a smaller operation, or {RAISE_LIMIT}"
        )),
    };
    note.frames(backtrace(current));
}

/// Shows the running schedule.
pub fn show_schedule(note: &mut Note, stepper: &mut Stepper) {
    // Without room for the whole index, fewer steps are shown.
    _ = stepper.scheduler.log.index();
    let (scheduler, schedule) = (&stepper.scheduler, stepper.scheduler.schedule());
    note.text(format_args!(
        "in this schedule, which has {} preemption(s) and starts with side {}{}:",
        schedule.points.len(),
        SIDE_NAMES[usize::from(schedule.first)],
        if schedule.on_fresh_kernel {
            " on a fresh kernel"
        } else {
            ""
        }
    ));
    let turns = scheduler.log.entries.chunk_by(|a, b| a.side == b.side);
    let turns = turns.filter(|turn| turn.iter().any(|entry| !entry.again));
    for (number, turn) in turns.enumerate().take(MOST_TURNS + 1) {
        let is_shown =
            |entry: &&Entry| !entry.again && (entry.size == 0 || scheduler.log.conflicts(entry));
        let steps = || turn.iter().filter(is_shown);
        let middle = STEPS_AT_EACH_END..steps().count().saturating_sub(STEPS_AT_EACH_END);
        for (index, entry) in steps().enumerate() {
            if number == MOST_TURNS || index == middle.start && !middle.is_empty() {
                send(note, stepper, entry, Action::GoesOn);
            } else if !middle.contains(&index) {
                send(note, stepper, entry, entry.action);
            }
            if number == MOST_TURNS {
                break;
            }
        }
    }
    if stepper.one_cpu {
        note.text(format_args!(
            "\nthe sides had one CPU's per-CPU data between them: if that is the cause, give the kernel `threads` and a second CPU"
        ));
    }
}

/// Adds to a pass what the search assumed.
pub fn name_model(note: &mut Note, stepper: &Stepper) {
    note.text(format_args!(
        ", in sequentially consistent memory (no store buffer) and with no interrupts"
    ));
    if stepper.scheduler.skipped_laps {
        note.text(format_args!(
            "; a spin loop was preempted in its first {RECORDED_LAPS} laps only"
        ));
    }
    if let Some(spins) = stepper.scheduler.spins_followed {
        note.text(format_args!(
            "; a loop that had not given up after {spins} spins was taken to wait"
        ));
    }
    if stepper.translations.missed_a_table {
        note.text(format_args!("; the page tables are not mapped, so all memory was taken to be RAM with one fixed address"));
    }
}

fn send(note: &mut Note, stepper: &Stepper, entry: &Entry, action: Action) {
    let frames = stepper
        .scheduler
        .frames(entry.instruction, entry.call)
        .take(STEP_FRAMES);
    note.send(Part::Step {
        side: entry.side,
        action,
        frames: frames.map(|pc| pc as u64).collect(),
    });
}
