//! What a search and fault injection are doing, kept where the host can read it from a kernel that
//! has hung or reset.
//!
//! - The *trail* is the last call that was made to fail.
//! - The *breadcrumb* is the running round of a sweep or a race search. Since version 2.

use core::fmt;

/// The name of the trail's symbol. It is [`WORDS`] words of the kernel's size, at these indices.
pub const SYMBOL: &str = "KHARNESS_TRAIL";

/// In version 1, which search of its test the running sweep is, from 1, or 0.
pub const SWEEP: usize = 0;
/// In version 1, its [`Round`].
pub const ROUND: usize = 1;
/// The number of the last call that was made to fail, or 0.
pub const CALL: usize = 2;
/// The address of its site's name, and then the name's length.
pub const SITE: usize = 3;
/// Its backtrace, which ends at a 0 or with the trail.
pub const FRAMES: usize = 5;
/// The trail's length.
pub const WORDS: usize = FRAMES + 16;

/// The name of the breadcrumb's symbol. It is words of the kernel's size: the search's kind, which
/// search of its test it is (from 1, or 0 for none), how many numbers name the round, and those.
pub const BREADCRUMB: &str = "KHARNESS_ROUND";
/// The most numbers that name a round.
pub const MOST_NUMBERS: usize = 16;
/// The breadcrumb's length.
pub const BREADCRUMB_WORDS: usize = 3 + MOST_NUMBERS;

/// The kind of a sweep. One number names its [`Round`]. With a second number, the round is the
/// closure's first run on a fresh kernel.
pub const REPLAY_KIND: u8 = b's';
/// The kind of a race search. Its rounds are schedules, which hold for one image's code only.
pub const RACE_KIND: u8 = b'r';

/// The payload that replays the round with these `numbers`, as in `s1-5` or `r2-0.7996.8`.
#[inline]
pub fn payload(kind: u8, search: u32, numbers: &[u32]) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        write!(f, "{}{search}", char::from(kind))?;
        let separators = core::iter::once("-").chain(core::iter::repeat("."));
        let mut numbers = separators.zip(numbers);
        numbers.try_for_each(|(separator, number)| write!(f, "{separator}{number}"))
    })
}

/// Round 0 fails nothing. After it, odd rounds fail one call alone, and even rounds fail the same
/// call and every later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round(pub u32);

impl Round {
    /// The first call that it fails, from 1.
    #[inline]
    pub fn call(self) -> u32 {
        self.0.div_ceil(2)
    }

    /// Whether it fails no later call.
    #[inline]
    pub fn is_alone(self) -> bool {
        self.0 % 2 == 1
    }

    /// The payload that replays this round of its test's search number `sweep`.
    pub fn payload(self, sweep: u32) -> impl fmt::Display {
        fmt::from_fn(move |f| write!(f, "{}", payload(REPLAY_KIND, sweep, &[self.0])))
    }
}

/// Says what the round of a sweep with these `numbers` does.
pub fn describe_round(numbers: &[u32]) -> impl fmt::Display {
    let round = Round(numbers.first().copied().unwrap_or(0));
    fmt::from_fn(move |f| {
        write!(f, "in round {} of this sweep, which fails ", round.0)?;
        match round {
            Round(0) => f.write_str("no call"),
            _ if round.is_alone() => write!(f, "call {} alone", round.call()),
            _ => write!(f, "call {} and all after it", round.call()),
        }?;
        f.write_str(if numbers.len() > 1 {
            ", in the first run on a fresh kernel"
        } else {
            ""
        })
    })
}

/// Says that the call with this number, at this site, was made to fail.
#[inline]
pub fn failed_call(call: u32, site: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "call {call} ({site}) was made to fail"))
}
