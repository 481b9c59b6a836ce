//! Tracks the tests sent to one boot: makes their orders, times them, turns their results into
//! attempts, and requeues those with no result.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kharness_protocol::frame::Keys;
use kharness_protocol::request::{Orders, Span};

use super::Message;
use super::attempt::{self, Attempt, Job};
use super::decoder::Decoder;
use super::note::Note;
use super::transcript::{Ending, Evidence, Restart, Transcript};
use crate::image::{Kernel, Test};
use crate::outcome::{Bucket, Status, Update};

/// A result that is lost this often fails its test.
const MOST_LOSSES: u8 = 3;
const LONGEST_WAITING_LINE: usize = 4096;

/// A test that has asked for a restart, with all that it takes to the next kernel.
#[derive(Clone)]
pub struct Suspended {
    pub job: Job,
    pub restart: Restart,
    evidence: Evidence,
    /// How long it has run.
    pub time: Duration,
    /// How many tests ran before it, as in [`Attempt::position`].
    tests_before: u32,
}

impl Suspended {
    /// The same test as it was before it began.
    pub fn rewound(mut self) -> Self {
        (self.restart.standing, self.restart.state) = (Bucket::Passed, Vec::new());
        self.evidence = Evidence::default();
        self
    }

    /// Ends the test here, as failed for this reason.
    pub fn fail(mut self, why: &str) -> Attempt {
        self.evidence.notes.push(Note::problem(why));
        Attempt {
            job: self.job,
            status: Status::Failed,
            time: self.time,
            evidence: self.evidence,
            position: self.tests_before,
            reset_note: None,
        }
    }
}

/// The boot in progress.
pub struct BootState<'a> {
    /// The jobs that it has been given, by position.
    pub jobs: Vec<Job>,
    /// Its latest orders.
    pub orders: Orders,
    /// The decoder of its console.
    pub decoder: Decoder,
    /// What it has proved.
    pub transcript: Transcript,
    /// The state that the first test left on an earlier kernel, if it asked for a restart.
    pub resume: Option<Vec<u8>>,
    /// The time that the first test took on earlier kernels.
    earlier_time: Duration,
    /// The test that is being timed, and when it began.
    pub stopwatch: Option<(u32, Instant)>,
    /// How many tests ran before the restart that led to this boot.
    tests_before: u32,
    kernel: &'a Kernel<'a>,
    queue: &'a mut VecDeque<Job>,
    /// Tests whose results were lost.
    again: Vec<Job>,
}

impl<'a> BootState<'a> {
    /// A boot that takes its jobs from the front of `queue`, and has none yet.
    pub fn new(kernel: &'a Kernel, queue: &'a mut VecDeque<Job>, run_id: u32) -> Self {
        Self {
            jobs: Vec::new(),
            orders: Orders::default(),
            decoder: Decoder::new(Keys::new(run_id, kernel.version).to_host),
            transcript: Transcript::new(kernel.anchor),
            resume: None,
            earlier_time: Duration::ZERO,
            stopwatch: None,
            tests_before: 0,
            kernel,
            queue,
            again: Vec::new(),
        }
    }

    /// Makes a test that asked an earlier kernel for a restart the first of this boot.
    pub fn resume(&mut self, test: Suspended) {
        self.queue.push_front(test.job);
        self.transcript.resume(test.restart.standing, test.evidence);
        self.resume = Some(test.restart.state);
        // The boot must count, or a test could restart for ever.
        self.stopwatch = Some((0, Instant::now()));
        (self.earlier_time, self.tests_before) = (test.time, test.tests_before);
    }

    /// Takes the test that asked this kernel for a restart.
    pub fn suspend(&mut self) -> Option<Suspended> {
        let restart = self.transcript.restart.take()?;
        let position = restart.position;
        Some(Suspended {
            job: self.jobs[position as usize],
            restart,
            evidence: self.transcript.take_evidence(position),
            time: self.time_of(position),
            tests_before: self.tests_before + position,
        })
    }

    /// Starts the stopwatch if another test has begun.
    pub fn time_running_test(&mut self) {
        if let Some(running) = self.transcript.running()
            && self.stopwatch.is_none_or(|(timed, _)| timed != running)
        {
            self.stopwatch = Some((running, Instant::now()));
        }
    }

    /// Leaves `time` out of the running test's time.
    pub fn discount(&mut self, time: Duration) {
        if let Some((_, began)) = &mut self.stopwatch {
            *began += time;
        }
    }

    /// How long the test at `position` has run by the host's clock, over all its restarts.
    pub fn time_of(&self, position: u32) -> Duration {
        let own = self.stopwatch.filter(|&(timed, _)| timed == position);
        self.earlier_time_of(position) + own.map_or(Duration::ZERO, |(_, began)| began.elapsed())
    }

