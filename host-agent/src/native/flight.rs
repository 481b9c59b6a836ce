//! The books of one boot: which jobs it was given, what came of them, and which go back.

use std::collections::VecDeque;
use std::time::Instant;

use kharness_protocol::frame::Keys;
use kharness_protocol::request::{Orders, Span};

use super::Message;
use super::attempt::{self, Attempt, Job};
use super::decoder::Decoder;
use super::note::Note;
use super::transcript::{Ending, Transcript};
use crate::image::{Kernel, Test};
use crate::outcome::{Status, Update};

/// A result that is lost this often fails its test.
const MOST_LOSSES: u8 = 3;
const LONGEST_WAITING_LINE: usize = 4096;

/// The boot in progress.
pub struct Flight<'a> {
    /// The jobs that it has been given, by position.
    pub jobs: Vec<Job>,
    /// Its latest orders.
    pub orders: Orders,
    /// The decoder of its console.
    pub decoder: Decoder,
    /// What it has proved.
    pub transcript: Transcript,
    /// When it last made progress.
    pub since: Instant,
    kernel: &'a Kernel<'a>,
    queue: &'a mut VecDeque<Job>,
    /// Tests whose results were lost.
    again: Vec<Job>,
}

impl<'a> Flight<'a> {
    /// A boot that takes its jobs from the front of `queue`, and has none yet.
    pub fn new(kernel: &'a Kernel, queue: &'a mut VecDeque<Job>, run_id: u32) -> Self {
        Self {
            jobs: Vec::new(),
            orders: Orders::default(),
            decoder: Decoder::new(Keys::new(run_id, kernel.version).to_host),
            transcript: Transcript::new(kernel.anchor),
            since: Instant::now(),
            kernel,
            queue,
            again: Vec::new(),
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
        let careful = self.queue.front().is_some_and(|job| job.careful);
        while let Some(&job) = self.queue.front() {
            let shares = self
                .jobs
                .first()
                .is_none_or(|first| !first.alone && !job.alone);
            if !shares || job.careful != careful {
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
        self.orders.batch = !careful && may_batch;
        self.orders.last = self.queue.is_empty();
        let count = (self.jobs.len() - before) as u32;
        self.transcript.order(count, self.orders.batch);
    }

    /// Turns what the transcript has gained into messages, in the order in which it came. Unless
    /// this `is_last`, an unfinished line waits, so that another machine's output cannot cut it.
    pub fn harvest(&mut self, is_last: bool) -> Vec<Message> {
        let transcript = &mut self.transcript;
        let mut messages = Vec::with_capacity(transcript.records.len());
        let (console, mut shown) = (&transcript.console, 0);
        let mut show_up_to = |end: usize| {
            let text = console.get(shown..end).filter(|text| !text.is_empty())?;
            shown = end;
            Some(Message::Update(Update::Console(text.to_vec())))
        };
        for mut record in transcript.records.drain(..) {
            messages.extend(show_up_to(record.console_end));
            let job = self.jobs[record.position as usize];
            let (test, notes) = (
                &self.kernel.tests[job.test as usize],
                &mut record.evidence.notes,
            );
            let status = match attempt::judge(test, record.ending, notes) {
                Some(status) => status,
                None if job.losses + 1 < MOST_LOSSES => {
                    let (careful, losses) = (true, job.losses + 1);
                    self.again.push(Job {
                        careful,
                        losses,
                        ..job
                    });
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
            let halted = matches!(record.ending, Ending::Halted(_));
            messages.push(Message::Attempt(Attempt {
                job,
                status,
                time: if halted {
                    self.since.elapsed()
                } else {
                    record.time
                },
                evidence: record.evidence,
                position: record.position,
                reset: false,
            }));
        }
        let lines = memchr::memrchr(b'\n', console).map_or(0, |newline| newline + 1);
        let waits = !is_last && console.len() - lines < LONGEST_WAITING_LINE;
        messages.extend(show_up_to(if waits { lines } else { console.len() }));
        transcript.console.drain(..shown);
        messages
    }

    /// Puts the jobs that have no result back, except the one that was `blamed` for a death.
    /// Those that may have caused it run carefully: the ones before that, or all if `in_doubt`.
    pub fn requeue(&mut self, blamed: Option<usize>, in_doubt: bool) {
        let unproven = self
            .jobs
            .iter()
            .enumerate()
            .skip(self.transcript.proven() as usize);
        for (position, &job) in unproven.rev().filter(|(at, _)| Some(*at) != blamed) {
            let careful = job.careful || in_doubt || Some(position) < blamed;
            self.queue.push_front(Job { careful, ..job });
        }
        self.queue.extend(self.again.drain(..));
    }
}
