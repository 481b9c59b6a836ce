//! A machine whose kernel is a closure: it says what each test does, and the machine speaks the
//! protocol for it.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use kharness_protocol::VERSION;
use kharness_protocol::event::{Cause, Event, NoteKind, Part, tick};
use kharness_protocol::frame::{self, Keys};
use kharness_protocol::registry::flags;
use kharness_protocol::request::{BODY_OFFSET, empty_block};
use kharness_protocol::request::{Orders, OrdersFrame, Request};

use crate::error::Result;
use crate::image::elf::Elf;
use crate::image::{Kernel, Test};
use crate::machine::{FastReset, Machine, Reading, Stop};
use crate::native::{Options, Session};
use crate::outcome::{Bucket, Outcome, Status, Update};

/// One thing that a test does. A test that gets past its last step passes, unless it has failed.
#[derive(Clone, Debug)]
pub enum Step {
    Print(&'static str),
    /// Lowers its standing to this bucket, and says why unless the text is empty.
    Fail(Bucket, &'static str),
    Panic,
    Stop(Stop),
    Hang,
    ProgressForEver,
    LoseResult,
    Restart(Vec<u8>),
}

/// What the script is asked about.
pub struct Moment<'a> {
    /// Which boot of the run this is, from 0.
    pub boot: u32,
    /// The test that begins, or `None` while the kernel boots.
    pub test: Option<u32>,
    /// The tests that this kernel has run.
    pub earlier: &'a [u32],
    /// The state that the test was handed.
    pub state: Option<&'a [u8]>,
}

/// How a kernel gets its orders.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    Line,
    RequestOnly,
    RequestThenLine,
}

pub const INPUTS: [Input; 3] = [Input::Line, Input::RequestOnly, Input::RequestThenLine];

type Script<'a> = &'a (dyn Fn(&Moment) -> Vec<Step> + Sync);

/// A run of tests named `t0`, `t1` and so on.
pub struct Scenario {
    pub tests: u32,
    pub input: Input,
    pub options: Options,
    /// The one test that has a short timeout, so that no other can time out under load.
    pub short_timeout: Option<u32>,
}

/// What came of a [`Scenario`].
pub struct Report {
    pub outcomes: Vec<Outcome>,
    pub boots: u32,
    pub result: Result<()>,
}

impl Report {
    pub fn statuses(&self) -> Vec<Status> {
        Vec::from_iter(self.outcomes.iter().map(|outcome| outcome.status))
    }

    #[track_caller]
    pub fn expect_finding(&self, index: usize, text: &str) {
        let findings = &self.outcomes[index].findings;
        let found = findings.iter().any(|it| it.message.contains(text));
        assert!(found, "no {text:?} in {findings:?}");
    }
}

impl Scenario {
    pub fn new(tests: u32, input: Input) -> Self {
        let options = Options {
            timeout: Duration::from_secs(600),
            boot_timeout: Duration::from_secs(600),
            timeout_scale: 1.0,
            jobs: NonZeroUsize::MIN,
            isolate: false,
            run_ignored: false,
            repeat: 1,
            retries: 0,
            fail_fast: false,
            bisect: false,
            gdb: false,
            replay: String::new(),
            allow_leaks: Vec::new(),
            cancel: Default::default(),
        };
        Self {
            tests,
            input,
            options,
            short_timeout: None,
        }
    }

