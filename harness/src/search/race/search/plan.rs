//! A schedule, named by who starts and where a side is preempted. All else follows from that.

use crate::search::replay::Numbers;

pub const MOST_PREEMPTIONS: usize = 6;

/// The sides' names.
pub const NAMES: [char; 2] = ['a', 'b'];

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
        let side =
            |number: u32| Some(number as u8 & 3).filter(|&side| usize::from(side) < NAMES.len());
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

/// How a point was reached.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// A hash of the shared accesses that led to it, or `None` if any will do.
    pub history: Option<u32>,
    /// The pass after which the search knew that a side can be preempted here.
    pub learned_in: u32,
}

/// A point at which a later schedule can preempt.
#[derive(Clone, Copy)]
pub struct Preemption {
    pub point: Point,
    pub origin: Origin,
    /// How many preemptions come before it.
    pub level: u8,
}

#[derive(Default)]
pub struct Plan {
    pub schedule: Schedule,
    /// One for each of the schedule's points.
    pub origins: [Origin; MOST_PREEMPTIONS],
}

impl From<Schedule> for Plan {
    fn from(schedule: Schedule) -> Self {
        let origins = Default::default();
        Self { schedule, origins }
    }
}

/// A short name for an instruction, which is the same wherever the image is loaded.
#[inline(always)]
pub fn place_of(pc: usize) -> u32 {
    let offset = pc.wrapping_sub(super::cpu::step as *const () as usize) as i32;
    (offset << 1 ^ offset >> 31) as u32
}
