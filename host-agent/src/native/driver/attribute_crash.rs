//! Decides whether a crash or a hang that the kernel did not report fails a test or the run.

use super::{Boot, BootState, Death, Driver, State};
use crate::machine::Stop;
use crate::native::{
    Attempt, Note, blocked_thread, breadcrumb, crash_diagnosis, early_crash, pending_future,
};
use crate::outcome::Status;

impl Driver<'_> {
    /// Gives the failed attempt of the test that was running. With none, `boot` takes the note.
    pub(super) fn attribute_crash(
        &mut self,
        death: Death,
        current: &mut BootState,
        boot: &mut Boot,
    ) -> Option<Attempt> {
        let transcript = &mut current.transcript;
        let orderly = match death {
            // No fault resets a Cortex-M, and it has no other way to end an emulator.
            Death::Stopped(Stop::Reset) => self.kernel.elf.is_thumb(),
            _ => !matches!(death, Death::Stopped(stop) if stop.is_crash()),
        };
        let crashed = transcript.outside.notes.iter().any(Note::is_red);
        if transcript.state == State::Ended && orderly && !crashed {
            return None;
        }
        let never_ready = transcript.hello.is_none();
        let early_crash = never_ready.then(|| self.early_crash()).flatten();
        let death = early_crash.as_ref().map_or(death, |_| Death::EarlyCrash);
        let (elf, slide) = (&self.kernel.elf, self.slide);
        let mut describe =
            |when| crash_diagnosis::describe(death, when, &mut *self.machine, elf, slide);
        let Some(position) = transcript.unfinished() else {
            let (died_before_tests, when) = match transcript.state {
                _ if transcript.proven() == 0 => (Some(death), "before any test began"),
                State::Ended => (None, "after the last test"),
                _ => (None, "between tests, with no end record"),
            };
            boot.died_before_tests = died_before_tests;
            transcript.outside.notes.extend(early_crash);
            transcript.outside.notes.push(describe(when));
            return None;
        };
        if transcript.ticks_in_doubt {
            boot.unexplained = Some(describe("in a test that passed when it ran again"));
            return None;
        }
        let mut evidence = transcript.take_evidence(position);
        evidence.notes.extend(early_crash);
        let reset_note = matches!(death, Death::Stopped(Stop::Reset) | Death::TrapLoop)
            .then_some(evidence.notes.len());
        if transcript.running().is_some() {
            evidence.notes.push(describe("during the test"));
        } else {
            evidence.notes.push(describe("during the test's restart"));
            evidence.log.push(transcript.outside.log.take().as_bytes());
        }
        // A round that was merely running at the time would pass if it were replayed.
        if !matches!(death, Death::Endless(_)) {
            let notes = breadcrumb::read(&mut *self.machine, elf, slide);
            evidence.notes.extend(notes);
        }
        if matches!(death, Death::TimedOut(_) | Death::Endless(_)) {
            let pending = pending_future::read(&mut *self.machine, elf, slide);
            evidence.notes.splice(..0, pending);
        }
        if !matches!(
            death,
            Death::Stopped(_) | Death::EarlyCrash | Death::TrapLoop
        ) && current.transcript.running().is_some()
            && let Some(inspector) = self.machine.inspector()
        {
            let test = current.test_at(position).function;
            let thread = blocked_thread::read(inspector, elf, slide, test);
            evidence.notes.extend(thread);
        }
        if current.test_at(position).expects_a_fault() && !matches!(death, Death::Interrupted) {
            let why = "the test expects a fault, and the kernel has reported none: its exception handler must call `kharness::on_fault`";
            evidence.notes.push(Note::problem(why));
        }
        let status = match death {
            Death::TimedOut(_) | Death::Endless(_) => Status::TimedOut,
            Death::Interrupted => Status::NotRun,
            Death::Stopped(_) | Death::EarlyCrash | Death::TrapLoop => Status::Crashed,
        };
        Some(Attempt {
            reset_note,
            ..current.attempt(position, status, evidence)
        })
    }

    /// The crash that the kernel has recorded before the run, if there is one.
    pub(super) fn early_crash(&mut self) -> Option<Note> {
        let (note, slide) = early_crash::read(self.machine.inspector()?, &self.kernel.elf)?;
        self.slide = slide;
        Some(note)
    }
}