    /// The outcomes come in the order of the tests, and then that of the run.
    pub fn run(&self, script: impl Fn(&Moment) -> Vec<Step> + Sync) -> Report {
        let describe = |index| ["k", &format!("t{index}"), "", "k.rs", "1", "10"].join("\0");
        let descriptions = Vec::from_iter((0..self.tests).map(describe));
        let tests = (0..).zip(&descriptions).map(|(index, text)| {
            let timeout = flags::TIMEOUT * u32::from(self.short_timeout == Some(index));
            Test::new(index, 0, text, flags::ROOT_CRATE | timeout)
        });
        let header = &mut [0u64; 8];
        header[0] = u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
        let file = header.map(u64::to_le_bytes).concat();
        let kernel = Kernel {
            elf: Elf::parse(&file).unwrap(),
            tests: tests.collect(),
            version: VERSION,
            anchor: 0,
            blocks: Vec::new(),
        };
        let boots = AtomicU32::new(0);
        let machine = || ScriptedMachine {
            script: &script,
            tests: self.tests,
            input: self.input,
            boots: &boots,
            request: Vec::new(),
            kernel: KernelState::default(),
        };
        let session = Session {
            kernel: &kernel,
            elf_path: Path::new("k"),
            tests: &Vec::from_iter(0..self.tests as usize),
            options: &self.options,
            precondition: &|| Ok(()),
            machines: &|| Ok(Box::new(machine())),
            rerun: &|name, _| name.into(),
        };
        let mut outcomes = Vec::new();
        let result = session.run(&mut |update| {
            if let Update::Finished(outcome) = update {
                outcomes.push(outcome);
            }
        });
        outcomes.sort_by_key(|outcome| outcome.name[1..].parse().unwrap_or(u32::MAX));
        Report {
            outcomes,
            boots: boots.load(Ordering::Relaxed),
            result,
        }
    }
}

struct ScriptedMachine<'a> {
    script: Script<'a>,
    tests: u32,
    input: Input,
    boots: &'a AtomicU32,
    request: Vec<u8>,
    kernel: KernelState,
}

/// What a reset forgets.
#[derive(Default)]
struct KernelState {
    boot: u32,
    run_id: u32,
    output: VecDeque<u8>,
    sequence: u8,
    ran: Vec<u32>,
    red: u32,
    /// Passes that have had a tick and no frame yet.
    batched: u32,
    /// What it does once its output is read.
    last_step: Option<Step>,
}

impl KernelState {
    fn keys(&self) -> Keys {
        Keys::new(self.run_id, VERSION)
    }

    fn send(&mut self, event: Event) {
        if let count @ 1.. = std::mem::take(&mut self.batched) {
            let (position, micros, red) = (self.ran.len() as u32 - count, 1, self.red);
            self.send(Event::Passed {
                position,
                count,
                micros,
                red,
            });
        }
        self.sequence = self.sequence.wrapping_add(1);
        let buffer = &mut [0; _];
        let frame = frame::encode(&(self.sequence, event), self.keys().to_host, buffer);
        self.output.extend(frame.unwrap());
    }

    fn note(&mut self, position: Option<u32>, kind: NoteKind, text: &str) {
        let (file, line) = ("", 0);
        for part in [
            Part::Open {
                position,
                kind,
                file,
                line,
            },
            Part::Text(text),
        ] {
            self.send(Event::Note { id: 0, part });
        }
    }

    /// Gives the test's bucket, or `None` if the kernel does not go on.
    fn take_steps(&mut self, position: Option<u32>, steps: &[Step]) -> Option<Bucket> {
        let (mut standing, red) = (Bucket::Passed, self.red);
        for step in steps {
            match step {
                Step::Print(text) => self.output.extend(text.bytes()),
                Step::Fail(bucket, text) => {
                    standing = standing.min(*bucket);
                    if !text.is_empty() {
                        self.note(position, NoteKind::Problem, text);
                    }
                }
                Step::LoseResult => {}
                Step::Panic => {
                    self.note(position, NoteKind::Panic, "scripted");
                    self.send(Event::Halted {
                        position,
                        cause: Cause::Panic,
                        red,
                    });
                    return None;
                }
                Step::Restart(state) => {
                    self.send(Event::Restart {
                        position: position?,
                        standing,
                        red,
                        state,
                        disks: kharness_protocol::event::DisksAfter::Restart,
                    });
                    return None;
                }
                Step::Stop(_) | Step::Hang | Step::ProgressForEver => {
                    self.last_step = Some(step.clone());
                    return None;
                }
            }
        }
        Some(standing)
    }
}

