//! A schedule, named by who starts and where a side is preempted. All else follows from that.

use super::SIDES;
use crate::search::replay::Numbers;

pub const MOST_PREEMPTIONS: usize = 6;

/// A moment at which a side can be preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub side: u8,
    /// Between the read and the write of an unlocked update, not before the instruction.
    pub inside: bool,
    /// See [`place_of`].
    pub place: u32,
    /// How often the side has executed the instruction before.
    pub earlier: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// Whether it runs before any other schedule, so that it meets the first use of each `static`.
    pub on_fresh_kernel: bool,
    /// The side that starts.
    pub first: u8,
    pub points: heapless::Vec<Point, MOST_PREEMPTIONS>,
}

impl Schedule {
    /// The numbers that name it: one for how it starts, and two for each preemption.
    #[inline]
    pub fn numbers(&self) -> Numbers {
        let mut numbers = Numbers::new();
        _ = numbers.push(u32::from(self.on_fresh_kernel) << 2 | u32::from(self.first));
        for point in &self.points {
            _ = numbers.push(point.place);
            _ = numbers
                .push(point.earlier << 3 | u32::from(point.inside) << 2 | u32::from(point.side));
        }
        numbers
    }

    pub fn from_numbers(numbers: &[u32]) -> Option<Self> {
        let side = |number: u32| Some(number as u8 & 3).filter(|&side| usize::from(side) < SIDES);
        let &[start @ ..8, ref rest @ ..] = numbers else {
            return None;
        };
        let (pairs, []) = rest.as_chunks() else {
            return None;
        };
        let mut schedule = Self {
            on_fresh_kernel: start & 4 != 0,
            first: side(start)?,
            points: heapless::Vec::new(),
        };
        for &[place, rest] in pairs {
            let point = Point {
                side: side(rest)?,
                inside: rest & 4 != 0,
                place,
                earlier: rest >> 3,
            };
            schedule.points.push(point).ok()?;
        }
        Some(schedule)
    }
}

/// A point at which a later schedule can preempt.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub point: Point,
    /// A hash of the shared accesses that led to it.
    pub history: u32,
    /// The pass after which the search knew that a side can be preempted here.
    pub learned_in: u32,
    /// How many preemptions come before it.
    pub level: u8,
}

/// A schedule that is to run, and what the search knew when it chose each preemption.
#[derive(Default)]
pub struct Plan {
    pub schedule: Schedule,
    /// The candidate behind each point. A schedule that was read from its numbers has none.
    pub chosen: [Option<Candidate>; MOST_PREEMPTIONS],
}

impl From<Schedule> for Plan {
    fn from(schedule: Schedule) -> Self {
        let chosen = Default::default();
        Self { schedule, chosen }
    }
}

/// A short name for an instruction, which is the same wherever the image is loaded.
#[inline(always)]
pub fn place_of(pc: usize) -> u32 {
    let offset = pc.wrapping_sub(place_of as *const () as usize) as i32;
    (offset << 1 ^ offset >> 31) as u32
}
