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

/// A point, and a hash of the shared accesses that led to it.
#[derive(Clone, Copy)]
pub struct Preemption {
    pub point: Point,
    pub history: Option<u32>,
    /// The pass after which the search knew that a side can be preempted here.
    pub learned_in: u32,
}

#[derive(Clone, Default)]
pub struct Plan {
    pub first: usize,
    pub preemptions: heapless::Vec<Preemption, MOST_PREEMPTIONS>,
}

/// A short name for an instruction, which is the same wherever the image is loaded.
#[inline(always)]
pub fn place_of(pc: usize) -> u32 {
    let offset = pc.wrapping_sub(super::cpu::step as *const () as usize) as i32;
    (offset << 1 ^ offset >> 31) as u32
}

impl Plan {
    /// The numbers that name it: who starts, and two for each preemption.
    pub fn numbers(&self) -> Numbers {
        let points = self
            .preemptions
            .iter()
            .flat_map(|Preemption { point, .. }| {
                [
                    point.place,
                    point.earlier << 3 | u32::from(point.inside) << 2 | u32::from(point.side),
                ]
            });
        core::iter::once(self.first as u32).chain(points).collect()
    }

    pub fn from_numbers(numbers: &[u32]) -> Option<Self> {
        let side = |number: u32| Some(number as usize).filter(|&side| side < NAMES.len());
        let (&first, rest) = numbers.split_first()?;
        let (pairs, []) = rest.as_chunks() else {
            return None;
        };
        let mut plan = Self {
            first: side(first)?,
            ..Self::default()
        };
        for &[place, rest] in pairs {
            let point = Point {
                side: side(rest & 3)? as u8,
                inside: rest & 4 != 0,
                place,
                earlier: rest >> 3,
            };
            let preemption = Preemption {
                point,
                history: None,
                learned_in: 0,
            };
            plan.preemptions.push(preemption).ok()?;
        }
        Some(plan)
    }
}
