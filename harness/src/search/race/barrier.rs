//! The strict two-thread barrier.
//!
//! A *meeting* is one use of it, and a thread's *role* there is to go first or second. Each meeting
//! has a number, and each role publishes the last meeting that it has arrived at and
//! the last in which it has had its turn. Nothing is ever reset, so meetings can follow closely.

use core::fmt::Arguments;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};

use super::{pause_point, scoped_thread};
use crate::Conclusion;
use crate::test::platform;
use crate::test::report::{self, Bucket, Note, Place};
use crate::test::timed_wait;

/// Holds two threads at a rendezvous, then runs an operation of each in a chosen order.
///
/// One thread calls [`first`](Self::first) and the other [`second`](Self::second). Neither
/// operation begins until both threads have arrived. The first operation *happens before* the
/// second, on any number of CPUs, and neither call returns until both have ended.
///
/// A partner that does not come fails the test. From then on the barrier holds nobody.
///
/// ```
/// use kharness::{check, race::RaceBarrier};
/// # fn close() {}
/// # fn read() -> Result<(), ()> { Err(()) }
///
/// #[kharness::test]
/// fn a_read_after_a_close_is_refused() {
///     let barrier = RaceBarrier::new();
///     barrier.run(|| barrier.first(close), || check!(barrier.second(read).is_err()));
/// }
/// ```
#[derive(Debug)]
pub struct RaceBarrier {
    arrived: [AtomicU32; 2],
    acted: [AtomicU32; 2],
    second_cpu: AtomicUsize,
    /// One of the two closures of [`Self::run`] has returned.
    partner_left: AtomicBool,
    broken: AtomicBool,
    timeout_ms: u32,
}

const FIRST: usize = 0;
const SECOND: usize = 1;

impl Default for RaceBarrier {
    fn default() -> Self {
        Self::new()
    }
}

impl RaceBarrier {
    /// A barrier at which a thread waits up to two seconds for its partner.
    pub const fn new() -> Self {
        Self::with_timeout_ms(timed_wait::DEFAULT_TIMEOUT_MS)
    }

    /// A barrier at which a thread waits up to `millis` for its partner.
    pub const fn with_timeout_ms(millis: u32) -> Self {
        Self {
            arrived: [const { AtomicU32::new(0) }; 2],
            acted: [const { AtomicU32::new(0) }; 2],
            second_cpu: AtomicUsize::new(0),
            partner_left: AtomicBool::new(false),
            broken: AtomicBool::new(false),
            timeout_ms: millis,
        }
    }

    /// Runs `a` on the calling thread and `b` on a new one, on the next CPU if there is one, and
    /// waits for both. If one returns while the other waits at this barrier, the test fails at
    /// once. A kernel without [`Threads`](crate::Threads) skips the test.
    ///
    /// The barrier works as well between threads that the test starts itself.
    #[track_caller]
    pub fn run<A: Conclusion, B: Conclusion>(
        &self,
        a: impl FnOnce() -> A,
        b: impl FnOnce() -> B + Send,
    ) {
        let (mut a, mut b) = (Some(a), Some(b));
        self.run_erased(&mut || _ = a.take().map(|a| a().conclude()), &mut || {
            _ = b.take().map(|b| b().conclude());
        });
    }

    #[track_caller]
    fn run_erased(&self, a: &mut dyn FnMut(), b: &mut (dyn FnMut() + Send)) {
        let Some(threads) = platform::active().and_then(|platform| platform.threads) else {
            Note::new(Bucket::Skipped, Place::caller())
                .text(format_args!("requires threads, which this machine lacks"));
            return;
        };
        let run = |closure: &mut dyn FnMut()| {
            closure();
            self.partner_left.store(true, SeqCst);
        };
        scoped_thread::run_beside(threads, &mut || run(b), &mut || run(a));
        self.partner_left.store(false, SeqCst);
    }

