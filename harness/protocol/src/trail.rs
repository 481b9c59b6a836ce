//! What fault injection is doing, kept where a host can read it from a kernel that has died
//! without a word.

use core::fmt;

/// The name of the trail's symbol. It is [`WORDS`] words of the kernel's size, at these indices.
pub const SYMBOL: &str = "KHARNESS_TRAIL";

/// Which search of its test the running sweep is, from 1, or 0.
pub const SWEEP: usize = 0;
/// Its [`Round`].
pub const ROUND: usize = 1;
/// The number of the last call that was made to fail, or 0.
pub const CALL: usize = 2;
/// The address of its site's name, and then the name's length.
pub const SITE: usize = 3;
/// Its backtrace, which ends at a 0 or with the trail.
pub const FRAMES: usize = 5;
/// The trail's length.
pub const WORDS: usize = FRAMES + 16;

/// The letter that begins a sweep's replay payload.
pub const REPLAY_KIND: u8 = b's';

/// Round 0 fails nothing. After it, odd rounds fail one call alone, and even rounds fail the same
/// call and every later one.
#[derive(Clone, Copy, Debug)]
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
    #[inline]
    pub fn payload(self, sweep: u32) -> impl fmt::Display {
        fmt::from_fn(move |f| write!(f, "{}{sweep}-{}", char::from(REPLAY_KIND), self.0))
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "in round {} of this sweep, which fails ", self.0)?;
        match self {
            Self(0) => f.write_str("no call"),
            _ if self.is_alone() => write!(f, "call {} alone", self.call()),
            _ => write!(f, "call {} and all after it", self.call()),
        }
    }
}

/// Says that the call with this number, at this site, was made to fail.
#[inline]
pub fn failed_call(call: u32, site: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "call {call} ({site}) was made to fail"))
}
