//! Tells a side that waits from one that works.
//!
//! A *lap* is one round of a loop, and ends with a backward jump. A *pause* is a spin hint.
//!
//! A loop waits if a lap leaves the registers and memory as it found them: nothing but the other
//! side can end it then. That is a proof, and needs no `pause`. A loop that counts its laps never
//! repeats itself, and may give up in the end. It is followed for [`SPIN_STEPS`] once. If it has not
//! ended by then, it is from then on taken to wait after [`LONG_SPIN_PAUSES`] pauses.

/// How many pauses in a row make a long spin.
pub const LONG_SPIN_PAUSES: u32 = 128;

/// After this many laps of a loop that pauses, an access that only repeats itself is not recorded.
pub const RECORDED_LAPS: u32 = 16;

/// For how many instructions a long spin is followed before it is taken to be endless.
pub const SPIN_STEPS: u64 = 100_000;

/// Adds `value` to a hash.
#[inline(always)]
pub fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(29) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A moment in a schedule.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub time: u64,
    /// How many candidates had been collected.
    pub candidates: usize,
}

/// What a backward jump saw the last time that it was taken.
#[derive(Clone, Copy, Default)]
pub struct Lap {
    ended: Moment,
    registers: u64,
    writes: Writes,
    /// The sum of the writes of the lap that ended there.
    effect: u64,
}

/// A running count and checksum of writes. The difference of two tells what was written between.
#[derive(Clone, Copy, Default)]
pub struct Writes {
    count: u32,
    sum: u64,
}

impl Writes {
    #[inline(always)]
    pub fn add(&mut self, place: u64, value: u64) {
        self.count = self.count.wrapping_add(1);
        self.sum = self.sum.wrapping_add(mix(mix(1, place), value));
    }
}

/// A loop in which a side waits. It is over once the side executes code from outside the loop.
#[derive(Clone, Copy)]
pub struct Wait {
    /// When the lap began that showed it.
    pub since: Moment,
    /// A hash of all that a lap depends on and does, or `None` for a loop that counts.
    pub state: Option<u64>,
    /// How many writes a lap has.
    pub writes: u32,
}

/// What the end of a lap shows.
pub enum LapEnd {
    Working,
    /// The registers repeat, but what the lap wrote is not known to. It began at that moment.
    Suspect(Moment),
    Waiting(Wait),
}

impl Lap {
    /// Ends a lap at `now`, in a turn that began at the time `turn`.
    #[inline]
    pub fn end(&mut self, now: Moment, turn: u64, registers: u64, writes: Writes) -> LapEnd {
        let effect = writes.sum.wrapping_sub(self.writes.sum);
        let repeats = self.ended.time >= turn && self.registers == registers;
        let verdict = if !repeats {
            LapEnd::Working
        } else if effect != 0 && effect != self.effect {
            LapEnd::Suspect(self.ended)
        } else {
            LapEnd::Waiting(Wait {
                since: self.ended,
                state: Some(mix(registers, effect)),
                writes: writes.count.wrapping_sub(self.writes.count),
            })
        };
        *self = Self {
            ended: now,
            registers,
            writes,
            effect: if repeats { effect } else { 0 },
        };
        verdict
    }
}