    fn earlier_time_of(&self, position: u32) -> Duration {
        self.earlier_time * u32::from(position == 0)
    }

    /// The attempt of the test at `position`, timed by the host.
    pub fn attempt(&self, position: u32, status: Status, evidence: Evidence) -> Attempt {
        Attempt {
            job: self.jobs[position as usize],
            status,
            time: self.time_of(position),
            evidence,
            position: self.tests_before + position,
            reset_note: None,
        }
    }

    /// The test at `position`.
    pub fn test_at(&self, position: u32) -> &'a Test<'a> {
        &self.kernel.tests[self.jobs[position as usize].test as usize]
    }

    /// Moves as many jobs from the queue into [`Self::orders`] as go together.
    pub fn next_orders(&mut self, may_batch: bool) {
        let (spans, before) = (&mut self.orders.spans, self.jobs.len());
        spans.clear();
        let unbatched = self.queue.front().is_some_and(|job| job.unbatched);
        while let Some(&job) = self.queue.front() {
            let first_job = self.jobs.first();
            let shares = first_job.is_none_or(|first| !first.alone && !job.alone);
            // A state leaves no room for more tests in the same message.
            let follows_state = self.resume.is_some() && before == 0 && !self.jobs.is_empty();
            if !shares || job.unbatched != unbatched || follows_state {
                break;
            }
            let first = self.kernel.tests[job.test as usize].index;
            if let Some(span) = spans
                .last_mut()
                .filter(|span| span.first + span.count == first)
            {
                span.count += 1;
            } else if spans.push(Span { first, count: 1 }).is_err() {
                break;
            }
            self.jobs.extend(self.queue.pop_front());
        }
        self.orders.number += u32::from(before > 0);
        self.orders.batch = !unbatched && may_batch;
        self.orders.last = self.queue.is_empty();
        let count = (self.jobs.len() - before) as u32;
        self.transcript.order(count, self.orders.batch);
    }

    /// Turns what the transcript has gained into messages, in the order in which it came. Unless
    /// this `is_last`, an unfinished line waits, so that another machine's output cannot cut it.
    pub fn take_messages(&mut self, is_last: bool) -> Vec<Message> {
        let records = std::mem::take(&mut self.transcript.records);
        let mut messages = Vec::with_capacity(records.len());
        let (console, mut shown) = (&self.transcript.console, 0);
        let mut show_up_to = |end: usize| {
            let text = console.get(shown..end).filter(|text| !text.is_empty())?;
            shown = end;
            Some(Message::Update(Update::Console(text.to_vec())))
        };
        for mut record in records {
            messages.extend(show_up_to(record.console_end));
            let mut job = self.jobs[record.position as usize];
            let (test, notes) = (self.test_at(record.position), &mut record.evidence.notes);
            let status = match attempt::judge(test, record.ending, notes) {
                Some(status) => status,
                None if job.losses + 1 < MOST_LOSSES => {
                    (job.unbatched, job.losses) = (true, job.losses + 1);
                    self.again.push(job);
                    let notice = format!("the result of {} was damaged; it runs again", test.name);
                    messages.push(Message::Update(Update::Notice(notice)));
                    continue;
                }
                None => {
                    notes.push(Note::problem(&format!(
                        "its result was missing or damaged {MOST_LOSSES} times: send the kernel's own output through `kharness::log::write`"
                    )));
                    Status::Failed
                }
            };
            let mut attempt = self.attempt(record.position, status, record.evidence);
            if !matches!(record.ending, Ending::Halted(_)) {
                attempt.time = self.earlier_time_of(record.position) + record.time;
            }
            messages.push(Message::Attempt(attempt));
        }
        let lines = memchr::memrchr(b'\n', console).map_or(0, |newline| newline + 1);
        let waits = !is_last && console.len() - lines < LONGEST_WAITING_LINE;
        messages.extend(show_up_to(if waits { lines } else { console.len() }));
        self.transcript.console.drain(..shown);
        messages
    }

    /// Puts the jobs that have no result back, except the one that was `blamed` for a death.
    /// Those that may have caused it run unbatched: the ones before that, or all if `in_doubt`.
    pub fn requeue(&mut self, blamed: Option<usize>, in_doubt: bool) {
        let proven = self.transcript.proven() as usize;
        let unproven = self.jobs.iter().enumerate().skip(proven);
        for (position, &job) in unproven.rev().filter(|(at, _)| Some(*at) != blamed) {
            let unbatched = job.unbatched || in_doubt || Some(position) < blamed;
            self.queue.push_front(Job { unbatched, ..job });
        }
        self.queue.extend(self.again.drain(..));
    }
}