    /// Waits for the partner to call [`second`](Self::second), runs `operation`, and waits for the
    /// partner's to end.
    #[track_caller]
    pub fn first<T>(&self, operation: impl FnOnce() -> T) -> T {
        let meeting = self.arrive(FIRST);
        let result = operation();
        meeting.let_second_act(timed_wait::yield_now);
        result
    }

    /// Like [`first`](Self::first), but `operation` stops at the [`pause_point`](super::pause_point())
    /// called `point`, and goes on once the partner's has ended. An operation that never gets there
    /// fails the test.
    #[track_caller]
    pub fn first_until<T>(&self, point: &'static str, operation: impl FnOnce() -> T) -> T {
        pause_point::armed_during(point, &self.arrive(FIRST), operation)
    }

    /// Waits for the partner's operation to end or to pause, then runs `operation`.
    #[track_caller]
    pub fn second<T>(&self, operation: impl FnOnce() -> T) -> T {
        self.second_cpu.store(platform::current_cpu(), SeqCst);
        let meeting = self.arrive(SECOND);
        let what = "end or pause its `first` operation";
        meeting.wait_for(&self.acted[FIRST], what, timed_wait::yield_now);
        let result = operation();
        self.acted[SECOND].store(meeting.number, SeqCst);
        result
    }

    #[track_caller]
    fn arrive(&self, role: usize) -> Meeting<'_> {
        let number = self.acted[SECOND].load(SeqCst).wrapping_add(1);
        let meeting = Meeting {
            barrier: self,
            number,
            place: Place::caller(),
        };
        if self.broken.load(SeqCst) {
            if !report::standing().is_red() {
                report::fail(format_args!(
                    "this barrier broke in an earlier test: give each test its own"
                ));
            }
        } else if self.arrived[role].swap(number, SeqCst) == number {
            let name = ["first", "second"][role];
            meeting.give_up(format_args!(
                "both threads called `{name}`: one must go first and the other second"
            ));
        }
        let partner = &self.arrived[1 - role];
        meeting.wait_for(partner, "arrive at the barrier", timed_wait::yield_now);
        meeting
    }
}

/// One thread's view of one use of a barrier.
pub struct Meeting<'a> {
    barrier: &'a RaceBarrier,
    number: u32,
    place: Place<'static>,
}

impl Meeting<'_> {
    /// Lets the second operation run in the middle of the first.
    pub fn pause(&self) {
        // A thread may not yield while it holds a spin lock, and need not for another CPU.
        let same_cpu = self.barrier.second_cpu.load(SeqCst) == platform::current_cpu();
        self.let_second_act(match same_cpu {
            true => timed_wait::yield_now,
            false => core::hint::spin_loop,
        });
    }

    fn let_second_act(&self, relax: fn()) {
        self.barrier.acted[FIRST].store(self.number, SeqCst);
        let what = "end its `second` operation";
        self.wait_for(&self.barrier.acted[SECOND], what, relax);
    }

    fn wait_for(&self, counter: &AtomicU32, what: &str, relax: fn()) {
        let barrier = self.barrier;
        // The partner may be at the next meeting already.
        let reached = || counter.load(SeqCst).wrapping_sub(self.number) <= 1;
        let millis = barrier.timeout_ms;
        let in_time = timed_wait::wait(millis, relax, &mut || {
            reached() || barrier.broken.load(SeqCst) || barrier.partner_left.load(SeqCst)
        });
        if !in_time {
            self.give_up(format_args!(
                "the other thread did not {what} within {millis} ms"
            ));
        } else if !reached() {
            self.give_up(format_args!(
                "the other thread has exited, and will never {what}"
            ));
        }
    }

    /// Fails the test, unless the partner has done so, and lets both threads go.
    pub fn give_up(&self, why: Arguments) {
        if !self.barrier.broken.load(SeqCst) {
            Note::new(Bucket::Failed, self.place).text(why);
            self.barrier.broken.store(true, SeqCst);
        }
    }
}
