//! Runs a race search inside a test: each schedule as one round, on fresh kernels too where the
//! sides have first-use code, and then the verdict.

use core::cell::UnsafeCell;
use core::fmt::Arguments;
use core::sync::atomic::{AtomicPtr, Ordering};

use kharness_protocol::event::{INCOMPLETE, NoteKind};
use kharness_protocol::trail::RACE_KIND;

use super::report;
use super::request::{Limits, SideFn, WithState};
use super::scheduler::{
    Cut, MOST_PREEMPTIONS, Passes, Progress, SIDES, Schedule, Scheduler, Source,
};
use super::x86::{self, Instruction, LEAST_BYTES, SecondCpu, Stepper};
use crate::base::arena::{self, RAISE_LIMIT, Region};
use crate::base::lock::Lock;
use crate::search::replay;
use crate::search::rounds::{self, Search, Wanted};
use crate::test::report::{Bucket, Note, Place, fail, standing};
use crate::test::{platform, records};

static REGION: Lock<Region> = Lock::new(arena::empty());

/// The running search's stepper, for a crash report.
static RUNNING: AtomicPtr<Stepper> = AtomicPtr::new(core::ptr::null_mut());

/// The host gives a second CPU to an image that has this section.
#[cfg_attr(target_os = "none", unsafe(link_section = kharness_protocol::second_cpu_section!()))]
static WANTS_SECOND_CPU: u8 = 1;

pub fn install(region: Region) {
    *REGION.lock() = region;
}

/// One call of `explore`: the test's closures, and what runs them.
struct Race<'a> {
    rounds: &'a mut Search,
    stepper: &'a UnsafeCell<Stepper>,
    second_cpu: Option<&'a SecondCpu>,
    sides: [SideFn; SIDES],
    with_state: WithState<'a>,
    place: Place<'static>,
}

#[track_caller]
pub fn run(limits: Limits, sides: [SideFn; SIDES], with_state: WithState) {
    core::hint::black_box(&WANTS_SECOND_CPU);
    if limits.preemptions as usize > MOST_PREEMPTIONS || limits.budget < 2 {
        return fail(format_args!(
            "a race search takes at most {MOST_PREEMPTIONS} preemptions, and a budget of at least 2"
        ));
    }
    let place = Place::caller();
    let Some(mut rounds) = Search::begin(place, RACE_KIND, describe) else {
        return;
    };
    // SAFETY: `Search::begin` lets one search run at a time, and nothing here outlives it.
    let region = unsafe { &mut *core::ptr::from_mut(&mut **REGION.lock()) };
    if region.len() < LEAST_BYTES {
        return fail(format_args!(
            "a race search needs an arena of 2 MiB: {RAISE_LIMIT}"
        ));
    }
    let threads = platform::active().and_then(|p| p.threads.filter(|_| p.cpus > 1));
    let mut search = |region, lent| {
        let stepper = UnsafeCell::new(Stepper::new(region, lent, threads.is_none()));
        RUNNING.store(stepper.get(), Ordering::Release);
        SecondCpu::during(threads, &mut |second_cpu| {
            let race = Race {
                rounds: &mut rounds,
                stepper: &stepper,
                second_cpu,
                sides,
                with_state,
                place,
            };
            Passes::new(race, limits).run_wanted();
        });
        RUNNING.store(core::ptr::null_mut(), Ordering::Release);
    };
    // SAFETY: one search runs at a time, and the stepper ends with the closure.
    unsafe { records::lend_room(move |lent| search(region, lent)) };
}

fn describe(note: &mut Note, _: &[u32]) {
    // SAFETY: this runs after a schedule or in a crash, when nothing else borrows the stepper.
    if let Some(stepper) = unsafe { RUNNING.load(Ordering::Acquire).as_mut() } {
        report::show_schedule(note, stepper);
    }
}

impl Race<'_> {
    #[inline(always)]
    fn stepper(&mut self) -> &mut Stepper {
        // SAFETY: running a schedule needs `self`, so no code of the test runs during the borrow.
        unsafe { &mut *self.stepper.get() }
    }

    fn say(&self, bucket: Bucket, text: Arguments) {
        Note::new(bucket, self.place).text(text);
    }

    fn fail(&self, text: Arguments) {
        self.say(Bucket::Failed, text);
    }
}

impl Source for Race<'_> {
    type Decoded = Instruction;

    #[inline(always)]
    fn scheduler(&mut self) -> &mut Scheduler<Instruction> {
        &mut self.stepper().scheduler
    }

    fn run(&mut self) -> bool {
        let numbers = self.scheduler().schedule().numbers();
        let (stepper, second_cpu, place) = (self.stepper, self.second_cpu, self.place);
        let run_sides = &mut |state| {
            let borrowed = second_cpu.map(|cpu| cpu.borrow(place));
            // SAFETY: the state is the one that the sides take, and the identity is given back
            // below. No reference to the stepper is alive, before or after the sides run.
            unsafe {
                if let Err(stuck) = x86::run_sides(stepper, &self.sides, state, borrowed) {
                    report::stuck(&*stepper.get(), stuck, place);
                    rounds::abandon_test();
                }
            }
            second_cpu.inspect(|cpu| cpu.give_back());
        };
        let round = &mut || (self.with_state)(run_sides);
        self.rounds.round(&numbers, round) && standing() != Bucket::Skipped
    }
}