impl ScriptedMachine<'_> {
    fn ask(&self, test: Option<u32>, state: Option<&[u8]>) -> Vec<Step> {
        let (boot, earlier) = (self.kernel.boot, &self.kernel.ran[..]);
        (self.script)(&Moment {
            boot,
            test,
            earlier,
            state,
        })
    }

    fn obey(&mut self, orders: &Orders, mut state: Option<&[u8]>) {
        self.kernel.send(Event::Started);
        let spans = orders.spans.iter();
        let mut tests = spans
            .flat_map(|it| it.first..it.first + it.count)
            .peekable();
        while let Some(test) = tests.next() {
            let steps = self.ask(Some(test), state.take());
            let (position, kernel) = (self.kernel.ran.len() as u32, &mut self.kernel);
            let Some(bucket) = kernel.take_steps(Some(position), &steps) else {
                return;
            };
            if orders.batch && steps.is_empty() && tests.peek().is_some() {
                kernel.output.push_back(tick(position));
                kernel.batched += 1;
            } else if !steps.iter().any(|step| matches!(step, Step::LoseResult)) {
                let (micros, red) = (1, kernel.red + u32::from(bucket.is_red()));
                kernel.send(Event::Finished {
                    position,
                    bucket,
                    micros,
                    red,
                });
            }
            kernel.red += u32::from(bucket.is_red());
            kernel.ran.push(test);
        }
        let (position, red) = (self.kernel.ran.len() as u32, self.kernel.red);
        if orders.last || self.input == Input::RequestOnly {
            self.kernel.send(Event::End { position, red });
            self.kernel.last_step = Some(Step::Stop(Stop::PoweredOff));
        } else {
            self.kernel.send(Event::Ready { position, red });
        }
    }
}

impl Machine for ScriptedMachine<'_> {
    fn start(&mut self, request: &[u8]) -> Result<()> {
        self.rewrite_request(request);
        self.reset()
    }

    fn reset(&mut self) -> Result<()> {
        let mut block = empty_block();
        block[BODY_OFFSET..][..self.request.len()].copy_from_slice(&self.request);
        let request = Request::decode(&block).unwrap();
        self.kernel = KernelState {
            boot: self.boots.fetch_add(1, Ordering::Relaxed),
            run_id: request.run_id,
            ..KernelState::default()
        };
        let steps = self.ask(None, None);
        if self.kernel.take_steps(None, &steps).is_some() {
            let (version, tests, listens) = (VERSION, self.tests, self.input != Input::RequestOnly);
            self.kernel.send(Event::Hello {
                version,
                anchor: 0,
                tests,
                listens,
            });
            if request.at_once || !listens {
                self.obey(&request.orders, request.resume);
            }
        }
        Ok(())
    }

    fn read(&mut self, buffer: &mut [u8], timeout: Duration) -> Result<Reading> {
        if self.kernel.output.is_empty() {
            match self.kernel.last_step {
                Some(Step::Stop(stop)) => return Ok(Reading::Stopped(stop)),
                Some(Step::ProgressForEver) => self.kernel.send(Event::Progress),
                _ => {
                    std::thread::sleep(timeout);
                    return Ok(Reading::Quiet);
                }
            }
        }
        let count = std::io::Read::read(&mut self.kernel.output, buffer).unwrap();
        Ok(Reading::Bytes(count))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let body = &mut bytes[1..bytes.len() - 1].to_vec();
        let frame: OrdersFrame = frame::decode(body, self.kernel.keys().to_kernel).unwrap();
        self.obey(&frame.orders, frame.resume);
        Ok(())
    }

    fn fast_reset(&mut self) -> Option<&mut dyn FastReset> {
        (self.input == Input::RequestThenLine).then_some(self)
    }
}

impl FastReset for ScriptedMachine<'_> {
    fn reset_halted(&mut self) -> Result<()> {
        self.reset()
    }

    fn can_rewrite_request(&self) -> bool {
        true
    }

    fn rewrite_request(&mut self, request: &[u8]) -> bool {
        self.request = request.to_vec();
        true
    }

    fn checkpoint(&mut self) {}
}
