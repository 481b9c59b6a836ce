//! The harness's longer messages, which a microcontroller sends by number to save flash.

use serde::{Deserialize, Serialize};

macro_rules! phrases {
    ($($name:ident => $text:literal,)*) => {
        /// Fixed words of a note. New ones go at the end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Phrase {
            $(#[doc = concat!("`` ", $text, " ``")] $name,)*
        }

        impl Phrase {
            /// The words, which fit one frame.
            #[inline]
            pub const fn text(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }

        const _: () = { $(assert!($text.len() <= crate::event::TEXT_CHUNK);)* };
    };
}

phrases! {
    NoLedger => "no leak could be seen: wrap the allocator in `kharness::Tracked`, or set `heap: false` in the `Platform`",
    DidNotPanic => "the test should have panicked, and did not",
    FormattedMessage => "(a formatted message)",
    CrashedAgain => "the kernel crashed again while reporting that:",
    Infallible => ". It is an infallible allocation, so it panicked: use a fallible one, such as `try_reserve`",
    ReplayMissed => "the test never reached what the replay string names: run it without --replay",
    Without => "this kernel runs without:",
    NoHeap => " heap",
    NoThreads => " threads",
    NoClock => " clock",
    NoSerialInput => " serial-input",
    NoBootConf => " boot.conf",
    DuringSetup => "this happened during the test's set-up",
    DuringCleanup => "this happened during the test's cleanup",
    DuringTeardown => "this happened during the test's teardown",
    Lacking => ", which this machine lacks",
    UnknownWord => "`, which is unknown: use smp, threads, heap, clock or a word from `Platform::features`",
    MoreProblems => " more problems are not shown",
    OnCpu => "this happened on CPU ",
    OutOfRoomAt => "leak tracking ran out of room at ",
    LiveItems => " live items: give `kharness::run` a larger arena",
    MoreLeaks => " more item(s) leaked from other places",
    ThreadsLeft => " thread(s) left running, the first with id ",
    NeverFired => " fault never fired: it was armed for call ",
    RestoreState => " at the end: restore it on every path, or the next test would run with it",
    InfallibleInSweep => "an infallible allocation, which panics when memory runs out: use a fallible one, such as `try_reserve`, or `fault::Sweep::new().allow_infallible()`",
    InfallibleAllowed => "an infallible allocation, which this sweep allows",
    DuringClockRead => "this happened in `Platform::micros`, before any test: give the platform a clock that this CPU mode may read, or `micros: None`",
}