impl Passes<Race<'_>> {
    fn run_wanted(&mut self) {
        match self.source.rounds.wanted() {
            Wanted::Everything => self.search(),
            Wanted::Rest(state) => self.resume(state),
            Wanted::Nothing if replay::is_requested() => _ = self.run_pass(),
            // A later search has restarted the test, which may count what `verify` sees here.
            Wanted::Nothing => _ = self.run_all(),
            Wanted::Round(numbers) => {
                let schedule = Schedule::from_numbers(&numbers).ok_or(Cut::Surprise);
                match schedule.and_then(|schedule| self.replay(schedule)) {
                    Ok(()) => (self.source)
                        .say(Bucket::Passed, format_args!("replayed one schedule only")),
                    Err(Cut::Surprise) => self.source.fail(format_args!(
                        "this search has no such schedule: run the test without --replay"
                    )),
                    Err(cut) => self.report_cut(cut),
                }
            }
        }
    }

    fn search(&mut self) {
        let (outcome, scheduler) = (self.run_all(), &*self.source.scheduler());
        match (outcome, scheduler.first_use()) {
            (Err(cut), _) => self.report_cut(cut),
            _ if scheduler.shared_places().count() == 0 => self.source.fail(format_args!(
                "neither side writes memory that the other touches, so this search checked nothing"
            )),
            (Ok(total), None) => self.report_pass(total, None),
            // Each restart would repeat what the test has reported.
            _ if standing() != Bucket::Passed => {}
            (Ok(_), Some(pc)) => {
                Note::new(Bucket::Passed, self.source.place)
                    .text(format_args!("this code runs only on first use:"))
                    .frames([pc].into_iter());
                let progress = Progress::new(self.source.scheduler());
                self.source.rounds.restart(&progress.to_bytes());
                self.report_incomplete(format_args!(
                    "only a host can give each schedule a fresh kernel; run the image with `kharness run`, or use that code before the search"
                ));
            }
        }
    }

    /// Runs the schedule that this kernel was started for, and restarts the test for the next.
    fn resume(&mut self, state: &[u8]) {
        let mut progress =
            Progress::from_bytes(state).expect("the host returns the state as it was");
        let outcome = self.run_fresh(&mut progress);
        match outcome {
            Ok(None) => self.source.rounds.restart(&progress.to_bytes()),
            Ok(Some(_)) => {}
            Err(cut) => self.report_cut(cut),
        }
        // The ordinary search runs once more, because the test may count what `verify` sees.
        if standing() == Bucket::Passed {
            match (self.run_all(), outcome) {
                (Err(cut), _) => self.report_cut(cut),
                (Ok(total), Ok(fresh @ Some(_))) => self.report_pass(total, fresh),
                _ => {}
            }
        }
    }

    fn report_pass(&mut self, total: u32, on_fresh_kernels: Option<u32>) {
        let mut note = Note::new(Bucket::Passed, self.source.place);
        let bound = self.limits.preemptions;
        note.text(format_args!("explored {total} schedules"));
        if let Some(count) = on_fresh_kernels {
            note.text(format_args!(", and {count} on fresh kernels"));
        }
        note.text(format_args!(": all with up to {bound} preemption(s)"));
        report::name_model(&mut note, self.source.stepper());
    }

    /// Reports schedules within the bound that have not run.
    fn report_incomplete(&self, why: Arguments) {
        let text = format_args!("{INCOMPLETE} search: {why}");
        match self.limits.allows_incomplete {
            true => _ = Note::open(NoteKind::Warning, self.source.place).text(text),
            false => self.source.fail(format_args!(
                "{text}, or accept the gap with `race::Explorer::allow_incomplete`"
            )),
        }
    }

    fn report_cut(&self, cut: Cut) {
        let race = &self.source;
        match cut {
            Cut::Reported => {}
            Cut::Budget => self.report_incomplete(format_args!(
                "its budget ran out after {} schedules, among those with {} preemption(s); raise it with `race::Explorer::budget`",
                self.limits.budget, self.tally.depth
            )),
            Cut::Surprise => race.fail(format_args!(
                "the sides do different things under the same schedule, so they cannot be searched: make all their state in `setup`, and keep clocks, random numbers and other threads out of it"
            )),
            Cut::NoRoom => race.fail(format_args!("the sides touch too much memory to compare: {RAISE_LIMIT}")),
        }
    }
}
